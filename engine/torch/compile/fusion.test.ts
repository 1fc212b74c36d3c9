import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { countDispatches } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;
const device = "webgpu";

/** Runs `body` compiled on the GPU and eagerly on the CPU, which has none of these fusions. Gives the dispatches. */
async function dispatchesIfEqual(body, shapes) {
  torch.manual_seed(0);
  const inputs = shapes.map((shape) => torch.randn(shape));
  const moved = inputs.map((input) => input.to(device));
  const compiled = torch.compile(body);
  const [actual, expected] = [compiled(...moved), body(...inputs)];
  for (const [index, result] of actual.entries())
    expect(await torch.allclose(await result.cpu(), expected[index], 1e-4, 1e-4)).toBe(true);
  return countDispatches(device, () => compiled(...moved));
}

describe("on a GPU, the shares of a split product are added up by", () => {
  it("the layer norm after it", async () => {
    const block = (x, weight, bias, rest) => [F.layer_norm(F.linear(x, weight, bias).add(rest), [24])];
    expect(await dispatchesIfEqual(block, [[16, 2048], [24, 2048], [24], [16, 24]])).toBe(2);
  });

  it("the batch norm after a convolution, in training", async () => {
    const block = (x, weight, gain) => {
      const convolved = F.conv2d(x, weight.div(64), { padding: 1 });
      return [F.batch_norm(convolved, null, null, gain, null, true).relu(), convolved];
    };
    expect(await dispatchesIfEqual(block, [[2, 64, 4, 4], [16, 64, 3, 3], [16]])).toBe(2);
  });
});

describe("on a GPU, a product takes in", () => {
  it.each([1, 24])("its siblings of other widths, with %i rows", async (rows) => {
    const project = (x, ...weights) => weights.map((weight) => F.linear(x, weight));
    expect(
      await dispatchesIfEqual(project, [
        [rows, 32],
        [48, 32],
        [12, 32],
        [12, 32],
      ]),
    ).toBe(1);
  });

  it.each([
    ["RMS", (x, gain) => F.rms_norm(x, [64], gain)],
    ["layer", (x, gain) => F.layer_norm(x, [64], gain, gain)],
  ])("the %s norm of its vector", async (_, norm) => {
    const project = (x, gain, ...weights) => {
      const normal = norm(x, gain);
      return weights.map((weight) => F.linear(normal, weight));
    };
    expect(await dispatchesIfEqual(project, [[1, 64], [64], [40, 64], [8, 64]])).toBe(1);
  });

  it.each([
    ["along", (x, weight) => F.linear(x, weight), [1100, 64]],
    ["across", (x, weight) => x.matmul(weight), [64, 70]],
  ])("the twin that gates it, and their norm, with weights that lie %s the depth", async (_, multiply, shape) => {
    // Outside a scope, so small a tensor would be stored, in case the program has kept it.
    const gated = (x, gain, gate, up) =>
      torch.scope(() => {
        const normal = F.rms_norm(x, [64], gain);
        return [F.silu(multiply(normal, gate)).mul(multiply(normal, up))];
      });
    expect(await dispatchesIfEqual(gated, [[1, 64], [64], shape, shape])).toBe(1);
  });

  it("no twin whose matrix is made of its result", async () => {
    const chained = (x, weight) => [x.matmul(x.matmul(weight).expand(64, 70))];
    expect(
      await dispatchesIfEqual(chained, [
        [1, 64],
        [64, 70],
      ]),
    ).toBe(2);
  });

  it("no norm that is also a result, or whose input it overwrites", async () => {
    const shapes = [
      [1, 64],
      [64, 64],
    ];
    const both = (x, weight) => [F.rms_norm(x, [64])].flatMap((normal) => [normal, F.linear(normal, weight)]);
    expect(await dispatchesIfEqual(both, shapes)).toBe(2);
    await dispatchesIfEqual((x, weight) => [x.add_(F.linear(F.rms_norm(x, [64]), weight))], shapes);
  });

  it("the sum of an operand, as a bias's gradient is", async () => {
    const gradients = (x, grad) => [grad.t().matmul(x), grad.sum(0)];
    await dispatchesIfEqual(gradients, [
      [50, 20],
      [50, 36],
    ]);
    const { graphs } = await torch.compiler.explain(gradients, ...[20, 36].map((n) => torch.randn(50, n, { device })));
    expect(graphs[0].kernels).toHaveLength(1);
  });
});

it("gives one dispatch to reductions down short columns, and to the elementwise loops beside them", async () => {
  const body = (a, b, c, d) => [a.sum(0), b.square().amax(0), c.softmax(0), d.exp()];
  expect(await dispatchesIfEqual(body, [[16, 1028], [3, 7], [5, 2, 6], [9]])).toBe(1);
});

