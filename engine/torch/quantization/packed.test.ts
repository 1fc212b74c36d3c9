import { beforeAll, describe, expect, test } from "vitest";
import * as torch from "../../index.ts";
import { expectClose } from "../../testing/index.ts";

const { nn } = torch;
const { int4_weight_only, quantize_ } = torch.ao.quantization;
const CLOSE = { rtol: 1e-4, atol: 1e-4 };

beforeAll(() => torch.init());

/** Each group's largest weight becomes -8 steps, and the others the nearest step. */
function rounded(weight, group) {
  const groups = weight.detach().unflatten(1, [-1, group]);
  const step = groups.gather(2, groups.abs().argmax(2, true)).div(-8).half().float();
  return groups.div(step).round().clamp(-8, 7).int().mul(step).flatten(1);
}

describe.each(["cpu", "webgpu"])("4-bit layers on %s", (device) => {
  test.each([32, 64])("give the results and gradients of rounded weights, in groups of %i", async (group_size) => {
    torch.manual_seed(0);
    const model = new nn.Sequential(new nn.Embedding(11, 128), new nn.Linear(128, 9));
    const [table, weight] = model.children().map((layer) => rounded(layer.weight, group_size));
    const bias = model[1].bias.detach().clone();
    quantize_(model.to(device), int4_weight_only({ group_size }), () => true);
    expect(await model[1].weight.tolist()).toEqual(await weight.tolist());
    const ids = torch.tensor([3, 10, 0, 3, 7], { dtype: torch.int64 });
    await expectClose(model(ids.to(device)), await table.get(ids).matmul(weight.t()).add(bias).tolist(), CLOSE);
    const x = torch.ones(1, 128, { device, requires_grad: true });
    model[1](x).sum().backward();
    await expectClose(x.grad, await weight.sum(0, true).tolist(), CLOSE);
  });

  test.each([
    [1, "float32"],
    [6, "float16"],
  ])("store no float copy of a weight for %i rows of %s, forward or backward", async (rows, dtype) => {
    const model = new nn.Sequential(new nn.Linear(512, 512, { bias: false })).to(device);
    const { weight } = model[0];
    quantize_(model, int4_weight_only());
    weight.dispose();
    const twice = (x) => model(model(x));
    for (const run of [twice, torch.compile(twice)]) {
      const x = torch.randn(rows, 512, { device, dtype, requires_grad: true });
      torch.reset_peak_memory_stats(device);
      const before = torch.stats(device).bytes_allocated;
      run(x).sum().backward();
      await x.grad.tolist();
      expect(torch.stats(device).peak_bytes_allocated - before).toBeLessThan(512 * 512);
    }
  });
});

test("a row that groups do not divide is refused, and the model stays as it was", () => {
  const model = new nn.Sequential(new nn.Linear(32, 48), new nn.Linear(48, 2));
  expect(() => quantize_(model, int4_weight_only())).toThrow("rows of 48 weights cannot be cut into groups of 32");
  expect(model[0]).toBeInstanceOf(nn.Linear);
  expect(() => int4_weight_only(20)).toThrow("multiple of 32");
});
