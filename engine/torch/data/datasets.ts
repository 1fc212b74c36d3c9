import { check, IndexError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { bindCall } from "../../core/signature.ts";
import type { Generator } from "../../host/index.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import * as torch from "../tensor/generated/torch.ts";
import { tensor as fromData, Tensor } from "../tensor/index.ts";

/** Samples by index: `length` and `get` stand for Python's `__len__` and `__getitem__`. */
export abstract class Dataset<T = unknown> implements Iterable<T> {
  abstract readonly length: number;
  abstract get(index: number): T;

  /** The samples at `indices`, already collated, for a dataset that can do better than one at a time. */
  getBatch?(indices: readonly number[]): unknown;

  *[Symbol.iterator](): Iterator<T> {
    for (let index = 0; index < this.length; index++) yield this.get(index);
  }
}

/** Samples that come only in order: a subclass defines `[Symbol.iterator]`. */
export abstract class IterableDataset<T = unknown> implements Iterable<T> {
  abstract [Symbol.iterator](): Iterator<T>;
}

function wrapIndex(index: number, length: number): number {
  if (!Number.isInteger(index) || index < -length || index >= length) {
    throw new IndexError(`index ${index} is out of range for a dataset of ${length} samples`);
  }
  return index < 0 ? index + length : index;
}

/** What can stand for a dataset: an array of samples, or a tensor of rows, too. */
export type Indexed<T> = Dataset<T> | readonly T[] | (Tensor & Iterable<T>);

export function lengthOf(source: object): number {
  if (source instanceof Tensor) return source.size(0);
  check("length" in source && typeof source.length === "number", () => `${source.constructor.name} has no length`);
  return source.length;
}

export const sampleOf = <T>(source: Indexed<T>, index: number): T =>
  Array.isArray(source) ? source[wrapIndex(index, source.length)] : (source as Dataset<T>).get(index);

/** Sample `i` is the list of each tensor's row `i`. */
export class TensorDataset extends Dataset<Tensor[]> {
  readonly tensors: Tensor[];
  readonly length: number;

  constructor(...tensors: Tensor[]) {
    super();
    check(tensors.length > 0 && tensors.every((x) => x instanceof Tensor), "TensorDataset takes one or more tensors");
    check(
      tensors.every((tensor) => tensor.ndim > 0 && tensor.shape[0] === tensors[0].shape[0]),
      () =>
        `TensorDataset: the shapes ${tensors.map((tensor) => `[${tensor.shape}]`).join(", ")} differ in their first size`,
    );
    this.tensors = tensors;
    this.length = tensors[0].shape[0];
  }

  get(index: number): Tensor[] {
    return this.tensors.map((tensor) => tensor.select(0, wrapIndex(index, this.length)));
  }

  override getBatch(indices: readonly number[]): Tensor[] | undefined {
    // A subclass that changes the samples must see each one.
    if (this.get !== TensorDataset.prototype.get) return undefined;
    const rows = Int32Array.from(indices, (index) => wrapIndex(index, this.length));
    return this.tensors.map((tensor) => tensor.index_select(0, fromData(rows, { device: tensor.device })));
  }
}

/** The samples of a dataset at some of its indices. */
export class Subset<T> extends Dataset<T> {
  readonly indices: readonly number[];
  readonly length: number;

  constructor(
    readonly dataset: Indexed<T>,
    indices: readonly number[] | Tensor,
  ) {
    super();
    this.indices = indices instanceof Tensor ? hostNumbers(indices, "a Subset's indices") : indices;
    this.length = this.indices.length;
  }

  get(index: number): T {
    return sampleOf(this.dataset, this.indices[wrapIndex(index, this.length)]);
  }

  override getBatch(indices: readonly number[]): unknown {
    if (this.get !== Subset.prototype.get) return undefined;
    return (this.dataset as Partial<Dataset>).getBatch?.(
      indices.map((index) => this.indices[wrapIndex(index, this.length)]),
    );
  }
}

/** Several datasets, one after another. */
export class ConcatDataset<T> extends Dataset<T> {
  readonly datasets: Indexed<T>[];
  readonly cumulative_sizes: number[];
  readonly length: number;

  constructor(datasets: Iterable<Indexed<T>>) {
    super();
    let total = 0;
    this.datasets = [...datasets];
    this.cumulative_sizes = this.datasets.map((dataset) => (total += lengthOf(dataset)));
    this.length = total;
  }

  get(index: number): T {
    const place = wrapIndex(index, this.length);
    const part = this.cumulative_sizes.findIndex((end) => place < end);
    return sampleOf(this.datasets[part], place - (this.cumulative_sizes[part - 1] ?? 0));
  }
}

/** Drawn on the CPU, from the generator that `torch.manual_seed` seeds. */
export const shuffled = (count: number, generator: Generator | null): number[] =>
  hostNumbers(torch.randperm(count, { device: "cpu", generator }));

/** Splits a dataset at random, into parts of the given lengths, or by fractions that sum to 1. */
export function random_split<T>(
  dataset: Indexed<T>,
  lengths: readonly number[],
  options: Generator | { generator?: Generator | null } | null = null,
): Subset<T>[] {
  const { generator } = bindCall("random_split", (generator: Generator | null = null) => ({ generator }), [options]);
  const sum = (numbers: readonly number[]): number => numbers.reduce((total, number) => total + number, 0);
  const size = lengthOf(dataset);
  const areFractions = Math.abs(sum(lengths) - 1) < 1e-9;
  const counts = lengths.map((length) => (areFractions ? Math.floor(length * size) : length));
  if (areFractions) for (const extra of range(size - sum(counts))) counts[extra % counts.length]++;
  check(
    sum(counts) === size && counts.every((count) => Number.isInteger(count) && count >= 0),
    () => `random_split: the lengths [${lengths}] do not add up to 1, or to the dataset's ${size}`,
  );
  const order = shuffled(size, generator);
  return counts.map((count) => new Subset(dataset, order.splice(0, count)));
}
