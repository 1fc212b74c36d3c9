import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { Gpt } from "../../bench/gpt.ts";
import { subscribe } from "../../core/events.ts";
import * as torch from "../../index.ts";
import { countDispatches, DEVICES, expectClose, SETUPS } from "../../testing/index.ts";

const { nn } = torch;
const F = nn.functional;
const ON_CPU = SETUPS.filter(({ device }) => device === "cpu");
const tinyGpt = () =>
  new Gpt({ layers: 1, heads: 1, width: 4, block: 256, vocabulary: 11, bias: true, tied: true, gelu: "tanh" });

function trainer(model, loss) {
  const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 0.01 });
  const scheduler = new torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99);
  const step = (...batch) => {
    const value = loss(...batch);
    optimizer.zero_grad();
    value.backward();
    optimizer.step();
    scheduler.step();
    return value;
  };
  return { optimizer, scheduler, step };
}

describe.each(ON_CPU)("a training loop, $mode", ({ wrap }) => {
  it("keeps bounded memory over 1,000 steps with no annotations", async () => {
    const layer = new nn.PReLU();
    const forward = wrap((x) => layer(x).mul(2).mean());
    // Each step drops more than 256 KiB.
    const { step } = trainer(layer, () => forward(torch.ones(2 ** 16)));
    const before = torch.stats().bytes_allocated;
    torch.reset_peak_memory_stats();
    for (let count = 0; count < 1000; count++) await step().item();
    expect(torch.stats().peak_bytes_allocated - before).toBeLessThan(128 * 2 ** 20);
  });

  it("builds no kernels once a changing learning rate and length have settled", () => {
    const model = tinyGpt();
    const { step } = trainer(model, wrap(model));
    const run = (length) => step(torch.randint(11, [2, length]), torch.randint(11, [2, length]));
    [17, 18, 20, 32].forEach(run);
    const before = torch.stats().kernels_built;
    [19, 21, 22, 24, 27, 28, 31].forEach(run);
    expect(torch.stats().kernels_built).toBe(before);
  });
});

