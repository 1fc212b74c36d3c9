import { describe, expect, it } from "vitest";
import { subscribe } from "../../core/events.ts";
import * as torch from "../../index.ts";
import { countDispatches, DEVICES, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;
const graphCount = async (fn, ...args) => (await torch.compiler.explain(fn, ...args)).graph_count;

// The answers are PyTorch's, in eager mode.
describe.each(SETUPS)("hard cases on $device, $mode", ({ device, mode, wrap }) => {
  const make = (data, options = {}) => torch.tensor(data, { device, ...options });

  it("adds more tensors than a kernel has bindings", async () => {
    const parts = Array.from({ length: 40 }, (_, index) => torch.full([5], index + 1, { device }));
    await expectClose(wrap((xs) => xs.reduce((a, b) => a.add(b)))(parts), Array(5).fill(820));
  });

  it("uses one buffer in two roles", async () => {
    const x = make([[2], [3]]);
    const [sums, squared] = wrap((t) => [t.mul(t).sum(1), t.mul_(t)])(x);
    await expectClose(sums, [4, 9]);
    await expectClose(squared, [4, 9]);
    expect(squared).toBe(x);
  });

  it("writes through a transposed view", async () => {
    const b = torch.arange(6, { device, dtype: torch.float32 }).view(2, 3);
    wrap((t, u) => t.t().addcdiv_(u, torch.full_like(u, 2)))(
      b,
      make([
        [2, 4],
        [6, 8],
        [10, 12],
      ]),
    );
    await expectClose(b, [
      [1, 4, 7],
      [5, 8, 11],
    ]);
  });

  it("writes through a part of a view that repeats elements", async () => {
    const write = wrap((x) => {
      const y = x.mul(1);
      y.unfold(0, 3, 1).get(1).mul_(10);
      y.expand(2, 5).get(":1").add_(1);
      return y;
    });
    const x = make([1, 2, 3, 4, 5], { requires_grad: true });
    const y = write(x);
    y.sum().backward();
    await expectClose(y, [2, 21, 31, 41, 6]);
    await expectClose(x.grad, [1, 10, 10, 10, 1]);
  });

  it("keeps what was computed from an input before autograd sees it change", async () => {
    const body = wrap((x, w) => {
      const before = x.neg().exp().log();
      x.add_(w);
      return before.add(x);
    });
    await expectClose(body(make([1, 2]), make([3, 5], { requires_grad: true })), [3, 5]);
  });

  it("writes a whole input back beside a sum that only an empty tensor reads", async () => {
    const x = make([
      [1, 2],
      [3, 4],
    ]);
    wrap((x) => {
      x.diagonal(-1).neg_();
      return x.sum([0, 1], true).get(":", ":0").long();
    })(x);
    await expectClose(x, [1, 2, -3, 4]);
  });

  it("keeps a clone apart from the write that follows it", async () => {
    const x = torch.arange(8, { device }).view(4, 2);
    wrap((t) => t.set(["1:"], t.get(":3").clone()))(x);
    await expectClose(x, [
      [0, 1],
      [0, 1],
      [2, 3],
      [4, 5],
    ]);
  });

  it.each([4, 2 ** 20])("reverses %d elements in place", async (count) => {
    const x = torch.arange(count, { device, dtype: torch.int32 });
    wrap((t) => t.copy_(t.flip(0)))(x);
    expect((await x.array()).every((value, index) => value === count - 1 - index)).toBe(true);
  });

  it("swaps two inputs, and sees a write through another argument", async () => {
    const [a, b] = [make([1, 2]), make([3, 4])];
    wrap((x, y) => {
      const old = x.clone();
      x.copy_(y);
      y.copy_(old);
    })(a, b);
    await expectClose(torch.cat([a, b]), [3, 4, 1, 2]);
    await expectClose(wrap((whole, part) => (whole.mul_(2), part.add(1)))(a, a.get("1:")), [9]);
  });

  it("never keeps a stale number", async () => {
    let eps = 0;
    class Norm extends nn.Module {
      eps = 0;
      forward(x) {
        return F.rms_norm(x, [2], { eps: this.eps });
      }
    }
    const norm = new Norm();
    const forms = [
      wrap((x, s) => F.rms_norm(x, [2], { eps: s })),
      wrap((x) => F.rms_norm(x, [2], { eps })),
      wrap(norm),
    ];
    for (const [index, want] of [0.5774, 0.7559, 0.8321, 0.8729].entries()) {
      norm.eps = eps = index + 2;
      for (const form of forms)
        await expectClose(form(make([index + 1, index + 1]), eps), [want, want], { atol: 1e-4 });
    }
  });

  it("draws a new mask on each call, and the same one for its gradient", async () => {
    const x = torch.ones(64, 64, { device, requires_grad: true });
    const drop = wrap((t) => F.dropout(t, 0.5));
    const [first, second] = [drop(x), drop(x)];
    first.sum().backward();
    expect(await torch.equal(first, second)).toBe(false);
    expect(await torch.equal(x.grad, first)).toBe(true);
  });

  it("runs host code on each call", async () => {
    let calls = 0;
    const count = wrap((x) => (++calls % 2 === 0 ? x.mul(calls) : x.add(calls + 0.5)));
    const x = make([10]);
    await expectClose(torch.cat([count(x), count(x), count(x), count(x)]), [11.5, 20, 13.5, 40]);
  });

  it("takes one kernel for softmax and for layer norm", () => {
    const [x, weight] = [torch.randn(8, 96, { device }), torch.randn(96, { device })];
    expect(countDispatches(device, () => wrap((t) => t.softmax(-1))(x))).toBe(1);
    expect(countDispatches(device, () => wrap((t) => F.layer_norm(t, [96], weight, weight))(x))).toBe(1);
    const block = wrap((t) => F.dropout(F.gelu(t.add(weight)), 0.1).add(t));
    expect(countDispatches(device, () => block(x))).toBe(mode === "compiled" ? 1 : 4);
  });
});

describe.each(DEVICES)("compile on %s", (device) => {
  it("fuses bias, activation and residual into a product", () => {
    const [x, layer] = [torch.randn(8, 16, { device }), new nn.Linear(16, 16).to(device)];
    const block = torch.compile((t) => F.gelu(layer(t)).add(t));
    expect(countDispatches(device, () => torch.no_grad(() => block(x)))).toBe(1);
  });

  it("does cheap arithmetic on an input as a product loads it", async () => {
    const count = (...shape) =>
      torch
        .arange(
          shape.reduce((a, b) => a * b),
          { device },
        )
        .float()
        .view(shape);
    const product = torch.compile((x, w, shift) => x.sub(shift).relu().matmul(w.add(1)));
    const convolve = torch.compile((x, w) => F.conv2d(x.mul(0.5).add(1), w, { padding: 1 }));
    const [x, w, image, filter] = [count(2, 3), count(3, 2), count(1, 1, 2, 2), count(1, 1, 3, 3)];
    const results = [];
    const run = () => results.push(product(x, w, 1.5), product(x, w, -1), convolve(image, filter));
    expect(countDispatches(device, run)).toBe(3);
    await expectClose(results[0].flatten(), [2.5, 3, 26.5, 34]);
    await expectClose(results[1].flatten(), [22, 28, 49, 64]);
    await expectClose(results[2].flatten(), [45.5, 38.5, 24.5, 17.5]);
  });

  it("stacks projections, sums and scatters that differ only in their tensors", async () => {
    const random = (...shape) => torch.randn(shape, { device });
    const [x, weights, biases] = [random(9, 16), [0, 1, 2].map(() => random(12, 16)), [0, 1, 2].map(() => random(12))];
    const [tables, rows] = [[0, 1].map(() => random(5, 12)), torch.tensor(Int32Array.of(4, 1), { device }).long()];
    const project = () => weights.map((weight, i) => F.linear(x, weight, biases[i]).relu());
    const sum = () => weights.map((weight) => weight.sum(0));
    const write = () =>
      tables.map((table, i) => table.index_copy_(0, rows, weights[0].get(`${2 * i}:${2 * i + 2}`, ":12")));
    for (const body of [project, sum, write]) {
      let results;
      const dispatches = countDispatches(device, () => (results = torch.compile(body)()));
      if (device === "webgpu") expect(dispatches, body.name).toBe(1);
      const values = await Promise.all(results.map((result) => result.tolist()));
      for (const [i, expected] of body().entries()) await expectClose(expected, values[i], { atol: 1e-5 });
    }
  });

  it("shares kernels among the steps of an unrolled loop", async () => {
    const scan = (x) => {
      let state = x.get(0);
      return torch.stack(x.unbind(0).map((row) => (state = state.flip(0).mul(0.5).add(row).softmax(0))));
    };
    const x = torch.randn([60, 8], { device });
    const before = torch.stats(device).kernels_built;
    const compiled = await torch.compile(scan)(x).tolist();
    expect(torch.stats(device).kernels_built - before).toBeLessThan(12);
    await expectClose(scan(x), compiled);
  });

  it("gives an intermediate its value and gradient after a graph break", async () => {
    const fn = torch.compile(async (x) => {
      const hidden = x.mul(x);
      const sign = (await x.sum().item()) > 0 ? 1 : -1;
      return hidden.mul(3 * sign).sum();
    });
    for (const sign of [1, 1, -1]) {
      const x = torch.tensor([sign, 2 * sign], { device, requires_grad: true });
      const y = await fn(x);
      y.backward();
      await expectClose(y, 15 * sign);
      await expectClose(x.grad, [6, 12]);
    }
  });

  it.each(["default", "reduce-overhead", "max-autotune"])(
    "never overwrites an earlier output in %s mode",
    async (mode) => {
      const fn = torch.compile((x) => x.matmul(x).softmax(0).matmul(x).sum(1), { mode });
      const inputs = [1, 2, 3].map((value) => torch.full([2, 2], value, { device }));
      await fn.warmup(inputs[0]);
      await expectClose(torch.stack(inputs.map((x) => fn(x))), [
        [2, 2],
        [4, 4],
        [6, 6],
      ]);
    },
  );
});

describe("capture", () => {
  it("recomputes a tensor that escaped, and stores it from then on", async () => {
    let leaked;
    const fn = torch.compile((x) => (leaked = x.exp()).sum());
    const x = torch.zeros(3, { requires_grad: true });
    fn(x);
    leaked.mul(2).sum().backward();
    await expectClose(x.grad, [2, 2, 2]);
    fn(x);
    expect(countDispatches("cpu", () => leaked.array())).toBe(0);
  });

  it("refuses to recompute from an input that has changed", () => {
    let leaked;
    const x = torch.ones(2);
    torch.compile((t) => (leaked = t.sin()).sum())(x);
    x.add_(1);
    expect(() => leaked.tolist()).toThrow(/result of sin.*has since been changed/);
  });

  it("stores what a module's field or a hook holds", async () => {
    class Keeper extends nn.Module {
      inner = new nn.Tanh();
      forward(x) {
        this.last = x.add(1);
        return this.inner(x).sum();
      }
    }
    const [model, seen, x] = [new Keeper(), [], torch.zeros(2)];
    model.inner.register_forward_hook((_module, _args, output) => seen.push(output));
    torch.compile(model)(x);
    x.fill_(7);
    await expectClose(torch.cat([model.last, seen[0]]), [1, 1, 0, 0]);
  });

  it("carries totals, logs and a hidden state from step to step in plain variables", async () => {
    const weight = torch.tensor([2], { requires_grad: true });
    const optimizer = new torch.optim.SGD([weight], { lr: 0.5 });
    let [total, hidden] = [torch.zeros(1), torch.ones(1)];
    const log: torch.Tensor[] = [];
    const step = torch.compile(() => {
      hidden = hidden.detach().mul(weight);
      total = total.add(weight.detach());
      log.push(weight.mul(10).detach());
      optimizer.zero_grad();
      hidden.sum().backward();
      optimizer.step();
    });
    for (let count = 0; count < 3; count++) step();
    await expectClose(torch.cat([hidden, total, ...log]), [1.5, 4, 20, 15, 5]);
  });

  it("stores what an argument's field holds, also through forward", async () => {
    class Cache {
      keys = torch.zeros(0);
    }
    class Layer extends nn.Module {
      forward(x: torch.Tensor, cache: Cache) {
        expect(torch.compiler.is_compiling()).toBe(true);
        return (cache.keys = torch.cat([cache.keys, x.mul(2)])).sum();
      }
    }
    const [layer, cache, x] = [torch.compile(new Layer()), new Cache(), torch.zeros(1)];
    for (const value of [1, 2]) layer.forward(x.fill_(value), cache);
    await expectClose(cache.keys, [2, 4]);
  });

  it("lets a back end try its examples, and keeps a generator of the user's from it", async () => {
    const backend: torch.compiler.CustomBackend = ({ forward }, examples) => (forward(...examples), forward);
    const count = torch.zeros(1);
    torch.compile((x) => (count.add_(x), x.dispose()), { backend })(torch.ones(1));
    await expectClose(count, [1]);
    const draw = () => torch.rand([3], { generator: new torch.Generator().manual_seed(7) });
    await expectClose(torch.compile(draw, { backend })(), await draw().tolist());
  });

  it("names the line of an earlier call that recompiled, and the nearest graph's difference", async () => {
    const sine = torch.compile((x) => x.sin());
    for (const x of [torch.ones(2), torch.ones(2).half(), torch.ones(2).requires_grad_()]) sine(x);
    expect((await torch.compiler.explain(sine, torch.ones(2))).recompile_reasons.at(-1)).toEqual({
      reason: "requires_grad changed on a tensor passed to sin",
      line: expect.stringMatching(/^compile.test.ts:\d+$/),
    });
  });

  it("keeps the effects that came before an exception, and raises shape errors at the call", async () => {
    const x = torch.zeros(2);
    expect(() => torch.compile((t) => t.add_(1).add(torch.ones(3)))(x)).toThrow(/\[2\] and \[3\]/);
    await expectClose(x, [1, 1]);
  });

  it("names each break and its line, and refuses it under fullgraph", async () => {
    const skipped = torch.compiler.disable(function helper(x) {
      return x.cos();
    });
    const body = async (x) => skipped((await x.add(1).nonzero()).float().neg()).add(1);
    const { break_reasons } = await torch.compiler.explain(body, torch.ones(2));
    expect(break_reasons.map(({ reason }) => reason)).toEqual([
      expect.stringMatching(/nonzero.*depends on data/),
      "helper is disabled",
    ]);
    expect(break_reasons[0].line).toMatch(/compile\.test\.ts:\d+/);
    await expect(torch.compile(body, { fullgraph: true })(torch.ones(2))).rejects.toThrow(/fullgraph.*nonzero/);
  });

  it("inlines a nested compile, and forgets its graphs on reset", async () => {
    const inner = torch.compile((x) => x.sin());
    const outer = torch.compile((x) => inner(x).add(1));
    const x = torch.ones(2);
    expect(countDispatches("cpu", () => outer(x))).toBe(1);
    expect(await graphCount(outer, torch.ones(2, 2))).toBe(2);
    torch.compiler.reset();
    expect(await graphCount(outer, x)).toBe(1);
  });

  it("does not leak its modes across an await", async () => {
    const x = torch.ones(2, { requires_grad: true });
    const helper = async () => await x.sum().item();
    const inside = torch.no_grad(async () => {
      await helper();
      return x.mul(2).requires_grad;
    });
    const compiling = torch.compile(async () => (await helper(), torch.compiler.is_compiling()))();
    expect([torch.is_grad_enabled(), torch.compiler.is_compiling()]).toEqual([true, false]);
    expect(await Promise.all([inside, compiling])).toEqual([false, true]);
    expect([torch.is_grad_enabled(), torch.compiler.is_compiling()]).toEqual([true, false]);
  });

  it("makes a size symbolic when it changes, or when asked", async () => {
    const body = (x) => x.view(x.size(0) * 2, -1).mean(0);
    const sizes = [3, 5, 7, 9].map((rows) => torch.ones(rows, 4));
    const counts = [];
    for (const options of [{}, { dynamic: true }, { dynamic: false }]) {
      const fn = torch.compile(body, options);
      for (const x of sizes) await expectClose(fn(x), [1, 1]);
      counts.push(await graphCount(fn, sizes[0]));
    }
    expect(counts).toEqual([2, 2, 4]);
    const marked = torch.compile((x) => x.narrow(0, 0, 3).sum());
    torch.compiler.mark_dynamic(sizes[1], 0);
    marked(sizes[1]);
    const { graphs } = await torch.compiler.explain(marked, sizes[2]);
    expect(graphs.map(({ guards }) => guards)).toEqual([expect.arrayContaining(["3 <= s0"])]);
  });

  it("says why it recompiles, and runs eagerly past the limit", async () => {
    const fn = torch.compile((x, p) => x.norm(p));
    for (let p = 3; p < 14; p++) await expectClose(fn(torch.ones(2), p), 2 ** (1 / p));
    const { recompile_reasons, fallback_reasons } = await torch.compiler.explain(fn, torch.ones(2), 3);
    expect(recompile_reasons[0].reason).toMatch(/changed from p=3 to p=4/);
    expect(fallback_reasons).toHaveLength(1);
  });

  it("gives the reason for a fusion that it refused, and prints each pass", async () => {
    const { graphs } = await torch.compiler.explain((x) => x.exp().matmul(x), torch.ones(4, 4));
    expect(graphs[0].refused_fusions[0].reason).toMatch(/matrix product/);
    expect(graphs[0].passes["forward: simplified"]).toMatch(/= exp\(%0\)/);
  });

  it("warms up without changing a tensor or the random stream", async () => {
    const [x, weight] = [torch.zeros(3, 17), torch.ones(17, 19, { requires_grad: true })];
    const fn = torch.compile((t) => t.add_(torch.rand_like(t)).matmul(weight).tanh().sum());
    const state = torch.get_rng_state();
    await fn.warmup(x);
    expect([await x.sum().item(), torch.get_rng_state()]).toEqual([0, state]);
    const events = [];
    const stop = subscribe((event) => event.type === "notice" && events.push(event));
    fn(x).backward();
    stop();
    expect([events, await graphCount(fn, x)]).toEqual([[], 1]);
  });

  it.each(["eager", "aot_eager", "inductor", (module) => module.forward])(
    "trains a whole step as eager mode does with the back end %s",
    async (backend) => {
      const train = async (wrap) => {
        torch.manual_seed(1);
        const model = new nn.Sequential(
          new nn.Linear(4, 6),
          new nn.BatchNorm1d(6),
          new nn.Dropout(0.3),
          new nn.Linear(6, 1),
        );
        const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 0.01 });
        const step = wrap((x) => {
          const loss = model(x).square().mean();
          optimizer.zero_grad();
          loss.backward();
          optimizer.step();
          return loss;
        });
        const losses = torch.stack([5, 5, 7, 8].map((rows) => step(torch.randn(rows, 4))));
        return torch.cat([losses, model.state_dict()["1.running_var"]]);
      };
      await expectClose(await train((fn) => torch.compile(fn, { backend })), await (await train((fn) => fn)).tolist(), {
        rtol: 1e-4,
      });
    },
  );

  it("shows a custom back end the graph, and passes it fresh numbers", async () => {
    let code;
    const backend = (module) => {
      code = module.code;
      module.graph.nodes.find(({ target }) => target === "sin").target = "cos";
      return module.forward;
    };
    const fn = torch.compile((x, k) => x.sin().mul(k), { backend });
    await expectClose(torch.cat([fn(torch.zeros(1), 2), fn(torch.zeros(1), 3)]), [2, 3]);
    expect(code).toContain("torch.sin(arg)");
  });

  it("differentiates a compiled function twice", async () => {
    const x = torch.tensor([2], { requires_grad: true });
    const [first] = torch.autograd.grad(torch.compile((t) => t.mul(t).mul(t).sum())(x), x, { create_graph: true });
    await expectClose(torch.autograd.grad(first.sum(), x)[0], [12]);
  });

  it("updates a slice of a large buffer without copying it", async () => {
    const cache = torch.zeros(1000, 4);
    const { graphs } = await torch.compiler.explain((row) => cache.set([7], row), torch.ones(4));
    expect(graphs[0].kernels.map(({ bytes }) => bytes)).toEqual([32]);
    await expectClose(cache.sum(1).narrow(0, 6, 3), [0, 4, 0]);
  });

  it.each([0, 0.25])("recognises hand-written attention with dropout %d", async (rate) => {
    const attend = (q, k, v, mask) =>
      F.dropout(q.matmul(k.transpose(-2, -1)).mul(0.35).masked_fill(mask.eq(0), -Infinity).softmax(-1), rate).matmul(v);
    const run = async (fn) => {
      torch.manual_seed(0);
      const inputs = [0, 1, 2].map(() => torch.randn(2, 3, 5, 8, { requires_grad: true }));
      const output = fn(...inputs, torch.ones(1, 1, 5, 5).tril());
      output.square().sum().backward();
      return torch.stack([output, ...inputs.map(({ grad }) => grad)]);
    };
    const compiled = torch.compile(attend);
    await expectClose(await run(compiled), await (await run(attend)).tolist(), { atol: 1e-5, rtol: 1e-4 });
    const x = torch.ones(2, 3, 5, 8, { requires_grad: true });
    const { graphs } = await torch.compiler.explain(compiled, x, x.clone(), x.clone(), torch.ones(1, 1, 5, 5));
    expect(graphs[0].kernels.map(({ kind }) => kind)).toEqual(
      expect.arrayContaining(["attention", "attention_backward"]),
    );
    expect(
      await compiled(x, x, x, torch.zeros(1, 1, 5, 5))
        .isnan()
        .all()
        .item(),
    ).toBe(true);
  });
});
