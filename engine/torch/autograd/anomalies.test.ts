import { expect, test } from "vitest";
import * as torch from "../../index.ts";
import { DEVICES } from "../../testing/index.ts";

test.each(DEVICES)("on %s, the first NaN of a backward pass names its forward call", async (device) => {
  const run = async () => {
    const x = torch.zeros(2, { device, requires_grad: true });
    x.sqrt().mul(0).sum().backward();
    return x.grad.tolist();
  };
  await expect(torch.autograd.detect_anomaly(run)).rejects.toThrow(
    /Function 'SqrtBackward' returned nan values in its 0th output. Its forward call was at anomalies.test.ts:\d+/,
  );
  expect(torch.is_anomaly_enabled()).toBe(false);
  expect(await run()).toEqual([NaN, NaN]);
});