describe("compile", () => {
  it("takes at most 3 compiles for lengths 1 to 256 through a GPT", async () => {
    const model = tinyGpt();
    const [compiled, tokens] = [torch.compile(model), torch.randint(11, [2, 256])];
    const batch = (length) => [0, 1].map(() => tokens.narrow(1, 0, length).clone());
    for (let length = 1; length <= 256; length++) torch.scope(() => compiled(...batch(length)));
    const { graph_count, fallback_reasons } = await torch.compiler.explain(compiled, ...batch(99));
    expect(graph_count).toBeLessThanOrEqual(3);
    expect(fallback_reasons).toEqual([]);
    await expectClose(compiled(...batch(99)), await model(...batch(99)).item());
  });

  class Round extends torch.autograd.Function {
    static forward(_ctx, x) {
      return x.round();
    }
    static backward(_ctx, grad) {
      return grad.mul(0.5);
    }
  }

  it("takes a whole step with an autograd.Function under fullgraph, in two graphs", async () => {
    const weight = new nn.Parameter(torch.tensor([1.25, 2.75]));
    const optimizer = new torch.optim.SGD([weight], { lr: 0.25, momentum: 0.5 });
    const body = (x) => {
      optimizer.zero_grad();
      Round.apply(weight).mul(x).sum().backward();
      optimizer.step();
    };
    const [step, x] = [torch.compile(body, { fullgraph: true }), torch.tensor([2, 4])];
    step(x);
    const { graph_count, break_reasons } = await torch.compiler.explain(step, x);
    expect([graph_count, break_reasons]).toEqual([2, []]);
    await expectClose(weight, [0.625, 1.5]);
  });

  it("keeps the strides that an autograd.Function gives its result", () => {
    const x = torch.ones([2, 3], { requires_grad: true });
    expect(
      torch
        .compile((input) => Round.apply(input.t()))(x)
        .stride(),
    ).toEqual([1, 3]);
  });

  it("refuses create_graph where the second pass would miss a hook, and only there", async () => {
    const x = torch.ones(2, { requires_grad: true });
    const slopeOf = (body) => {
      const y = torch.compile(body)(x);
      y.register_hook((grad) => grad.mul(2));
      return torch.autograd.grad(y.sum(), x, { create_graph: true })[0];
    };
    expect(() => slopeOf((input) => input.exp())).toThrow(/cannot be watched/);
    await expectClose(torch.autograd.grad(slopeOf((input) => input.mul(input)).sum(), x)[0], [4, 4]);
  });

  it("breaks the graph, and says so, for a backward pass that changes a tensor from outside", async () => {
    const [total, x] = [torch.zeros(2), torch.ones(2, { requires_grad: true })];
    class Tally extends Round {
      static backward(_ctx, grad) {
        return total.add_(grad).clone();
      }
    }
    const fn = torch.compile((t) => Tally.apply(t.mul(3)).sum());
    const { break_reasons } = await torch.compiler.explain(fn, x);
    expect(break_reasons[0].reason).toMatch(/Tally.*cannot be recorded/);
    fn(x).backward();
    await expectClose(torch.cat([total, x.grad]), [1, 1, 3, 3]);
  });

  it("ends a graph at its limit of calls", () => {
    const x = torch.ones(1);
    const long = torch.compile(
      () => {
        const y = x.add(x);
        for (let call = 0; call < 50_000; call++) y.unsqueeze(0);
      },
      { fullgraph: true },
    );
    expect(long).toThrow(/at most 50000 operator calls/);
  });

  it("never gives a part of an output's gradient for the whole", () => {
    const fn = torch.compile((x) => ((hidden) => [hidden, hidden.square().sum()])(x.exp()));
    const [hidden, loss] = fn(torch.ones(2, { requires_grad: true }));
    expect(() => torch.autograd.grad(loss.add(hidden.sum()), hidden)).toThrow(/cannot be watched.*inside the compiled/);
  });

  it.each([
    ["a view of an output", (x) => ((hidden) => [hidden, hidden.t()])(x.exp())],
    ["a view of an input", (x) => [x, x.t()]],
  ])("refuses to watch %s that the graph used, but not one that it only returned", async (_, make) => {
    const x = torch.zeros([2, 2], { requires_grad: true });
    const body = (input) => ((made) => [...made, made[0].t(), made[1].mul(3).sum()])(make(input));
    for (const fn of [torch.compile(body), torch.export(body, [x])]) {
      // A later call may take a shorter way.
      for (let call = 0; call < 3; call++) {
        const [, used, unused, loss] = fn(x);
        const total = loss.add(used.sum()).add(unused.mul(2).sum());
        expect(() => torch.autograd.grad(total, used)).toThrow(/cannot be watched/);
        expect(() => used.retain_grad()).toThrow(/cannot be watched/);
        await expectClose(torch.autograd.grad(total, unused)[0], [2, 2, 2, 2]);
      }
    }
  });

  it.each(["before its use", "after its use", "after viewing it"])("hooks a view of an input %s", async (when) => {
    const x = torch.zeros([2, 2], { requires_grad: true });
    const fn = torch.compile((input) => {
      const view = input.t();
      if (when.startsWith("before")) view.register_hook((grad) => grad.mul(2));
      const result = when.includes("view") ? view.t() : view.add(1);
      if (when.startsWith("after")) view.register_hook((grad) => grad.mul(2));
      return result;
    });
    fn(x).sum().backward();
    await expectClose(x.grad, [2, 2, 2, 2]);
  });

  it("passes the gradient of a returned view through the view that it was given", async () => {
    const given = torch.zeros([2, 2], { requires_grad: true }).t();
    const [view, loss] = torch.compile((x) => [x.t().unsqueeze(0), x.mul(3).sum()])(given);
    await expectClose(torch.autograd.grad(loss.add(view.sum()), given)[0], [4, 4, 4, 4]);
  });

  it("refuses to watch an intermediate tensor that was computed again for a read", async () => {
    let hidden;
    torch.compile((x) => (hidden = x.exp()).square().sum())(torch.zeros(512, { requires_grad: true }));
    await expectClose(hidden.sum(), 512);
    expect(() => hidden.register_hook(() => {})).toThrow(/cannot be watched/);
  });

  it.each([1, 2])(
    "leaves alone what does not lead to the inputs of autograd.grad, through %i graphs",
    async (graphs) => {
      const [a, b] = [2, 3].map((value) => torch.full([2], value, { requires_grad: true }));
      const [first] = torch.compile(() => [a.square(), b.square()])();
      const y = graphs === 1 ? first : torch.compile((x) => x.square())(first);
      const unrelated = () => torch.autograd.grad(y.sum(), b, { allow_unused: true })[0];
      expect(unrelated()).toBeNull();
      y.sum().backward();
      expect([unrelated(), b.grad]).toEqual([null, null]);
      await expectClose(a.grad, graphs === 1 ? [4, 4] : [32, 32]);
    },
  );

  it.each([false, true])("needs only what the gradients asked for need, with create_graph %s", async (create_graph) => {
    const body = (a, b) => a.square().sum().add(b.square().sum());
    for (const fn of [body, torch.compile(body)]) {
      const [a, b] = [2, 3].map((value) => torch.full([2], value, { requires_grad: true }));
      const loss = fn(a, b);
      torch.no_grad(() => b.add_(1));
      await expectClose(torch.autograd.grad(loss, a, { create_graph, retain_graph: true })[0], [4, 4]);
      expect(() => torch.autograd.grad(loss, b, { create_graph })).toThrow(/modified by an inplace/);
    }
  });

  it.each([false, true])(
    "gives a gradient that can be viewed where eager mode's can, with create_graph %s",
    async (create_graph) => {
      const grad_outputs = torch.arange(4).float().view(2, 2);
      const views = (w) => w.view(4).view(2, 2).t();
      for (const body of [views, (w) => views(w).add(1)]) {
        for (const fn of [body, torch.compile(body)]) {
          const w = torch.ones([2, 2], { requires_grad: true });
          const [grad] = torch.autograd.grad(fn(w), w, { grad_outputs, create_graph });
          await expectClose(grad.view(-1), [0, 2, 1, 3]);
        }
      }
    },
  );

  it("warms up every graph of an async step, and leaves the model, the optimizer and the schedule as they were", async () => {
    const model = new nn.Sequential(new nn.Linear(3, 5), new nn.BatchNorm1d(5), new nn.Dropout(0.5));
    const { optimizer, scheduler, step } = trainer(model, (x) => model(x).square().mean());
    const compiled = torch.compile(async (x) => ((await x.sum().item()) > 0 ? step(x.cumsum(0)) : null));
    const x = torch.ones(4, 3);
    const everything = () => {
      const grads = model.parameters().map(({ grad }) => grad);
      return torch.save([
        model.state_dict(),
        optimizer.state_dict(),
        scheduler.state_dict(),
        grads,
        torch.get_rng_state(),
      ]);
    };
    for (let turn = 0; turn < 2; turn++) {
      const before = await everything();
      await compiled.warmup(x);
      expect(await everything()).toEqual(before);
      const built = torch.stats().kernels_built;
      await compiled(x);
      expect(torch.stats().kernels_built).toBe(built);
    }
  });
});

