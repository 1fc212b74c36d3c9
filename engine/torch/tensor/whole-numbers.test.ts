import { describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";

const BOTH_SPELLINGS = /\.float\(\).*bigint/s;

describe.each(SETUPS)("whole numbers, $device $mode", ({ device, wrap }) => {
  const bytes = () => torch.tensor([0, 100, 255], { dtype: torch.uint8, device });
  const range = (...args) => torch.arange(...args, { device });
  const valuesOf = async (fn, x) => wrap(fn)(x).tolist();
  const assigned = (value) => (x) => (x.set([0], value), x);

  it.each([
    ["a negative power", (x) => torch.pow(2, x.neg()), () => range(1, 4)],
    ["a byte that wraps below", (x) => x.sub(128).div(128), bytes],
    ["a byte that wraps above", (x) => x.mul(2), bytes],
    ["a fraction that is assigned", assigned(0.5), () => range(3)],
    ["a fraction that fills", (x) => x.add(1).fill_(0.5), () => range(3)],
    ["fractions that are copied", (x) => x.copy_(x.div(2)), () => range(3)],
  ])("throw where they decide %s", async (_, fn, make) => {
    await expect(valuesOf(fn, make())).rejects.toThrow(BOTH_SPELLINGS);
  });

  it("mean floats after float()", async () => {
    await expectClose(wrap((x) => torch.pow(2, x.float().neg()))(range(1, 4)), [0.5, 0.25, 0.125]);
    await expectClose(wrap((x) => x.float().sub(128).div(128))(bytes()), [-1, -0.21875, 0.9921875]);
  });

  it("mean ints as bigints", async () => {
    expect(await valuesOf((x) => x.sub(128n), bytes())).toEqual([128, 228, 127]);
    expect(await valuesOf((x) => torch.pow(2n, x.neg()), range(1, 4))).toEqual([0, 0, 0]);
    expect(await valuesOf(assigned(0.5), range(3n))).toEqual([0, 1, 2]);
  });

  it("are ints where both meanings agree", async () => {
    expect(await valuesOf((x) => x.floor_divide(2).add(1), bytes())).toEqual([1, 51, 128]);
    expect(await valuesOf((x) => torch.pow(2, x), range(1, 4))).toEqual([2, 4, 8]);
    expect(await valuesOf(assigned(7), range(3))).toEqual([7, 1, 2]);
  });
});

it("brackets and length throw with the right spelling", () => {
  for (const index of [0, -9, 128, 1e6, ":", "1:3", [0, 1]]) {
    expect(() => torch.ones(2)[index]).toThrow(/get\(/);
    expect(() => (torch.ones(2)[index] = 1)).toThrow(/set\(/);
  }
  expect(() => torch.ones(2).length).toThrow(/size\(0\)/);
});

it("split takes its list of sizes by name", () => {
  expect(
    torch
      .ones(4)
      .split({ split_size: [1, 3] })
      .map((part) => part.numel()),
  ).toEqual([1, 3]);
});
