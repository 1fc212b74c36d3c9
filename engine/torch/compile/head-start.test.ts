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