describe.each(["cpu", "webgpu"])("a list of long tensors on %s", (device) => {
  const SHAPES = [[80, 64], [7], [4112], [4099], [96, 48]];
  /** Each holds ones, but for its last element. */
  const listWith = (lasts) =>
    SHAPES.map((shape, i) => {
      const x = torch.ones(shape, { device });
      x.view(-1).get(-1).fill_(lasts[i]);
      return x;
    });

  it("has the norm of all its elements", async () => {
    const ones = SHAPES.reduce((count, shape) => count + shape.reduce((a, b) => a * b) - 1, 0);
    const norm = (order) => nn.utils.get_total_norm(listWith([-9, 2, 0.25, 3, 4]), order).item();
    expect(await Promise.all([1, Infinity, -Infinity].map(norm))).toEqual([ones + 18.25, 9, 0.25]);
    expect(await norm(2)).toBeCloseTo(Math.sqrt(ones + 110.0625), 4);
  });

  it.each([-1, ...SHAPES.keys()])("stops a scaled step only if it overflows, in tensor %i", async (bad) => {
    const weights = SHAPES.map((shape) => torch.zeros(shape, { device, requires_grad: true }));
    const slopes = listWith(SHAPES.map((_, i) => (i === bad ? Infinity : 1)));
    const [optimizer, scaler] = [new torch.optim.SGD(weights, { lr: 1 }), new torch.amp.GradScaler()];
    const loss = torch.compile(() => torch.stack(weights.map((w, i) => w.mul(slopes[i]).sum())).sum());
    scaler.scale(loss()).backward();
    scaler.step(optimizer);
    scaler.update();
    for (const weight of weights) expect(await weight.min().item()).toBe(bad < 0 ? -1 : 0);
  });
});

it("frees each layer's gradients as a step goes on, though its first and last layers share a weight", () => {
  const [layers, rows, width] = [24, 512, 16];
  const peakOf = (isTied) => {
    const weights = Array.from({ length: layers }, () => new nn.Parameter(torch.randn(width, width, { device })));
    const optimizer = new torch.optim.SGD(weights, { lr: 0.1 });
    const used = isTied ? weights.with(layers - 1, weights[0]) : weights;
    const x = torch.randn(rows, width, { device });
    const loss = torch.compile(() =>
      used.reduce((y, weight) => y.add(y.matmul(weight).tanh().matmul(weight.t())), x).sum(),
    );
    torch.reset_peak_memory_stats(device);
    const before = torch.stats(device).bytes_allocated;
    torch.scope(() => (loss().backward(), optimizer.step()));
    return torch.stats(device).peak_bytes_allocated - before;
  };
  expect(peakOf(true)).toBeLessThan(peakOf(false) + 6 * rows * width * 4);
});

describe("a head whose logits only a cross entropy reads", () => {
  const [rows, vocabulary] = [1024, 65_601];
  const leaves = () =>
    [[2, rows / 2, 4], [vocabulary, 4], [vocabulary]].map((shape) => torch.randn(shape).requires_grad_());
  const loss = (x, weight, bias, labels) => F.cross_entropy(F.linear(x, weight, bias).flatten(0, 1), labels);

  it("gives eager mode's loss and gradients in a fraction of the logits' memory", async () => {
    const [inputs, labels] = [leaves(), torch.randint(vocabulary, [rows])];
    labels.narrow(0, 5, 100).fill_(-100);
    torch.no_grad(() => inputs[2].narrow(0, 0, 9000).fill_(-Infinity));
    labels.masked_fill_(labels.ge(0).logical_and(labels.lt(9000)), vocabulary - 1);
    const results = (of) =>
      torch.scope(() => [of(...inputs, labels)].flatMap((value) => [value, ...torch.autograd.grad([value], inputs)]));
    torch.reset_peak_memory_stats("cpu");
    const before = torch.stats("cpu").bytes_allocated;
    const actual = results(torch.compile(loss));
    expect(torch.stats("cpu").peak_bytes_allocated - before).toBeLessThan(rows * vocabulary);
    for (const [index, expected] of results(loss).entries())
      expect(await torch.allclose(actual[index], expected, 1e-4, 1e-7)).toBe(true);
  });

  it("is recognized under autocast, and not where the logits are returned", async () => {
    const [[x, weight, bias], labels] = [leaves(), torch.randint(vocabulary, [rows])];
    const stagesOf = async (body) => Object.keys((await torch.compiler.explain(body)).graphs[0].passes);
    const mixed = () => torch.autocast({ dtype: torch.bfloat16 }, () => loss(x, weight, bias, labels));
    expect(await stagesOf(mixed)).toContain("forward: head recognized");
    const both = () =>
      [F.linear(x, weight)].flatMap((logits) => [logits, F.cross_entropy(logits.flatten(0, 1), labels)]);
    expect(await stagesOf(both)).not.toContain("forward: head recognized");
  });

  it("reports a label that is out of range", () => {
    const labels = torch.full([rows], vocabulary, { dtype: torch.int64 });
    expect(() => torch.no_grad(() => torch.compile(loss)(...leaves(), labels))).toThrow(torch.IndexError);
  });
});
