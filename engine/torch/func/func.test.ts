import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { leavesOf } from "../../core/tree.ts";
import * as torch from "../../index.ts";
import type { Tensor } from "../../index.ts";
import { countDispatches, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;
const { functional_call, grad, grad_and_value, hessian, jacfwd, jacrev, jvp, stack_module_state, vjp, vmap } =
  torch.func;
const { functional } = torch.autograd;

// scripts/record/func.py has the same programs.
const recorded: Record<string, { shape: number[]; values: number[] }[]> = JSON.parse(
  readFileSync(new URL("fixtures/func.json", import.meta.url), "utf8"),
);

function wave(...shape: number[]) {
  const count = shape.reduce((a, b) => a * b);
  return torch
    .tensor(Array.from({ length: count }, (_, index) => Math.sin(index * 1.7 + count)))
    .view(shape)
    .clone();
}

const makeParams = () => ({ w: wave(3, 4), b: wave(3) });
type Params = ReturnType<typeof makeParams>;
const labels = () => torch.tensor([2, 0, 1, 1, 2], { dtype: torch.int64 });
const loss = ({ w, b }: Params, x: Tensor, label: Tensor) => F.cross_entropy(F.gelu(F.linear(x, w, b)), label);
const attend = (q: Tensor, k: Tensor) => F.scaled_dot_product_attention(q, k, k, { is_causal: true }).square().sum();
const convolve = (w: Tensor, image: Tensor) =>
  F.max_pool2d(F.conv2d(image, w, { padding: 1 }).relu(), 2)
    .square()
    .sum();
const pair = (x: Tensor, y: Tensor) => [x.softmax(0).mul(y.sum()), x.get(":2").mul(y).cumsum(0)];
const energy = (x: Tensor, y: Tensor) => x.logsumexp(0).mul(y.norm()).add(x.prod());
const point = (): [Tensor, Tensor] => [wave(3), wave(2)];
const direction = () => point().map((x) => x.cos());
const both = { argnums: [0, 1] } as const;

function writes(x: Tensor) {
  const y = x.mul(2);
  const row = y.get(1);
  y.t().get(0).mul_(x.get(":", 1));
  const out = torch.zeros(x.shape);
  out.set([0], row.sin());
  return out.add(y);
}

const PROGRAMS: [string, () => unknown][] = [
  ["per-sample gradients", () => vmap(grad_and_value(loss), [null, 0, 0])(makeParams(), wave(5, 4), labels())],
  [
    "per-sample gradients",
    () =>
      vmap(grad_and_value(loss), { in_dims: [{ b: null, w: null }, -1, 0], chunk_size: 3 })(
        makeParams(),
        wave(5, 4).t(),
        labels(),
      ),
  ],
  [
    "gradient of vmap",
    () => grad((params: Params) => vmap(loss, [null, 0, 0])(params, wave(5, 4), labels()).mean())(makeParams()),
  ],
  [
    "nested vmap",
    () =>
      vmap(
        vmap((a: Tensor, b: Tensor) => a.dot(b), [0, null]),
        [null, 1],
        1,
      )(wave(2, 3), wave(3, 4)),
  ],
  ["writes through views", () => vmap(jacrev(writes))(wave(2, 2, 3))],
  ["writes in forward mode", () => jvp(writes, [wave(2, 3)], [wave(3, 2).t()])],
  ["attention", () => vmap(grad(attend, both), [0, null])(wave(2, 1, 2, 3, 4), wave(1, 2, 3, 4))],
  [
    "attention in forward mode",
    () => jvp(attend, [wave(1, 2, 3, 4), wave(1, 2, 3, 4)], [wave(1, 2, 3, 4).cos(), wave(1, 2, 3, 4).cos()]),
  ],
  ["convolution", () => vmap(grad(convolve), [null, 0])(wave(2, 1, 3, 3), wave(3, 1, 4, 4))],
  ["vjp", () => vjp(pair, ...point())[1](point())],
  ["jacobian", () => jacrev(pair, both)(...point())],
  ["jacobian", () => jacrev(pair, { ...both, chunk_size: 2 })(...point())],
  ["jacobian", () => jacfwd(pair, both)(...point())],
  ["hessian", () => hessian(energy, both)(...point())],
  ["hessian", () => jacrev(jacfwd(energy, both), both)(...point())],
  ["third derivative", () => grad(grad(grad((t: Tensor) => t.sigmoid().mul(t.erf()))))(torch.tensor(0.7))],
  ["forward over forward", () => jacfwd(jacfwd((t: Tensor) => t.tanh().cumprod(0)))(wave(3))],
];

async function expectRecorded(name: string, tree: unknown) {
  const leaves = leavesOf(tree) as Tensor[];
  expect(leaves.map(({ shape }) => shape)).toEqual(recorded[name].map(({ shape }) => shape));
  for (const [index, { values }] of recorded[name].entries())
    await expectClose(leaves[index], values, { rtol: 1e-4, atol: 2e-5 });
}

describe.each(SETUPS)("on $device, $mode", ({ device, mode, wrap }) => {
  // Eager mode builds a kernel for each operator, which is slow on a software GPU.
  const programs = device !== "cpu" && mode === "eager" ? PROGRAMS.slice(0, 1) : PROGRAMS;
  it.each(programs)(
    "agrees with PyTorch: %s",
    (name, program) => expectRecorded(name, torch.device(device, wrap(program))),
    60_000,
  );

  it("has the second derivative of layer norm in both modes", async () => {
    const first = (t: Tensor) => F.layer_norm(torch.stack([t, t.new_zeros([])]), [2], { eps: 0.25 }).get(0);
    const at = torch.tensor(1, { device });
    await expectClose(wrap(jacrev(jacrev(first)))(at), -0.53033);
    await expectClose(wrap(jacfwd(jacfwd(first)))(at), -0.53033);
  });

  it("draws different or the same random numbers, and the same again for the gradient", async () => {
    const drop = (x: Tensor): [Tensor, Tensor] => {
      const y = F.dropout(x);
      return [y.sum(), y];
    };
    const run = (randomness: "same" | "different") =>
      wrap(vmap(grad(drop, { has_aux: true }), { randomness }))(torch.ones(2, 64, { device }));
    for (const randomness of ["same", "different"] as const) {
      const [gradient, output] = run(randomness);
      expect(await gradient.equal(output)).toBe(true);
      expect(await output.get(0).equal(output.get(1))).toBe(randomness === "same");
    }
  });
});

describe("autograd.functional agrees with PyTorch", () => {
  it.each<[string, () => unknown]>([
    ["vjp", () => functional.vjp(pair, point(), point())[1]],
    ["jvp", () => functional.jvp(pair, point(), direction())],
    ["hvp", () => functional.hvp(energy, point(), direction())],
    ["hvp", () => functional.vhp(energy, point(), direction())],
    ["jacobian", () => functional.jacobian(pair, point())],
    ["jacobian", () => functional.jacobian(pair, point(), { vectorize: true, strategy: "forward-mode" })],
    ["hessian", () => functional.hessian(energy, point())],
    ["hessian", () => functional.hessian(energy, point(), { vectorize: true })],
  ])("%s", (name, program) => expectRecorded(name, program()));
});

describe("vmap", () => {
  it("runs as many kernels for a large batch as for a small one, and fewer when compiled", () => {
    const count = (size: number, wrap = <F>(fn: F) => fn) => {
      const args = [makeParams(), wave(size, 4), torch.zeros(size, { dtype: torch.int64 })] as const;
      return countDispatches("cpu", () => wrap(vmap(grad(loss), [null, 0, 0]))(...args));
    };
    expect(count(50)).toBe(count(5));
    expect(count(50, (fn) => torch.compile(fn as never, { fullgraph: true }))).toBeLessThan(count(50));
  });

  it("keeps a composite's own derivative for ordinary autograd", async () => {
    const x = torch.tensor([[-100], [0]], { requires_grad: true });
    vmap((row: Tensor) => row.sigmoid())(x)
      .sum()
      .backward();
    await expectClose(x.grad, [0, 0.25]);
  });

  it("passes writes on to the caller's tensor", async () => {
    const x = torch.zeros(2, 3);
    vmap((column: Tensor, value: Tensor) => column.get("1:").add_(value), [1, 0])(x, torch.tensor([1, 2, 3]));
    await expectClose(x, [0, 0, 0, 1, 2, 3]);
  });

  it("gives each example of nested batches its own numbers, and each chunk the same ones if asked", async () => {
    const different = { randomness: "different" } as const;
    const drawn = vmap(
      vmap((_: Tensor) => torch.rand(2), different),
      different,
    )(torch.zeros(3, 4));
    expect(new Set(await drawn.array()).size).toBe(24);
    const same = vmap((_: Tensor) => torch.rand([]), { randomness: "same", chunk_size: 2 })(torch.zeros(5));
    expect(new Set(await same.array()).size).toBe(1);
  });

  it("takes batches of one and of none", async () => {
    const run = (size: number) =>
      vmap(grad(loss), [null, 0, 0])(makeParams(), wave(5, 4).narrow(0, 0, size), labels().narrow(0, 0, size));
    await expectClose(run(1).b, await run(5).b.get(0).tolist());
    expect(run(0).w.shape).toEqual([0, 3, 4]);
  });

  it("stays right in a graph whose other sizes are symbolic", async () => {
    const f = (x: Tensor) =>
      vmap(
        grad((row: Tensor) => row.view(2, -1).t().logsumexp(0).sum()),
        1,
      )(x.t().exp()).cumsum(0);
    const compiled = torch.compile(f, { dynamic: true });
    for (const x of [wave(3, 4), wave(5, 6), wave(3, 4)]) await expectClose(compiled(x), await f(x).tolist());
  });

  it("compiles a gradient step with its update as one graph", async () => {
    const w = torch.tensor([1, 2]);
    const step = torch.compile(() => w.sub_(grad((own: Tensor) => own.square().sum())(w), { alpha: 0.25 }), {
      fullgraph: true,
    });
    step();
    await expectClose(step(), [0.25, 0.5]);
  });

  it("frees its intermediate tensors at once", () => {
    const x = torch.zeros(8, 1024);
    const before = torch.stats("cpu").bytes_allocated;
    vmap(grad((row: Tensor) => row.sin().exp().mul(row).sum()))(x).dispose();
    expect(torch.stats("cpu").bytes_allocated).toBe(before);
  });

  const outside = torch.zeros([]);
  let escaped: Tensor;
  it.each<[() => unknown, RegExp]>([
    [() => vmap(energy)(wave(2, 3), wave(3, 2)), /one size, but have 2 and 3/],
    [() => vmap(energy, [0])(wave(2, 3), wave(2, 2)), /structure/],
    [() => vmap((x: Tensor) => x, 2)(wave(2, 3)), /no dimension 2/],
    [() => vmap((x: Tensor, by: number) => x.mul(by))(wave(2), 3), /in_dim null/],
    [() => vmap((x: Tensor) => x, 0, null)(wave(2)), /same for all examples/],
    [() => vmap((x: Tensor) => x.add(torch.rand([])))(wave(2)), /randomness/],
    [() => vmap((x: Tensor) => void x.item())(wave(2)), /other values for each example/],
    [() => vmap((x: Tensor) => outside.add_(x))(wave(2)), /from outside vmap/],
    [() => vmap(async (x: Tensor) => x)(wave(2)), /must not be async/],
    [() => [vmap((x: Tensor) => (escaped = x))(wave(2)), escaped.sin()], /after it ended/],
    [() => grad((x: Tensor) => x)(wave(2)), /0-dim/],
    [() => grad((x: Tensor) => x.sum())(labels()), /floating point/],
    [() => grad((x: Tensor) => (x.sum().backward(), x.sum()))(wave(2)), /torch.func/],
    [() => jvp(energy, point(), [wave(3), wave(3)]), /tangents must be like/],
  ])("rejects %s", (call, message) => expect(call).toThrow(message));
});

describe("grad", () => {
  it("stops at detach and at no_grad inside, but not at no_grad outside", async () => {
    const f = (x: Tensor) => x.mul(x.detach()).add(torch.no_grad(() => x.exp()));
    const x = torch.tensor(3, { requires_grad: true });
    const gradient = torch.no_grad(() => grad(f)(x));
    await expectClose(gradient, 3);
    expect(gradient.requires_grad).toBe(false);
  });

  it("does not confuse the variables of nested calls", async () => {
    await expectClose(grad((x: Tensor) => x.mul(grad((y: Tensor) => x.add(y))(x)))(torch.tensor(2)), 1);
  });

  it("can be differentiated by ordinary autograd, also in what the function closes over", async () => {
    const weight = torch.tensor(3, { requires_grad: true });
    grad((x: Tensor) => x.mul(weight).square())(torch.tensor(2)).backward();
    await expectClose(weight.grad, 24);
  });

  it("notices that a saved tensor was changed, and survives a scope inside", async () => {
    const factor = torch.tensor(2);
    const [, pull] = vjp((x: Tensor) => torch.scope(() => x.mul(torch.tensor(5)).mul(factor)), torch.tensor(1));
    await expectClose(pull(torch.tensor(1))[0], 10);
    factor.add_(1);
    expect(() => pull(torch.tensor(1))).toThrow(/modified by an inplace operation/);
  });

  it("lets values be read and printed", async () => {
    let seen!: [Promise<number>, string];
    grad((x: Tensor) => ((seen = [x.mul(2).item(), String(x)]), x))(torch.tensor(2));
    expect([await seen[0], seen[1]]).toEqual([4, "tensor(2.)"]);
  });
});

describe("modules", () => {
  const makeModel = () => new nn.Sequential(new nn.Linear(3, 4), new nn.BatchNorm1d(4), new nn.Tanh());

  it("runs an ensemble as its members run, running statistics included", async () => {
    const [models, x] = [[makeModel(), makeModel()], wave(5, 3)];
    const [params, buffers] = stack_module_state(models);
    const outputs = vmap((...state: (typeof params)[]) => functional_call(models[0], state, [x], { strict: true }))(
      params,
      buffers,
    );
    await expectClose(outputs, await torch.stack(models.map((model) => model(x))).tolist());
    const means = models.map((model) => model.get_buffer("1.running_mean"));
    await expectClose(buffers["1.running_mean"], await torch.stack(means).tolist());
    outputs.square().sum().backward();
    expect(params["0.weight"].grad?.shape).toEqual([2, 4, 3]);
  });

  class Tied extends nn.Module {
    first = new nn.Parameter(torch.tensor(1));
    second = this.first;
    forward(x: Tensor) {
      return x.mul(this.first).mul(this.second).add(this.parameters()[0]);
    }
  }

  it("keeps tied weights tied and listed, and puts the module's own back", async () => {
    const [model, x] = [new Tied(), torch.tensor(2)];
    const own = model.first;
    await expectClose(grad((first: Tensor) => functional_call(model, { first }, x))(torch.tensor(3)), 13);
    await expectClose(functional_call(model, { first: torch.tensor(3) }, x, { tie_weights: false }), 9);
    expect(() => functional_call(model, { first: x, second: x.neg() }, x)).toThrow(/tied/);
    expect(() => functional_call(model, { third: x }, x, { strict: true })).toThrow(
      /missing keys \[first, second\], unexpected keys \[third\]/,
    );
    expect(model.second).toBe(own);
  });
});
