import fc from "fast-check";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import * as torch from "../../index.ts";
import { expectClose, SETUPS } from "../../testing/index.ts";
import { parseIndexString } from "./index-string.ts";

const long = { dtype: torch.int64 };

describe("index strings", () => {
  const bound = fc.option(fc.integer({ min: -12, max: 12 }));
  const space = fc.constantFrom("", " ");

  it("slice as an array does", async () => {
    const list = [0, 1, 2, 3, 4, 5, 6, 7];
    const x = torch.tensor(list);
    const steps = fc.option(fc.integer({ min: 1, max: 9 }));
    const property = fc.asyncProperty(bound, bound, steps, space, async (start, end, step, gap) => {
      const text = [start, end, step].map((part) => `${gap}${part ?? ""}`).join(":");
      const expected = list.slice(start ?? 0, end ?? list.length).filter((_, i) => i % (step ?? 1) === 0);
      expect(await x.get(text).tolist()).toEqual(expected);
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });

  it("are read as whole numbers or refused, whatever they hold", () => {
    const pieces = fc.constantFrom(..."::::0123-+ .,ex\n٣", "...", "None", "99999999999999999999", "Infinity");
    const property = fc.property(fc.string({ unit: pieces, maxLength: 7 }), (text) => {
      let parsed;
      try {
        parsed = parseIndexString(text);
      } catch (error) {
        return error instanceof torch.ArgumentError;
      }
      const numbers = typeof parsed === "object" ? Object.values(parsed) : parsed === "..." ? [] : [parsed];
      return !/[,x]|\de/.test(text) && numbers.every((number) => number === null || Number.isInteger(number));
    });
    fc.assert(property, { seed: 2, numRuns: 5000 });
  });
});

describe("get and set", () => {
  it("name what is wrong with an index", () => {
    const x = torch.zeros(2, 3);
    expect(() => x.get("0, 1")).toThrow(/one argument for each dimension/);
    expect(() => x.get("::-1")).toThrow(/use flip/);
    expect(() => x.get(0.5)).toThrow(/whole number/);
    expect(() => x.get(torch.zeros(1))).toThrow(/torch\.int64/);
    expect(() => x.get("...", "...")).toThrow(/only one/);
    expect(() => x.get(0, 0, 0)).toThrow(/too many indices \(3\).*\[2, 3\]/);
    expect(() => x.get([0, -3])).toThrow(/index -3 is out of bounds/);
  });

  it("give a promise only for reading through a mask", async () => {
    const x = torch.arange(4);
    expect(x.get([1])).toBeInstanceOf(torch.Tensor);
    expect(x.set([x.gt(1)], 0)).toBeUndefined();
    const reading = x.get(x.eq(0));
    expect(reading).toBeInstanceOf(Promise);
    expect((await reading).shape).toEqual([3]);
  });

  it("leave no memory behind", async () => {
    const before = torch.stats("cpu").bytes_allocated;
    const x = torch.ones(40, 30);
    x.set(["1:", [2, 3]], 5);
    for (const result of [x.get(1, "2:"), x.get("::2", [1, 2]), await x.get("2:4", null, Array(30).fill(true)), x]) {
      result.dispose();
    }
    expect(torch.stats("cpu").bytes_allocated).toBe(before);
  });
});

describe.each(SETUPS)("hard cases on $device, $mode", ({ device, wrap }) => {
  beforeAll(() => torch.set_default_device(device));
  afterAll(() => torch.set_default_device("cpu"));

  it("keeps a copy that is taken before a write", async () => {
    const x = torch.arange(8).view(4, 2);
    wrap(() => x.set(["1:"], x.get(":3").clone()))();
    await expectClose(x, [0, 1, 0, 1, 2, 3, 4, 5]);
  });

  it.each([4, 2 ** 20])("reverses %i elements in place", async (count) => {
    const x = torch.arange(count).float();
    wrap(() => x.copy_(x.flip(0)))();
    expect((await x.array()).every((value, position) => value === count - 1 - position)).toBe(true);
  });

  it("can use a result after a read", async () => {
    const later = wrap(async (x: torch.Tensor) => {
      const picked = x.get([2, 0]);
      await x.sum().item();
      return picked.mul(2);
    });
    await expectClose(await later(torch.tensor([1, 2, 3])), [6, 2]);
  });

  it("permutes in place through an index", async () => {
    const x = torch.arange(5).float();
    wrap(() => x.set([[1, 2, 3, 4, 0]], x))();
    await expectClose(x, [4, 0, 1, 2, 3]);
  });

  it("writes through a view of a view", async () => {
    const x = torch.zeros(3, 3);
    wrap(() =>
      x
        .t()
        .get("1:")
        .set(
          [
            [0, 1],
            [2, 0],
          ],
          torch.tensor([7, 8]),
        ),
    )();
    await expectClose(x, [0, 0, 8, 0, 0, 0, 0, 7, 0]);
  });

  it("stores NaN and infinity", async () => {
    const filled = wrap((value: number) => {
      const x = torch.tensor([1, 2]);
      x.set([0], value);
      return x;
    });
    await expectClose(filled(NaN), [NaN, 2]);
    await expectClose(filled(-Infinity).softmax(0), [0, 1]);
  });

  it("joins more tensors than a kernel can bind", async () => {
    const parts = Array.from({ length: 40 }, (_, i) => torch.full([2], i + 1));
    await expectClose(wrap(() => torch.stack(parts).sum(0))(), [820, 820]);
  });

  it("names an index that is out of range", async () => {
    const [table, five] = [torch.ones(2, 3), torch.tensor([5], long)];
    for (const read of [
      () => torch.nn.functional.embedding(five, table),
      () => table.index_select(0, five),
      () => table.index_add(0, five, torch.ones(1, 3)),
      () => table.get(five),
    ]) {
      await expect(async () => wrap(read)().tolist()).rejects.toThrow(/index 5 is out of bounds/);
    }
  });
});

it("drops leading axes of size 1 only in an assignment, as PyTorch does", async () => {
  const [x, rows] = [torch.zeros(2, 3), torch.tensor([1n])];
  expect(() => x.get(0).copy_(torch.ones(1, 3))).toThrow(/cannot be broadcast/);
  expect(() => torch.zeros([]).copy_(torch.ones(1))).toThrow(/cannot be broadcast/);
  expect(() => x.index_put_([rows], torch.ones(1, 1, 3))).toThrow(/do not fit/);
  x.set([0], torch.ones(1, 1, 3));
  x.set([rows], torch.full([1, 1, 1, 3], 2));
  expect(await x.sum(1).tolist()).toEqual([3, 6]);
});
