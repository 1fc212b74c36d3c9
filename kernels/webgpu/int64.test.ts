import { translate } from "naga-wasm";
import { expect, it } from "vitest";
import * as tl from "../../engine/backend/lang/index.ts";
import { blockCase, compareWithReference, defineKernel, int64Cases, loopCase, runCase } from "../testing/index.ts";
import { recipeOf } from "./index.ts";
import { openBackend } from "./testing/backend.ts";

const backend = await openBackend({ limits: "default" });
const { runtime } = backend;

it.each(int64Cases())("agrees with the interpreter on $name", (testCase) => compareWithReference(backend, testCase));

it.each(int64Cases().filter(({ name }) => /^a (sum|max) of|product|statistics/.test(name)))(
  "agrees on $name with the tiling of hardware",
  (testCase) => {
    const capabilities = { ...runtime.capabilities, family: "nvidia" } as const;
    const prepare: typeof backend.prepare = (kernel, sizes) =>
      runtime.createLaunch(recipeOf(kernel, sizes, capabilities));
    return compareWithReference({ runtime, prepare }, testCase);
  },
);

it("writes shaders that naga translates to Metal", () => {
  const capabilities = { ...runtime.capabilities, family: "apple", subgroupSizes: undefined } as const;
  for (const { kernel, sizes } of int64Cases()) {
    for (const { shader } of recipeOf(kernel, sizes, capabilities).dispatches) {
      expect(translate({ from: "wgsl", to: "msl", source: shader.code, options: { langVersion: [3, 0] } })).toContain(
        "kernel void",
      );
    }
  }
});

it("leaves one whole value where many are scattered to one element", async () => {
  const colliding = loopCase("collisions", { parallel: [200_000] }, (loop) => {
    const dynamic = loop.binaryWith("rem", loop.index([1]), 4);
    const twice = loop.binaryWith("mul", loop.cast("i64", loop.index([1], { offset: 1 })), 2 ** 32 + 1);
    loop.store(loop.kernel.buffer("int64", "readwrite", 4), twice, [0], { dynamic });
  });
  const [result] = await runCase(backend, colliding);
  const winners = [...(result as BigInt64Array).slice(0, 4)];
  expect(winners.map((value) => value % (2n ** 32n + 1n))).toEqual([0n, 0n, 0n, 0n]);
  expect(winners.map((value) => value % 4n)).toEqual([1n, 2n, 3n, 0n]);
});

it("compares and checks positions that are known to be small in 32 bits", () => {
  const { kernel, sizes } = loopCase("small", { parallel: [64] }, (loop) => {
    const position = loop.binaryWith("min", loop.cast("i64", loop.index([1])), 40);
    loop.output(
      "float32",
      loop.cast("f32", loop.select(loop.binaryWith("lt", position, 9), position, loop.constant("i64", 0))),
    );
    loop.output("int32", loop.bound(position, 41));
  });
  expect(recipeOf(kernel, sizes, runtime.capabilities).dispatches[0].shader.code).not.toContain("int64");
});

it("refuses to load an int64 tensor while its maxima are being settled", async () => {
  const relax = defineKernel("relax", { x: tl.pointer }, ({ x }) => tl.atomic_max(x.add(1), tl.load(x)));
  const testCase = blockCase(relax, { grid: [1], args: { x: { count: 2, dtype: "int64" } } });
  await expect(runCase(backend, testCase)).rejects.toThrow("pass it as a second parameter");
});
