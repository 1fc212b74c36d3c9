import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

describe.each(SETUPS.filter(({ device }) => device === "webgpu"))("a gradient through a move, $mode", ({ wrap }) => {
  it("reaches the CPU, and goes on there", async () => {
    const x = torch.tensor([1.5, -2], { requires_grad: true });
    wrap((given) => given.mul(3).cuda().square().sum())(x).backward();
    expect(x.grad.device).toBe("cpu");
    expect(String(x.grad)).toContain("await t.cpu()");
    expect(String(await x.grad.cpu())).toContain("27.");
    await expectClose(x.grad, [27, -36]);
  });

  it("reaches a 0-dim tensor that followed the others", async () => {
    const scale = torch.tensor(0.5, { requires_grad: true });
    wrap((x) => x.mul(scale).sum())(torch.tensor([1, 2, 4], { device: "webgpu" })).backward();
    await expectClose(scale.grad, 7);
  });

  it("trains a weight on the CPU with no await between the steps, and holds no memory afterwards", async () => {
    const weight = new torch.nn.Parameter(torch.tensor([8, -16]));
    const optimizer = new torch.optim.SGD([weight], { lr: 0.25 });
    const loss = wrap(() => weight.cuda().square().sum());
    const train = async (steps) => {
      for (let step = 0; step < steps; step++)
        torch.scope(() => (loss().backward(), optimizer.step(), optimizer.zero_grad()));
      const values = await weight.tolist();
      await torch.cuda.synchronize();
      return [values, torch.stats("cpu").bytes_allocated + torch.stats("webgpu").bytes_allocated];
    };
    const [first, before] = await train(3);
    const [second, after] = await train(2);
    expect([first, second]).toEqual([
      [1, -2],
      [0.25, -0.5],
    ]);
    expect(after).toBeLessThanOrEqual(before);
  });

  it("reports a fault of the work that waited", async () => {
    const x = torch.ones(2, { requires_grad: true });
    x.cuda().mul(5).sum().backward();
    await expect(torch.ones(3).index_select(0, x.grad.long()).tolist()).rejects.toThrow(/index 5/);
  });
});
