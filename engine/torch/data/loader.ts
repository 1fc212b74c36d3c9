import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import type { Generator } from "../../host/index.ts";
import { ConcatDataset, type Dataset, type Indexed, IterableDataset, lengthOf, sampleOf, Subset } from "./datasets.ts";
import { BatchSampler, RandomSampler, SequentialSampler } from "./samplers.ts";
import * as torch from "../tensor/generated/torch.ts";
import { tensor as fromData, Tensor } from "../tensor/index.ts";

/** A batch of samples of type `T`. */
export type Collated<T> = T extends Tensor | number | bigint | boolean | ArrayBufferView
  ? Tensor
  : T extends string
    ? string[]
    : { [K in keyof T]: Collated<T[K]> };

/** The dtype for the numbers of a batch that lie at `path` in each sample. */
type Chooser = (numbers: readonly unknown[], path: readonly (string | number)[]) => "int64" | "float32";

const byValue: Chooser = (numbers) => (numbers.every(Number.isInteger) ? "int64" : "float32");

/** The samples that can be seen without a call of `get`, which may be slow or random. */
function storedIn(dataset: unknown): readonly unknown[] {
  if (dataset instanceof Subset) return storedIn(dataset.dataset);
  if (dataset instanceof ConcatDataset) return dataset.datasets.flatMap(storedIn);
  return Array.isArray(dataset) ? dataset : [];
}

/** Gives each field one dtype for a whole pass, since JavaScript cannot tell a label of 1.0 from one of 1. */
function steadyFor(dataset: unknown): Chooser {
  const chosen = new Map<string, "int64" | "float32">();
  return (numbers, path) => {
    const own = byValue(numbers, path);
    const isFraction = (sample: unknown): boolean => {
      const value = path.reduce((holder, key) => Reflect.get(Object(holder), key), sample);
      return typeof value === "number" && !Number.isInteger(value);
    };
    const field = `sample${path.map((key) => `[${JSON.stringify(key)}]`).join("")}`;
    const dtype = memoize(chosen, field, () => (storedIn(dataset).some(isFraction) ? "float32" : own));
    check(
      dtype === "float32" || own === "int64",
      () =>
        `DataLoader: ${field} was whole in earlier batches, which were int64, but is now ${numbers.find((x) => !Number.isInteger(x))}: have the dataset give it as torch.tensor(value), or pass a collate_fn`,
    );
    return dtype;
  };
}

/**
 * Stacks tensors, and does the same inside lists and objects. Numbers become int64 if all are whole, as class labels
 * are, and float32 otherwise.
 */
export function default_collate<T>(batch: readonly T[]): Collated<T> {
  return collate(batch, byValue) as Collated<T>;
}

function collate(batch: readonly unknown[], choose: Chooser, path: readonly (string | number)[] = []): unknown {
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

/** Accepted by name, with no effect. */
const WORKER_SETTINGS: Record<"persistent_workers" | "prefetch_factor" | "worker_init_fn" | "timeout", unknown> = {
  persistent_workers: null,
  prefetch_factor: null,
  worker_init_fn: null,
  timeout: null,
};

const loading = defineSignature(
  <T, B>(
    batch_size: number | null = 1,
    shuffle = false,
    sampler: Iterable<number> | null = null,
    batch_sampler: Iterable<readonly number[]> | null = null,
    num_workers = 0,
    collate_fn: ((samples: T[]) => B) | null = null,
    pin_memory = false,
    drop_last = false,
    generator: Generator | null = null,
  ) => ({ batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory, drop_last, generator }),
);

/** Batches of a dataset, for `for…of`. It loads in the caller's thread, whatever `num_workers` says. */
export class DataLoader<T, B = Collated<T>> implements Iterable<B> {
  readonly batch_size: number | null;
  readonly drop_last: boolean;
  /** Gives indices, or the samples themselves for an IterableDataset. */
  readonly sampler: Iterable<unknown>;
  /** Null where `batch_size` is, and then samples come one by one, as they are. */
  readonly batch_sampler: Iterable<readonly unknown[]> | null;
  readonly collate_fn: ((samples: T[]) => B) | null;

  constructor(
    readonly dataset: Indexed<T> | IterableDataset<T>,
    ...args: Call<typeof loading<T, B>, typeof WORKER_SETTINGS>
  ) {
    const { batch_size, shuffle, sampler, batch_sampler, collate_fn, drop_last, generator } = bindCall(
      "DataLoader",
      loading<T, B>,
      args,
      WORKER_SETTINGS,
    );
    check(!(shuffle && sampler), "DataLoader: give shuffle or a sampler, not both");
    check(
      !batch_sampler || (batch_size === 1 && !shuffle && !sampler && !drop_last),
      "DataLoader: a batch_sampler takes the place of batch_size, shuffle, sampler and drop_last",
    );
    if (isStream(dataset)) {
      check(!shuffle && !sampler && !batch_sampler, "DataLoader: an IterableDataset has an order of its own");
      this.sampler = dataset;
    } else {
      const source = dataset as Indexed<T>;
      check(
        Array.isArray(source) || typeof (source as Dataset)?.get === "function",
        "DataLoader needs a Dataset, an array or a tensor",
      );
      lengthOf(source);
      this.sampler = sampler ?? (shuffle ? new RandomSampler(source, { generator }) : new SequentialSampler(source));
    }
    this.batch_sampler =
      batch_sampler ?? (batch_size === null ? null : new BatchSampler(this.sampler, batch_size, drop_last));
    this.batch_size = batch_sampler ? null : batch_size;
    this.drop_last = drop_last;
    this.collate_fn = collate_fn;
  }

  /** The number of batches. */
  get length(): number {
    return lengthOf(this.batch_sampler ?? this.sampler);
  }

  /** Python's `enumerate`. */
  *entries(): Iterable<[index: number, batch: B]> {
    let index = 0;
    for (const batch of this) yield [index++, batch];
  }

  private sample(key: unknown): T {
    return isStream(this.dataset) ? (key as T) : sampleOf(this.dataset as Indexed<T>, key as number);
  }

  *[Symbol.iterator](): Iterator<B> {
    if (!this.batch_sampler) {
      for (const key of this.sampler) yield (this.collate_fn?.(this.sample(key) as T[]) ?? this.sample(key)) as B;
      return;
    }
    const choose = steadyFor(this.dataset);
    for (const keys of this.batch_sampler) {
      const samples = (): T[] => keys.map((key) => this.sample(key));
      if (this.collate_fn && !Object.is(this.collate_fn, default_collate)) yield this.collate_fn(samples());
      else yield ((this.dataset as Partial<Dataset>).getBatch?.(keys as number[]) ?? collate(samples(), choose)) as B;
    }
  }
}

const isStream = (dataset: unknown): boolean => dataset instanceof IterableDataset;
