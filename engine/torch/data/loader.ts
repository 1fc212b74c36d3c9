import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import type { Generator } from "../../host/index.ts";
import { type Dataset, type Indexed, IterableDataset, lengthOf, sampleOf } from "./datasets.ts";
import { BatchSampler, RandomSampler, SequentialSampler } from "./samplers.ts";
import * as torch from "../tensor/generated/torch.ts";
import { tensor as fromData, Tensor } from "../tensor/index.ts";

/** A batch of samples of type `T`. */
export type Collated<T> = T extends Tensor | number | bigint | boolean | ArrayBufferView
  ? Tensor
  : T extends string
    ? string[]
    : { [K in keyof T]: Collated<T[K]> };

/**
 * Stacks tensors, and does the same inside lists and objects. Numbers become int64 if all are whole, as class labels
 * are, and float32 otherwise.
 */
export function default_collate<T>(batch: readonly T[]): Collated<T>;
export function default_collate(batch: readonly unknown[]): unknown {
  const [first] = batch;
  const column = (key: string | number): unknown =>
    default_collate(batch.map((sample) => Reflect.get(Object(sample), key)));
  if (first instanceof Tensor) return torch.stack(batch as Tensor[]);
  if (ArrayBuffer.isView(first)) return torch.stack(batch.map((array) => fromData(array as Float32Array)));
  if (typeof first === "string") return batch;
  if (typeof first === "boolean" || typeof first === "bigint") return fromData(batch as boolean[]);
  if (typeof first === "number")
    return fromData(batch as number[], { dtype: batch.every(Number.isInteger) ? "int64" : "float32" });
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
    for (const keys of this.batch_sampler) {
      const samples = (): T[] => keys.map((key) => this.sample(key));
      if (this.collate_fn) yield this.collate_fn(samples());
      else yield ((this.dataset as Partial<Dataset>).getBatch?.(keys as number[]) ?? default_collate(samples())) as B;
    }
  }
}

const isStream = (dataset: unknown): boolean => dataset instanceof IterableDataset;
