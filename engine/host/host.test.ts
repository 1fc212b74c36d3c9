// Nothing here may import engine/torch: with no finalizers and no scopes, only the counts free memory.
import { describe, expect, it } from "vitest";
import * as host from "./index.ts";

const { release } = host;
const cpu = host.deviceNamed("cpu");
const call = (name, ...args) => host.callOperator(host.operatorNamed(name), [args]);
const upload = (values, shape) => host.fromHost(Float32Array.from(values), shape, "float32", cpu);
const bytes = () => host.stats("cpu").bytes_allocated;
const numbers = async (tensor) => [...(await host.read(tensor, "the test reads it"))];

/** Calls an operator, and gives up its first argument. */
function then(tensor, name, ...args) {
  const result = call(name, tensor, ...args);
  release(tensor);
  return result;
}

function under(modes, step) {
  const outer = host.enterModes(modes);
  try {
    return step();
  } finally {
    host.leaveModes(outer);
  }
}

function drive(steps, answer) {
  let step = steps.next();
  while (!step.done) step = steps.next(answer(step.value));
  return step.value;
}

const backwardFrom = (loss) =>
  host.backward({ roots: [loss], grads: [], retainGraph: false, createGraph: false, accumulate: true });
const wave = (count, phase) => Array.from({ length: count }, (_, index) => Math.sin(index + phase));

describe("the host alone", () => {
  it.each(["eager", "captured"])(
    "trains a network, %s, with a gradient hook, and ends with no bytes held",
    async (mode) => {
      const before = bytes();
      const [x, y] = [upload(wave(24, 0), [8, 3]), upload(wave(16, 1), [8, 2])];
      const weights = [upload(wave(15, 2), [5, 3]), upload(wave(10, 3), [2, 5])];
      for (const weight of weights) host.setRequiresGrad(weight, true);
      host.gradientHooks(weights[0]).add({ callee: "halve" });
      const cache = new host.GraphCache({
        name: "net",
        backend: "inductor",
        mode: "default",
        fuse: true,
        dynamicDims: null,
      });
      const maybeCaptured = (step) => {
        if (mode === "eager") return step();
        const capture = new host.CompiledCall(cache, true);
        const result = under({ capture }, step);
        capture.finish();
        return result;
      };

      const losses = [];
      for (let step = 0; step < 5; step++) {
        const loss = maybeCaptured(() => {
          const hidden = then(call("nn.functional.linear", x, weights[0]), "tanh");
          return then(then(hidden, "nn.functional.linear", weights[1]), "nn.functional.mse_loss", y);
        });
        const halves = [];
        drive(backwardFrom(loss), ({ callee, args: [grad] }) => {
          expect(callee).toBe("halve");
          return halves[halves.push(call("mul", grad, 0.5)) - 1];
        });
        expect(halves).toHaveLength(1);
        maybeCaptured(() =>
          under({ grad: false }, () => weights.forEach((weight) => call("sub_", weight, weight.accumulated, 0.1))),
        );
        for (const weight of weights) host.assignGrad(weight, null);
        losses.push(...(await numbers(loss)));
        [loss, ...halves].forEach(release);
      }
      // From the same program in PyTorch.
      const recorded = [0.8023258, 0.6744215, 0.6011762, 0.5587277, 0.5338236];
      recorded.forEach((expected, step) => expect(losses[step]).toBeCloseTo(expected, 5));
      expect([cache.graphs.length, cache.notices.filter(({ kind }) => kind !== "recompile")]).toEqual([
        mode === "eager" ? 0 : 2,
        [],
      ]);
      [x, y, ...weights].forEach(release);
      expect(bytes()).toBe(before);
    },
  );

  it("frees a graph that is dropped with no backward pass, however deep, and a leaf's gradient with the leaf", () => {
    const before = bytes();
    const leaf = upload([1, 2], [2]);
    host.setRequiresGrad(leaf, true);
    const total = call("sum", leaf);
    drive(backwardFrom(total));
    let chain = call("sin", leaf);
    for (let step = 0; step < 20_000; step++) chain = then(chain, "sin");
    const view = then(chain, "unsqueeze", 0n);
    [total, leaf, view].forEach(release);
    expect(bytes()).toBe(before);
  });

  it("counts handles", async () => {
    const tensor = host.retain(upload([3], []));
    release(tensor);
    expect(await numbers(tensor)).toEqual([3]);
    release(tensor);
    expect(() => call("neg", tensor)).toThrow(/used after/);
  });

  it("tells bools, ints and floats apart, and keeps all 64 bits", async () => {
    const ints = host.fromHost(BigInt64Array.of(1n, 2n), [2], "int64", cpu);
    expect([call("mul", ints, 2), call("mul", ints, 2n), call("eq", ints, true)].map(({ dtype }) => dtype)).toEqual([
      "float32",
      "int64",
      "bool",
    ]);
    expect(await numbers(call("add", ints, 2n ** 62n + 1n))).toEqual([2n ** 62n + 2n, 2n ** 62n + 3n]);
    expect(() => call("add", ints, 2n ** 63n)).toThrow(/does not fit in 64 bits/);
  });

  it("hands back a call whose shape depends on data", async () => {
    const unfinished = call("nonzero", upload([0, 4, 5], [3]));
    expect(await numbers(unfinished.resume((await numbers(unfinished.measure)).map(Number)))).toEqual([1n, 2n]);
  });

  it("gives errors the kinds that PyTorch's have, and passes a callback's on", () => {
    const x = upload([1, 2], [2]);
    const kindOf = (...args) => {
      try {
        return call(...args);
      } catch (error) {
        return error.kind;
      }
    };
    expect([kindOf("add", x, "one"), kindOf("sum", x, 3n), kindOf("view", x, [3n])]).toEqual([
      "TypeError",
      "IndexError",
      "RuntimeError",
    ]);
    host.setRequiresGrad(x, true);
    host.gradientHooks(x).add({ callee: null });
    const steps = backwardFrom(call("sum", x));
    steps.next();
    expect(() => steps.throw(new Error("from the hook"))).toThrow("from the hook");
    expect(host.modes().grad).toBe(true);
  });
});