describe.each(DEVICES)("mixed precision on %s", (device) => {
  // Recorded by scripts/record/autocast.py: a call, and its dtype on the CPU and on CUDA.
  const rows = JSON.parse(readFileSync(new URL("../amp/fixtures/dtypes.json", import.meta.url), "utf8"));
  const DTYPES = { h: torch.bfloat16, f: torch.float32, i: torch.int64 };
  const make = (arg) =>
    typeof arg === "string" ? torch.ones(Array(Number(arg[1])).fill(4), { dtype: DTYPES[arg[0]], device }) : arg;

  it("gives each operator PyTorch's dtype", () => {
    for (const [path, args, ...dtypes] of rows) {
      const [operator, want] = [
        path.split(".").reduce((holder, name) => holder[name], torch),
        dtypes[Number(device !== "cpu")],
      ];
      // Compiled, so that no kernel is built for a result that is freed unread.
      const call = () => torch.autocast(device, torch.bfloat16, () => operator(...args.map(make)).dtype);
      const dtypeOf = torch.compile(() => torch.scope(call));
      if (want) expect(dtypeOf(), path).toBe(want);
    }
  });

  it("rounds ties and the ends of the range as PyTorch does, in each lane of a vector", async () => {
    const edges = [1 + 2 ** -11, 1 + 3 * 2 ** -11, 2 ** -25, 3 * 2 ** -25, 2 ** -14 - 2 ** -25, 65519, -65520];
    const rounded = [1, 1.001953125, 0, 2 ** -23, 2 ** -14, 65504, -Infinity];
    const roundTrip = torch.compile((x) => x.half().float());
    const x = torch.tensor(Array(1024).fill(edges).flat(), { device });
    await expectClose(roundTrip(x), Array(1024).fill(rounded), { rtol: 0, atol: 0 });
  });

  it("scales, steps and updates in one compiled function, with no read", async () => {
    const { amp } = device === "cpu" ? torch.cpu : torch.cuda;
    const weight = new nn.Parameter(torch.ones(1, 4, { device }));
    const [optimizer, scaler] = [new torch.optim.Adam([weight], { lr: 0.25 }), new amp.GradScaler(2 ** 16)];
    const body = (x) => {
      const loss = amp.autocast({ dtype: torch.float16 }, () => F.linear(x, weight).float().sum());
      optimizer.zero_grad();
      scaler.scale(loss).backward();
      scaler.step(optimizer);
      scaler.update();
    };
    const [step, x, notices] = [torch.compile(body, { fullgraph: true }), torch.ones(1, 4, { device }), []];
    const stop = subscribe((event) => event.type === "notice" && notices.push(event.notice));
    // 2^16 overflows float16, so the first step is skipped.
    for (let count = 0; count < 2; count++) step(x);
    expect(countDispatches(device, () => step(x))).toBeLessThan(16);
    stop();
    expect([notices, await scaler.get_scale()]).toEqual([[], 2 ** 15]);
    await expectClose(weight, [0.5, 0.5, 0.5, 0.5]);

    const saved = await torch.save({ optimizer: optimizer.state_dict(), scaler: scaler.state_dict() });
    const [checkpoint, resumed] = [torch.load(saved, { map_location: device }), new torch.amp.GradScaler()];
    optimizer.load_state_dict(checkpoint.optimizer);
    resumed.load_state_dict(checkpoint.scaler);
    expect([optimizer.state.get(weight).step, await resumed.get_scale()]).toEqual([2, 2 ** 15]);
  });
});
