import { expect, it } from "vitest";
import { compareOutputs, perturb, type Values } from "./compare.ts";

const floats = (values: Values, before?: Values) => ({ dtype: "float32", values, before }) as const;
const agrees = (expected: Values, actual: Values, before?: Values) =>
  compareOutputs([floats(expected, before)], [floats(actual)], 1e-3).agrees;

it("lets neither a NaN, a mask nor a large neighbour hide a difference", () => {
  expect(compareOutputs([floats([NaN, 1])], [floats([NaN, 1])], 0)).toEqual({ agrees: true, error: 0 });
  expect(compareOutputs([floats([1])], [floats([NaN])], 1)).toEqual({ agrees: false, error: null });
  expect(compareOutputs([floats([1e9]), floats([1])], [floats([1e9]), floats([2])], 1e-3).error).toBe(0.5);
  expect(agrees([1, 2], [1])).toBe(false);
  for (const mask of [-1e4, -1e9, -Infinity]) expect(agrees([0.5, mask, mask], [0, mask, mask])).toBe(false);
  expect(agrees([0, 0], [0, 1e-9])).toBe(false);
});

it("forgives rounding, also where terms cancel, and in large data", () => {
  expect(agrees([3, -2, 1e-8], [3.0001, -2, -4e-7])).toBe(true);
  expect(agrees([3e6, -4e3, 0.5], [3e6, -4e3, 0.75])).toBe(true);
});

it("takes integers exactly, whatever their size", () => {
  const integers = (value: bigint | number) => [{ dtype: "int64", values: [value] } as const];
  expect(compareOutputs(integers(50_000n), integers(50_001n), 1).agrees).toBe(false);
  expect(compareOutputs(integers(2n ** 62n), integers(2n ** 62n + 1n), 1).agrees).toBe(false);
  expect(compareOutputs(integers(7n), integers(7), 0).agrees).toBe(true);
});

it("compares the steps of an update in place", () => {
  expect(agrees([1.0001], [1.0002], [1])).toBe(false);
  expect(agrees([1.0001], [1.0001 + 2 ** -23], [1])).toBe(true);
});

it("perturbs within the inputs' signs, bounds and order", () => {
  const [positive, negative, zero] = perturb([1, -1, 0], "float32", 0);
  expect([positive > 0 && positive < 1, negative < 0 && negative > -1, zero]).toEqual([true, true, 0]);
  expect(Math.min(...perturb([0, 0], "float32", 0))).toBeGreaterThan(0);
  expect(perturb([0, 2, 2, 5], "int32", 0)).toEqual([0, 2, 2, 5]);
  const shuffled = perturb([5, 4, 3, 2, 1], "int32", 0);
  expect(shuffled).not.toEqual([5, 4, 3, 2, 1]);
  expect(shuffled.toSorted()).toEqual([1, 2, 3, 4, 5]);
});
