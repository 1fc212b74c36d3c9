import { describe, expect, test } from "vitest";
import * as torch from "../../index.ts";

const { ConcatDataset, DataLoader, IterableDataset, random_split, TensorDataset, WeightedRandomSampler } =
  torch.utils.data;
const pairs = (count: number) => new TensorDataset(torch.arange(count), torch.arange(count).mul(10));
const read = (batches: Iterable<torch.Tensor[]>, part = 0) =>
  Promise.all([...batches].map((batch) => batch[part].tolist()));

test("batches come in order, with or without the last", async () => {
  const loader = new DataLoader(pairs(5), 2);
  expect([loader.length, await read(loader, 1)]).toEqual([3, [[0, 10], [20, 30], [40]]]);
  const whole = new DataLoader(pairs(5), { batch_size: 2, drop_last: true });
  expect([whole.length, await read(whole)]).toEqual([
    2,
    [
      [0, 1],
      [2, 3],
    ],
  ]);
});

test("shuffling covers each sample, differs by epoch, and follows the seed", async () => {
  const loader = new DataLoader(pairs(20), { batch_size: 20, shuffle: true });
  torch.manual_seed(1);
  const [[first], [second]] = [await read(loader), await read(loader)];
  expect(first.toSorted((a, b) => a - b)).toEqual([...Array(20).keys()]);
  expect(second).not.toEqual(first);
  torch.manual_seed(1);
  expect(await read(loader, 1)).toEqual([first.map((index) => 10 * index)]);
});

test("a subclass's samples are not bypassed", async () => {
  class Shifted extends TensorDataset {
    override get(index: number) {
      return super.get(index).map((part) => part.add(1));
    }
  }
  expect(await read(new DataLoader(new Shifted(torch.arange(2)), 2))).toEqual([[1, 2]]);
});

test("objects, numbers and strings are collated", async () => {
  const samples = [1, 2].map((label) => ({
    label,
    weight: label / 2,
    name: `n${label}`,
    pixels: Float32Array.of(label, 0),
  }));
  const [{ label, weight, name, pixels }] = new DataLoader(samples, 2);
  expect([label.dtype, weight.dtype, name, await pixels.tolist()]).toEqual([
    "int64",
    "float32",
    ["n1", "n2"],
    [
      [1, 0],
      [2, 0],
    ],
  ]);
});

describe("labels that are not all whole", () => {
  const labels = [1, 0, 0.5, 1];
  const dtypes = (batches: Iterable<torch.Tensor>) => [...batches].map(({ dtype }) => dtype);
  const lazily = (values: number[]) => ({ length: values.length, get: (index: number) => values[index] }) as never;

  test("have one dtype in every batch", async () => {
    for (const data of [labels, new ConcatDataset([[1, 0], new torch.utils.data.Subset(labels, [2, 3])])]) {
      const batches = [...new DataLoader(data, 2)];
      expect(dtypes(batches)).toEqual(["float32", "float32"]);
      expect(await torch.cat(batches).tolist()).toEqual(labels);
    }
    const nested = [
      ...new DataLoader(
        labels.map((soft, hard) => ({ y: [soft, hard] })),
        2,
      ),
    ];
    expect(nested.flatMap(({ y }) => dtypes(y))).toEqual(["float32", "int64", "float32", "int64"]);
  });

  test("have one dtype where a dataset of one's own holds them, with no call of get ahead", () => {
    let calls = 0;
    class Soft extends torch.utils.data.Dataset {
      length = 4;
      targets = Float32Array.from(labels);
      rows = [3, 4, 5, 6].map((hard, index) => ({ hard, soft: labels[index] }));
      get(index: number) {
        calls++;
        return [this.targets[index], { ...this.rows[index] }];
      }
    }
    for (const data of [new Soft(), new torch.utils.data.Subset(new Soft(), [3, 1, 2, 0])]) {
      const batches = [...new DataLoader(data, 2)].map(([target, { hard, soft }]) => dtypes([target, hard, soft]));
      expect(batches).toEqual([0, 1].map(() => ["float32", "int64", "float32"]));
    }
    expect(calls).toBe(8);
  });

  test("keep their values, and are floats from the first fraction on, where they cannot be seen ahead", async () => {
    expect(dtypes(new DataLoader<number>(lazily(labels.toReversed()), 2))).toEqual(["float32", "float32"]);
    const loader = new DataLoader<number>(lazily(labels), 2);
    expect(await torch.cat([...loader]).tolist()).toEqual(labels);
    expect(dtypes(loader)).toEqual(["float32", "float32"]);
  });
});

test("a dataset may give promises, for `for await`", async () => {
  const dataset = { length: 3, get: async (index: number) => [await torch.full([1], index).cpu(), index] };
  const loader = new DataLoader(dataset as never, 2);
  const seen = [];
  for await (const [x, y] of loader) seen.push([await x.tolist(), await y.tolist()]);
  expect(JSON.stringify(seen)).toBe("[[[[0],[1]],[0,1]],[[[2]],[2]]]");
  expect(() => [...loader]).toThrow("for await");
  for await (const [x] of new DataLoader(pairs(2), 2)) expect(await x.tolist()).toEqual([0, 1]);
});

test("a stream is batched in its own order", () => {
  class Counting extends IterableDataset<number> {
    *[Symbol.iterator]() {
      yield* [1, 2, 3];
    }
  }
  const loader = new DataLoader(new Counting(), { batch_size: 2, collate_fn: (samples: number[]) => samples.join() });
  expect([...loader]).toEqual(["1,2", "3"]);
  expect(() => loader.length).toThrow(/Counting has no length/);
  expect(() => new DataLoader(new Counting(), { shuffle: true })).toThrow(/order of its own/);
});

test("a split gives each sample to one part", async () => {
  const parts = random_split(pairs(11), [0.5, 0.3, 0.2]);
  expect(parts.map((part) => part.length)).toEqual([6, 3, 2]);
  const [all] = await read(new DataLoader(new ConcatDataset(parts), 11));
  expect(all).toEqual((await Promise.all(parts.map((part) => read(new DataLoader(part, 4))))).flat(2));
  expect(new Set(all).size).toBe(11);
  expect(() => random_split(pairs(11), [5, 5])).toThrow(/do not add up/);
});

test("a weight of zero is never drawn", () => {
  expect(new Set(new WeightedRandomSampler([1, 0, 1], 50))).toEqual(new Set([0, 2]));
});

test("arrays and tensors stand for datasets", async () => {
  const lists = (data) =>
    Promise.all([...new DataLoader(data, 2, { persistent_workers: true })].map((x) => x.tolist()));
  expect(await lists(torch.arange(3))).toEqual([[0, 1], [2]]);
  expect(await lists(new ConcatDataset([[1], [2, 3]]))).toEqual([[1, 2], [3]]);
  expect(await lists(new torch.utils.data.Subset([5, 6, 7], torch.tensor([2n, 0n])))).toEqual([[7, 5]]);
  expect(
    random_split([5, 6, 7], [2, 1])
      .flatMap((part) => [...part])
      .sort(),
  ).toEqual([5, 6, 7]);
});
