import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import * as torch from "../tensor/generated/torch.ts";
import { tensor as fromData, Tensor } from "../tensor/index.ts";
import { ConcatDataset, lengthOf, Subset } from "./datasets.ts";

/** A batch of samples of type `T`. */
export type Collated<T> = T extends Tensor | number | bigint | boolean | ArrayBufferView
  ? Tensor
  : T extends string
    ? string[]
    : { [K in keyof T]: Collated<T[K]> };

type Path = readonly (string | number)[];
type Indices = readonly number[];

/** The dtype for the numbers of a batch that lie at `path` in each sample. */
type Chooser = (numbers: readonly unknown[], path: Path) => "int64" | "float32";

const byValue: Chooser = (numbers) => (numbers.every(Number.isInteger) ? "int64" : "float32");

/** The samples that can be seen without a call of `get`, which may be slow or random. */
function storedIn(dataset: unknown): readonly unknown[] {
  if (dataset instanceof Subset) return storedIn(dataset.dataset);
  if (dataset instanceof ConcatDataset) return dataset.datasets.flatMap(storedIn);
  return Array.isArray(dataset) ? dataset : [];
}

const valueAt = (sample: unknown, path: Path): unknown =>
  path.reduce((holder, key) => (holder instanceof Tensor ? undefined : Reflect.get(Object(holder), key)), sample);
const isFraction = (value: unknown): boolean => typeof value === "number" && !Number.isInteger(value);

/** Whether the lists among a dataset's fields that hold these numbers at these indices all have a fraction elsewhere. */
function holdsFractions(dataset: unknown, indices: Indices, numbers: readonly unknown[], path: Path): boolean {
  if (dataset instanceof Subset) {
    const inner = indices.map((index) => dataset.indices[index]);
    return holdsFractions(dataset.dataset, inner, numbers, path);
  }
  if (Array.isArray(dataset) || dataset instanceof Tensor) return false;
  const lists = Object.values(Object(dataset)).filter(
    (field) => Array.isArray(field) || ArrayBuffer.isView(field),
  ) as unknown[][];
  const read = (item: unknown): unknown =>
    typeof item === "number" ? item : (valueAt(item, path) ?? valueAt(item, path.slice(-1)));
  const sources = lists.filter((list) => indices.every((index, at) => read(list[index]) === numbers[at]));
  return sources.length > 0 && sources.every((list) => list.some((item) => isFraction(read(item))));
}

/**
 * Gives each field of a dataset one dtype, since JavaScript cannot tell a label of 1.0 from one of 1. Where a fraction
 * could not be seen ahead, the field is float32 from then on.
 */
export function steadyCollator(dataset: unknown): (samples: readonly unknown[], indices?: Indices) => unknown {
  const areFloats = new Map<string, boolean>();
  return (samples, indices) =>
    collate(samples, (numbers, path) => {
      const field = JSON.stringify(path);
      const looksAhead = (): boolean =>
        storedIn(dataset).some((sample) => isFraction(valueAt(sample, path))) ||
        (indices !== undefined && holdsFractions(dataset, indices, numbers, path));
      if (numbers.some(isFraction)) areFloats.set(field, true);
      return memoize(areFloats, field, looksAhead) ? "float32" : "int64";
    });
}

/**
 * Stacks tensors, and does the same inside lists and objects. Numbers become int64 if all are whole, as class labels
 * are, and float32 otherwise.
 */
export function default_collate<T>(batch: readonly T[]): Collated<T> {
  return collate(batch, byValue) as Collated<T>;
}

function collate(batch: readonly unknown[], choose: Chooser, path: Path = []): unknown {
  const [first] = batch;
  const column = (key: string | number): unknown => {
    const values = batch.map((sample) => Reflect.get(Object(sample), key));
    return collate(values, choose, [...path, key]);
  };
  if (first instanceof Tensor) return torch.stack(batch as Tensor[]);
  if (ArrayBuffer.isView(first)) return torch.stack(batch.map((array) => fromData(array as Float32Array)));
  if (typeof first === "string") return batch;
  if (typeof first === "boolean" || typeof first === "bigint") return fromData(batch as boolean[]);
  if (typeof first === "number") return fromData(batch as number[], { dtype: choose(batch, path) });
  if (isPlainObject(first)) return Object.fromEntries(Object.keys(first).map((key) => [key, column(key)]));
  check(Array.isArray(first), () => `default_collate cannot batch ${String(first)}: pass a collate_fn`);
  check(
    batch.every((sample) => lengthOf(Object(sample)) === first.length),
    "default_collate: the samples differ in length",
  );
  return first.map((_, index) => column(index));
}
