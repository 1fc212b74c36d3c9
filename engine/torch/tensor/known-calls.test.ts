import { expect, it } from "vitest";
import * as torch from "../../index.ts";

/** Each call is made twice over, so that the second is recalled. */
async function twice(...calls) {
  const results = [];
  for (const call of [...calls, ...calls]) results.push(await call().tolist());
  expect(results.slice(calls.length)).toEqual(results.slice(0, calls.length));
  return results.slice(0, calls.length);
}

it("takes new numbers, and tells them from those that are part of an operator", async () => {
  const x = torch.tensor([2, 4]);
  const powers = await twice(...[3, 2, 5, 0.5, -1, 0].map((power) => () => x.pow(power).mul(4).round()));
  expect(powers).toEqual([
    [32, 256],
    [16, 64],
    [128, 4096],
    [6, 8],
    [2, 1],
    [4, 4],
  ]);
  const whole = torch.tensor([3], { dtype: torch.int64 });
  expect(
    await twice(
      () => whole.add(3),
      () => whole.add(0.5),
      () => whole.add(7),
    ),
  ).toEqual([[6], [3.5], [10]]);
  const square = torch.tensor([
    [1, 2],
    [3, 5],
  ]);
  expect(
    await twice(
      () => square.sum(0),
      () => square.sum(1),
    ),
  ).toEqual([
    [4, 7],
    [3, 8],
  ]);
});

it("keeps arguments apart that are not given in the order of the parameters", async () => {
  const [x, low, high] = [
    [0, 5, 9],
    [1, 1, 1],
    [7, 7, 7],
  ].map((values) => torch.tensor(values));
  expect(
    await twice(
      () => x.clamp({ max: 4, min: 4 }),
      () => x.clamp({ max: 6, min: 2 }),
      () => x.clamp({ max: low, min: low }),
      () => x.clamp({ max: high, min: low }),
    ),
  ).toEqual([
    [4, 4, 4],
    [2, 5, 6],
    [1, 1, 1],
    [1, 5, 7],
  ]);
  const [yes, no] = [true, false].map((value) => torch.tensor([value]));
  expect(
    await twice(
      () => yes.where(yes, no),
      () => no.where(yes, yes),
      () => yes.where(no, no),
    ),
  ).toEqual([[true], [false], [false]]);
});

it("follows autocast", () => {
  const x = torch.ones(2, 2);
  const dtypeOf = () => x.matmul(x).dtype;
  const dtypes = [0, 1, 2].flatMap(() => [dtypeOf(), torch.autocast("cpu", { dtype: torch.bfloat16 }, dtypeOf)]);
  expect(dtypes).toEqual(Array(3).fill(["float32", "bfloat16"]).flat());
});
