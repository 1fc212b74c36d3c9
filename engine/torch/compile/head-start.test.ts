import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import "../../testing/index.ts";

const device = "webgpu";
const LAYERS = 20;

describe("a compiled function that repeats its calls on a GPU", async () => {
  await torch.init();
  torch.manual_seed(0);
  const weights = Array.from({ length: LAYERS }, () => torch.randn(8, 8, { device }).mul(0.4));
  const table = torch.randn(5, 8, { device });
  const dispatches = () => torch.stats(device).dispatches;
  let launchedInBody = 0;
  const network = (ids, { turn = -1, scale = 1.5, fails = false } = {}) => {
    const before = dispatches();
    let x = table.index_select(0, ids);
    weights.forEach((weight, layer) => {
      x = x.matmul(weight).mul(scale);
      x = layer === turn ? x.sin() : x.tanh();
    });
    launchedInBody = dispatches() - before;
    if (fails) throw new Error("on purpose");
    return x;
  };
  const ids = torch.tensor([0, 3, 4, 1, 2, 2], { dtype: torch.int64, device });
  const [first, second] = ids.split(3);
  const trained = () => {
    const compiled = torch.compile(network);
    torch.scope(() => void compiled(first));
    return compiled;
  };
  const expectAsEager = async (compiled, ...args) => {
    const [actual, expected] = [compiled(...args), network(...args)];
    expect(await torch.allclose(actual, expected, 1e-4, 1e-5)).toBe(true);
  };

  it("starts its plan while the body runs, and runs no kernel twice", async () => {
    const compiled = trained();
    const before = dispatches();
    compiled(first);
    expect(launchedInBody).toBe(16);
    expect(dispatches() - before).toBe(LAYERS + 1);
    await expectAsEager(compiled, first, { scale: 0.7 });
  });

  it("gives what eager mode does when a call, an offset or a weight differs", async () => {
    const compiled = trained();
    for (const turn of [18, 2, 12, -1, -1]) await expectAsEager(compiled, first, { turn });
    for (const input of [second, second, first]) await expectAsEager(compiled, input);
    weights[1].mul_(-1);
    await expectAsEager(compiled, first);
  });

  it("frees what it had begun if the body differs or throws", () => {
    const compiled = trained();
    const held = torch.stats(device).bytes_allocated;
    torch.scope(() => void compiled(first, { turn: 18 }));
    expect(() => torch.scope(() => compiled(first, { turn: 18, fails: true }))).toThrow("on purpose");
    expect(torch.stats(device).bytes_allocated).toBe(held);
  });
});

describe("a compiled training step on a GPU", () => {
  const make = (compiles) => {
    torch.manual_seed(0);
    const layers = Array.from({ length: LAYERS }, () => new torch.nn.Linear(8, 8).to(device));
    const optimizer = new torch.optim.SGD(new torch.nn.ModuleList(layers).parameters(), { lr: 0.1 });
    const launched = [];
    const body = (x, clips) => {
      // `torch.stats` would run the step.
      const { stats } = x.storage.device.backend.runtime;
      const before = stats.dispatches;
      const loss = layers
        .reduce((y, layer) => layer(y).mul(2).tanh(), x)
        .square()
        .mean();
      optimizer.zero_grad();
      loss.backward();
      launched.push(stats.dispatches - before);
      if (clips) torch.nn.utils.clip_grad_value_(optimizer.param_groups[0].params, 0.001);
      optimizer.step();
      return loss.detach();
    };
    return { step: compiles ? torch.compile(body) : body, launched };
  };

  it("starts before its optimizer is recorded, and drops that work if the step or its input differs", async () => {
    const [eager, compiled] = [make(false), make(true)];
    const [x, y] = torch.randn(2, 4, 8, { device }).unbind();
    const held = [];
    for (const args of [[x], [x], [x], [x, true], [x], [y], [y], [x]]) {
      const losses = torch.scope(() => [eager, compiled].map(({ step }) => step(args[0], args[1] ?? false)));
      expect(await losses[1].item()).toBeCloseTo(await losses[0].item(), 4);
      losses.forEach((loss) => loss.dispose());
      held.push(torch.stats(device).bytes_allocated);
    }
    expect(compiled.launched[0]).toBe(0);
    expect(compiled.launched[2]).toBeGreaterThan(LAYERS / 2);
    expect(held.at(-1)).toBeLessThanOrEqual(held[1]);
  });
});
