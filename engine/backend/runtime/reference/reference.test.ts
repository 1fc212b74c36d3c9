import { describe, expect, test } from "vitest";
import { catalogue, compareWithReference, loopCase, randomCases, runCase } from "../../../../kernels/testing/index.ts";
import { scanCase, sortCase } from "../../../../kernels/testing/index.ts";
import { createReferenceBackend } from "./index.ts";
import { philox } from "../interpreter/philox.ts";
import { applyUnary, binaryFunction, cast } from "../interpreter/scalar.ts";

const lastBuffer = async (testCase, count) => [
  ...(await runCase(createReferenceBackend(), testCase)).at(-1).slice(0, count),
];

test("Philox gives Random123's known answers", () => {
  const ones = 0xffffffff;
  expect(philox([0, 0, 0, 0], [0, 0])).toEqual([0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
  expect(philox([ones, ones, ones, ones], [ones, ones])).toEqual([0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
  expect(philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0])).toEqual([
    0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1,
  ]);
});

test("scalar operations follow C where JavaScript differs", () => {
  expect([0.5, -0.5, 1.5, 2.5, -3.5].map((x) => applyUnary("round", "f32", x))).toEqual([0, -0, 2, 2, -4]);
  expect(binaryFunction("pow", "f32")(1, NaN)).toBe(1);
  expect(binaryFunction("div", "i32")(-(2 ** 31), -1)).toBe(-(2 ** 31));
  expect(binaryFunction("rem", "i64")(-7n, 2n)).toBe(-1n);
  expect(cast("f32", "i32", 3e9)).toBe(2 ** 31 - 1);
  expect(applyUnary("erf", "f64", 0.5)).toBeCloseTo(0.5204998778130465, 15);
  expect(applyUnary("erf", "f64", -3)).toBeCloseTo(-0.9999779095030014, 14);
});

test("a later sweep sees the results of an earlier one", async () => {
  const centred = loopCase("centred", { parallel: [2], reduce: [3] }, (loop) => {
    const x = loop.input("int32", undefined, { fill: [1, 5, 2, 7, 0, 3] });
    const below = loop.binary("sub", loop.reduce("max", x), x);
    loop.output("int32", loop.binary("mul", below, loop.reduce("sum", below)));
  });
  expect(await lastBuffer(centred, 6)).toEqual([28, 0, 21, 0, 77, 44]);
});

test("products, scans and sorts", async () => {
  const product = loopCase("product", { row: [2], column: [2], reduce: [2] }, (loop) => {
    const [x, y] = [loop.over(0, 2), loop.over(2, 1)].map((strides) =>
      loop.input("float32", strides, { fill: [1, 2, 3, 4] }),
    );
    loop.output("float32", loop.dot(x, y), loop.over(0, 1));
  });
  expect(await lastBuffer(product, 4)).toEqual([7, 10, 15, 22]);
  expect(await lastBuffer(scanCase("int32", "sum", [1, 3, 2], undefined, [1, 2, 3, 4, 5, 6]), 6)).toEqual([
    1, 2, 4, 6, 9, 12,
  ]);
  expect(await lastBuffer(sortCase("float32", [1, 5], true, [0, NaN, -0, 2, -1]), 5)).toEqual([1n, 3n, 0n, 2n, 4n]);
});

describe("faults", () => {
  const run = (write) => runCase(createReferenceBackend(), loopCase("fault", { parallel: [4] }, write));

  test("a load outside its buffer throws", () =>
    expect(run((loop) => loop.output("int32", loop.load(loop.kernel.buffer("int32", "read", 3))))).rejects.toThrow(
      "element 3 is outside buffer 0",
    ));

  test("a result that depends on the order of the points throws", () =>
    expect(
      run((loop) => {
        const buffer = loop.kernel.buffer("int32", "readwrite", 5);
        loop.store(buffer, loop.load(buffer), [1], { offset: 1 });
      }),
    ).rejects.toThrow("written by one point of a loop and used by another"));

  test("the verifier names the instruction that breaks a rule", () =>
    expect(run((loop) => loop.output("int32", loop.unary("exp", loop.input("int32"))))).rejects.toThrow(
      "instruction 1 (unary): v0 is i32, not f32 or f64",
    ));

  test("the comparison notices a back end that writes nothing", () => {
    const idle = { ...createReferenceBackend(), prepare: () => ({ run() {} }) };
    return expect(compareWithReference(idle, randomCases(1)[0])).rejects.toThrow("elements differ");
  });
});

test("every shared case is a valid kernel under a name of its own", () => {
  const backend = createReferenceBackend();
  const cases = [...catalogue(), ...randomCases(200)];
  for (const { kernel, sizes } of cases) {
    const [listing] = backend.prepare(kernel, sizes).listings();
    expect(listing.lineInstructions).toHaveLength(listing.text.split("\n").length);
  }
  expect(new Set(cases.map(({ name }) => name)).size).toBe(cases.length);
});
