import { expect, it } from "vitest";
import { isSteady, nextLength, timeOf } from "./laps.ts";

const laps = (count, milliseconds, isCold = false) =>
  Array.from({ length: count }, (_, index) => ({ steps: 10, milliseconds: milliseconds(index), isCold }));

it("stops soon on a steady loop, later on a noisy one, and not while kernels are built", () => {
  expect(
    isSteady(
      laps(12, () => 60),
      60,
    ),
  ).toBe(true);
  expect(
    isSteady(
      laps(12, (index) => 60 + 40 * (index % 2)),
      60,
    ),
  ).toBe(false);
  expect(
    isSteady(
      laps(40, (index) => 60 + 40 * (index % 2)),
      60,
    ),
  ).toBe(true);
  expect(isSteady([...laps(12, () => 60), ...laps(1, () => 60, true)], 60)).toBe(false);
});

it("leaves out cold and short laps, unless there are no others", () => {
  const short = { steps: 1, milliseconds: 9, isCold: false };
  expect(timeOf([...laps(9, () => 500, true), short, short, short, short, ...laps(3, () => 60)], 60).median).toBe(6);
  expect(timeOf([...laps(2, () => 500, true), short], 60).median).toBe(50);
  expect([nextLength(short, 60), nextLength({ steps: 8, milliseconds: 160 }, 60)]).toEqual([2, 3]);
});
