import { describe, expect, it } from "vitest";
import { decodeElements, encodeElements } from "../../engine/core/host-array.ts";
import { applyUnary, binaryFunction } from "../../engine/backend/runtime/interpreter/scalar.ts";
import { loopCase, runCase } from "../testing/index.ts";
import { createWasmBackend } from "./index.ts";

const backend = createWasmBackend();

/** Every exponent, both signs, denormals, infinities and NaNs. */
const COUNT = 2 ** 17;
const everyKind = new Float32Array(
  Uint32Array.from({ length: COUNT }, (_, i) => i * 2 ** 15 + (i % 256 && (i * 7919) % 2 ** 15)).buffer,
);

const unitInLastPlace = (x: number) => 2 ** (Math.max(Math.floor(Math.log2(Math.abs(x))), -126) - 23);

describe("float32 functions are within a few units in the last place", () => {
  it.each([
    ["exp", 1.5],
    ["expm1", 2.5],
    ["log", 1],
    ["log1p", 2],
    ["tanh", 3],
    ["erf", 2],
    ["sin", 2],
    ["cos", 2],
  ] as const)("%s", async (fn, allowed) => {
    const testCase = loopCase(fn, { parallel: [COUNT] }, (loop) =>
      loop.output("float32", loop.unary(fn, loop.input("float32"))),
    );
    const [, actual] = await runCase(backend, testCase, [everyKind, new Float32Array(COUNT)]);
    let worst = { error: 0, x: 0 };
    everyKind.forEach((x, i) => {
      const exact = Number(applyUnary(fn, "f64", x));
      const special = exact === 0 || !Number.isFinite(Math.fround(exact));
      const error = special
        ? Object.is(actual[i], Math.fround(exact))
          ? 0
          : Infinity
        : Math.abs(Number(actual[i]) - exact) / unitInLastPlace(exact);
      if (!(error <= worst.error)) worst = { error: Number.isNaN(error) ? Infinity : error, x };
    });
    expect(worst.error, `at ${worst.x}`).toBeLessThanOrEqual(allowed);
  });
});

it.each([2, 3, -1, 0.5, -2.7, 41, 0, -0, 2 ** 24 + 2, 1e-3, Infinity, -Infinity, NaN])(
  "float32 x to the %s is rounded well",
  async (power) => {
    const testCase = loopCase("pow", { parallel: [COUNT] }, (loop) =>
      loop.output("float32", loop.binary("pow", loop.input("float32"), loop.scalar("f32", power))),
    );
    const [, actual] = await runCase(backend, testCase, [everyKind, new Float32Array(COUNT)]);
    const pow = binaryFunction("pow", "f64");
    const isWrong = (x: number, i: number) => {
      const exact = Number(pow(x, Math.fround(power)));
      if (Object.is(actual[i], Math.fround(exact))) return false;
      return actual[i] === exact || !(Math.abs(Number(actual[i]) - exact) <= 0.501 * unitInLastPlace(exact));
    };
    expect([...everyKind.filter(isWrong).slice(0, 5)]).toEqual([]);
  },
);

it("float64 erf has the accuracy of the C library's", async () => {
  const table = [
    [1e-300, 1.1283791670955126e-300],
    [0.03, 0.03384122234173543],
    [-0.5, -0.5204998778130465],
    [1.1, 0.8802050695740817],
    [1.499, 0.9659860376518566],
    [1.501, 0.9662238985078079],
    [-2.2, -0.9981371537020182],
    [3.7, 0.9999998328489421],
    [5.5, 0.9999999999999927],
    [30, 1.0],
  ];
  const testCase = loopCase("erf", { parallel: [table.length] }, (loop) =>
    loop.output("float64", loop.unary("erf", loop.input("float64", [1], { fill: table.map(([x]) => x) }))),
  );
  const [, actual] = await runCase(backend, testCase);
  table.forEach(([, expected], i) => expect(Math.abs(Number(actual[i]) / expected - 1)).toBeLessThan(1e-15));
});

it.each(["float16", "bfloat16"] as const)("%s is rounded and widened as on the host", async (dtype) => {
  const convert = (from, to) => loopCase("copy", { parallel: [COUNT] }, (loop) => loop.output(to, loop.input(from)));
  const expected = encodeElements(everyKind, dtype);
  const [, narrowed] = await runCase(backend, convert("float32", dtype), [everyKind, new Uint16Array(COUNT)]);
  expect(narrowed.findIndex((bits, i) => bits !== expected[i])).toBe(-1);
  const everyHalf = Uint16Array.from({ length: COUNT }, (_, i) => i);
  const [, widened] = await runCase(backend, convert(dtype, "float32"), [everyHalf, new Float32Array(COUNT)]);
  expect(decodeElements(everyHalf, dtype).findIndex((x, i) => !Object.is(x, widened[i]))).toBe(-1);
});
