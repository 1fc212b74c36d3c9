import { expect, it } from "vitest";
import { isSteady, nextPlan, timeOf } from "./laps.ts";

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
});

it("goes on while the loop still gains speed", () => {
  expect(isSteady([...laps(15, () => 60), ...laps(2, () => 50)], 60)).toBe(false);
});

it("grows its laps, lets long ones flow at one length, and drains after a cold one", () => {
  const after = (flows, steps, milliseconds, isCold) => nextPlan({ steps, flows }, { steps, milliseconds, isCold }, 60);
  expect(after(false, 1, 9)).toEqual({ steps: 2, flows: false });
  expect(after(false, 1, 900)).toEqual({ steps: 1, flows: false });
  expect(after(false, 7, 66)).toEqual({ steps: 7, flows: true });
  expect(after(true, 7, 40)).toEqual({ steps: 7, flows: true });
  expect(after(true, 7, 20)).toEqual({ steps: 14, flows: false });
  expect(after(true, 8, 160, true)).toEqual({ steps: 3, flows: false });
});
