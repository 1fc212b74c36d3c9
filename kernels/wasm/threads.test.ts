import { execFileSync } from "node:child_process";
import { describe, expect, it } from "vitest";
import { WasmRuntime } from "../../engine/backend/runtime/wasm/runtime.ts";
import { attentionCase, integers, loopCase, productCase, runCase, scanCase, sortCase } from "../testing/index.ts";
import { WasmBackend } from "./backend.ts";
import { quantizedCase, windowCase } from "./testing/cases.ts";

const alone = new WasmBackend(new WasmRuntime("a test asked for it"));
const pooled = new WasmBackend(new WasmRuntime());
pooled.runtime.setThreads(3);

const CASES = [
  productCase(150, 131, 70, { epilogue: "accumulating", slots: true }),
  windowCase({ shape: [2, 24, 40, 20, 19] }),
  quantizedCase(150, 131, 70, [true, true]),
  attentionCase({ shape: [2, 3, 300, 130, 16], causal: true, dropout: 0.1 }, false),
  attentionCase({ shape: [1, 6, 40, 50, 16] }, true),
  loopCase("tanh of a transpose", { parallel: [301, 203] }, (loop) =>
    loop.output("float16", loop.unary("tanh", loop.input("float32", loop.over(1, 0)))),
  ),
  loopCase("softmax", { parallel: [200], reduce: [301] }, (loop) => {
    const weight = loop.unary("exp", loop.input("float32"));
    loop.output("float32", loop.binary("div", weight, loop.reduce("sum", weight)));
  }),
  scanCase("float32", "sum", [30, 301, 7]),
  sortCase("float32", [20, 301], true),
];

describe("threads", () => {
  it.each(CASES)("do not change $name", async (testCase) => {
    const data = testCase.data();
    const bytesOf = (arrays) => Buffer.concat(arrays.map((array) => new Uint8Array(array.buffer)));
    const expected = bytesOf(await runCase(alone, testCase, data));
    const pool = pooled.runtime.pool!;
    // The caller never waits for a thread to start, so repeat until others have taken part.
    const deadline = Date.now() + 60_000;
    const before = pool.helped;
    while (pool.helped === before && Date.now() < deadline) {
      expect(bytesOf(await runCase(pooled, testCase, data)).equals(expected)).toBe(true);
    }
    expect(pool.helped).toBeGreaterThan(before);
  });

  it("report an index out of range, and go on working", async () => {
    const lookUp = (fill) =>
      loopCase("look up", { parallel: [200_000] }, (loop) =>
        loop.output("int32", loop.bound(loop.input("int32", [1], { fill }), 10)),
      );
    await expect(
      runCase(
        pooled,
        lookUp((i) => (i === 199_990 ? 77 : 1)),
      ),
    ).rejects.toThrow(/77.*10/);
    const [input, output] = await runCase(pooled, lookUp(integers(0, 9)));
    expect(output.subarray(0, input.length).every((x, i) => x === input[i])).toBe(true);
  });

  it("fall back to one, with the reason", () => {
    alone.runtime.setThreads(4);
    expect(alone.runtime.threads).toBe(1);
    expect(alone.runtime.info.description).toContain("1 thread (a test asked for it)");
    expect(pooled.runtime.info.description).toContain("3 threads");
    expect(() => pooled.runtime.setThreads(0)).toThrow("expects a positive integer, but got 0");
  });

  it("let the process end by itself", () => {
    const script = `
      import { productCase, runCase } from "./kernels/testing/index.ts";
      import { createWasmBackend } from "./kernels/wasm/index.ts";
      const backend = createWasmBackend();
      while (backend.runtime.pool.helped === 0) await runCase(backend, productCase(200, 200, 200));
      console.log(backend.runtime.info.description);`;
    const options = { env: { ...process.env, OMP_NUM_THREADS: "2" }, encoding: "utf8", timeout: 100_000 } as const;
    expect(execFileSync(process.execPath, ["--import", "tsx", "--input-type=module", "-e", script], options)).toContain(
      "2 threads",
    );
  });
});
