import { describe, expect, it } from "vitest";
import { deviceNamed } from "../../host/index.ts";
import * as torch from "../../index.ts";
import { countDispatches } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;
const device = "webgpu";
// A software adapter has no subgroup matrices, and so would not ask for it.
deviceNamed(device).backend.runtime.target.prefersChannelsLast = true;

/** The largest difference, as a share of the largest expected value. */
async function errorOf(actual, expected) {
  const [x, y] = [(await actual.cpu()).float(), expected.float()];
  return x.sub(y).abs().max().div(y.abs().max()).item();
}

describe("on a GPU, a convolution finds the statistics of the batch norm after it", () => {
  const block = (x, weight, bias, mean, variance) =>
    F.batch_norm(F.conv2d(x, weight, bias, { padding: 1 }), mean, variance, null, null, true);
  // A bias this large would show a variance that was taken from the mean of squares.
  const inputsOf = (batch) => [
    torch.randn(batch, 2, 47, 45),
    torch.randn(18, 2, 3, 3),
    torch.randn(18).add(500),
    torch.randn(18),
    torch.rand(18),
  ];

  it("and updates the running ones, at any size of batch", async () => {
    torch.manual_seed(0);
    const compiled = torch.compile(block);
    for (const batch of [4, 5, 6]) {
      const inputs = inputsOf(batch);
      const moved = inputs.map((input) => input.to(device));
      expect(await errorOf(compiled(...moved), block(...inputs))).toBeLessThan(1e-4);
      for (const running of [3, 4]) expect(await errorOf(moved[running], inputs[running])).toBeLessThan(1e-5);
      // The product, the combining of its parts, and the normalizing.
      expect(countDispatches(device, () => compiled(...moved))).toBe(3);
    }
  });

  it("also where the backward pass keeps the deviations", async () => {
    torch.manual_seed(0);
    const gated = (...all) =>
      block(...all)
        .mul(all[2].view(18, 1, 1))
        .div(500)
        .tanh();
    const [compiled, inputs, direction] = [torch.compile(gated), inputsOf(4), torch.randn(4, 18, 47, 45)];
    const moved = inputs.map((input) => input.to(device));
    for (const own of [inputs, moved]) for (const learnt of [1, 2]) own[learnt].requires_grad_();
    compiled(...moved).backward(direction.to(device));
    gated(...inputs).backward(direction);
    expect(await errorOf(moved[1].grad, inputs[1].grad)).toBeLessThan(1e-3);
    for (const running of [3, 4]) expect(await errorOf(moved[running], inputs[running])).toBeLessThan(1e-5);
    expect(countDispatches(device, () => compiled(...moved))).toBe(3);
  });

  it.each([
    ["about another centre", (y) => y.sub(y.sum([0, 2, 3], true).div(9000)).square()],
    ["of another power", (y) => y.sub(y.mean([0, 2, 3], true)).abs()],
    [
      "of other values",
      (y) =>
        y
          .neg()
          .sub(y.mean([0, 2, 3], true))
          .square(),
    ],
  ])("but takes no sum %s for a variance", async (_, spread) => {
    const body = (x, weight, bias) => spread(F.conv2d(x, weight, bias, { padding: 1 })).mean([0, 2, 3]);
    const inputs = inputsOf(4).slice(0, 3);
    const actual = torch.compile(body)(...inputs.map((input) => input.to(device)));
    expect(await errorOf(actual, body(...inputs))).toBeLessThan(1e-4);
  });
});

describe("float16 convolutions on a GPU, which read their channels side by side,", () => {
  const net = (x, first, second, third, depthwise) => {
    const normal = F.batch_norm(F.conv2d(x, first, { padding: 1 }), null, null, null, null, true);
    const pooled = F.avg_pool2d(F.conv2d(normal.tanh(), second, { stride: 2, padding: 1 }), 2);
    return F.conv2d(F.conv_transpose2d(pooled, third, { stride: 2 }), depthwise, { groups: 8 });
  };
  const shapes = [
    [2, 8, 13, 12],
    [16, 8, 3, 3],
    [24, 16, 3, 3],
    [24, 8, 2, 3],
    [8, 1, 3, 3],
  ];

  it.each([
    ["eager", (body) => body],
    ["compiled", torch.compile],
  ])("give the CPU's results and gradients, in PyTorch's strides: %s", async (_, wrap) => {
    torch.manual_seed(0);
    const inputs = shapes.map((shape) => torch.randn(shape).div(4));
    const run = (body, on) => {
      const leaves = inputs.map((input) => input.to(on).detach().requires_grad_());
      const result = torch.autocast({ dtype: torch.float16, enabled: on === device }, () => body(...leaves));
      result.float().square().sum().backward();
      new torch.optim.SGD(leaves, { lr: 0 }).step();
      return [result.detach(), ...leaves.map((leaf) => leaf.grad)];
    };
    const [actual, expected] = [run(wrap(net), device), run(net, "cpu")];
    for (const [index, tensor] of actual.entries()) {
      expect(tensor.is_contiguous()).toBe(true);
      expect(await errorOf(tensor, expected[index])).toBeLessThan(5e-3);
    }
  });

  it("keep the images between them in that order when compiled", async () => {
    const residual = (y, weight) => y.add(F.conv2d(y, weight, { padding: 1 }));
    const chain = (x, weight) => torch.scope(() => [1, 2, 3, 4].reduce((y) => residual(y, weight), x));
    const inputs = [shapes[0], [8, 8, 3, 3]].map((shape) => torch.randn(shape, { device }).half());
    const { kernels } = (await torch.compiler.explain(chain, ...inputs)).graphs[0];
    // A convolution in the middle reads one image and the filters, and writes one image.
    expect(kernels.at(-2).listings[0].text).toMatch(
      /^matmul\(in0: float16\[\], in1: float16\[\], out2: float16\[\]\):/,
    );
  });
});

describe("padding with zeros", () => {
  it("is a product's masked load, beside any other condition", async () => {
    const lower = torch.compile((x, weight) => F.pad(x, [1, 1]).tril(1).matmul(weight));
    expect(await lower(torch.tensor([[1.5, 2, 3]]), torch.ones(5, 2)).tolist()).toEqual([[1.5, 1.5]]);
  });

  it("holds where the kernel before it is fused in", async () => {
    const cut = torch.compile((x) => [x.add(1)].flatMap((y) => [y, F.pad(y.narrow(0, 0, 3), [0, 1]).mul(2)]));
    expect(await cut(torch.ones(4))[1].tolist()).toEqual([4, 4, 4, 0]);
  });

  it("keeps the sign of the zero", async () => {
    for (const value of [0, 0, -0, 0])
      expect(await F.pad(torch.ones(1), [1, 0], "constant", value).tolist()).toEqual([value, 1]);
  });
});
