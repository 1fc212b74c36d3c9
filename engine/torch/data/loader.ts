import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { isThenable } from "../../core/tasks.ts";
import type { Generator } from "../../host/index.ts";
import { handOut, saveModes } from "../tensor/blocks.ts";
import { type Collated, default_collate, steadyCollator } from "./collate.ts";
import { type Dataset, type Indexed, IterableDataset, lengthOf, sampleOf } from "./datasets.ts";
import { BatchSampler, RandomSampler, SequentialSampler } from "./samplers.ts";

/** Accepted by name, with no effect. */
const WORKER_SETTINGS = { persistent_workers: null, prefetch_factor: null, worker_init_fn: null, timeout: null };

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

/** Batches of a dataset, for `for…of`, or for `for await…of` if its samples are promises. It loads in the caller's thread, whatever `num_workers` says. */
export class DataLoader<T, B = Collated<Awaited<T>>> implements Iterable<B>, AsyncIterable<B> {
  readonly batch_size: number | null;
  readonly drop_last: boolean;
  /** Gives indices, or the samples themselves for an IterableDataset. */
  readonly sampler: Iterable<unknown>;
  /** Null where `batch_size` is, and then samples come one by one, as they are. */
  readonly batch_sampler: Iterable<readonly unknown[]> | null;
  readonly collate_fn: ((samples: Awaited<T>[]) => B) | null;
  private readonly collate: ReturnType<typeof steadyCollator>;

  constructor(
    readonly dataset: Indexed<T> | IterableDataset<T>,
    ...args: Call<typeof loading<Awaited<T>, B>, Record<keyof typeof WORKER_SETTINGS, unknown>>
  ) {
    const given = bindCall("DataLoader", loading<Awaited<T>, B>, args, WORKER_SETTINGS);
    const { batch_size, shuffle, sampler, batch_sampler, collate_fn, drop_last, generator } = given;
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
    this.collate = steadyCollator(dataset);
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

  /** Without a `batch_sampler`, each batch is one sample. */
  private *keyLists(): IterableIterator<readonly unknown[]> {
    if (this.batch_sampler) yield* this.batch_sampler;
    else for (const key of this.sampler) yield [key];
  }

  private get hasOwnCollation(): boolean {
    return this.collate_fn !== null && !Object.is(this.collate_fn, default_collate);
  }

  /** Undefined unless the dataset can make the whole batch at once. */
  private readyBatch(keys: readonly unknown[]): B | undefined {
    if (!this.batch_sampler || this.hasOwnCollation) return undefined;
    return (this.dataset as Partial<Dataset>).getBatch?.(keys as number[]) as B | undefined;
  }

  private batchOf(samples: Awaited<T>[], keys: readonly unknown[]): B {
    if (!this.batch_sampler) return (this.collate_fn?.(samples[0] as Awaited<T>[]) ?? samples[0]) as B;
    if (this.collate_fn && this.hasOwnCollation) return this.collate_fn(samples);
    return this.collate(samples, isStream(this.dataset) ? undefined : (keys as number[])) as B;
  }

  private load(keys: readonly unknown[]): B {
    const samples = keys.map((key) => this.sample(key));
    check(
      this.hasOwnCollation || !this.batch_sampler || !samples.some(isThenable),
      "DataLoader: the samples are promises, so write for await (const batch of loader)",
    );
    return this.batchOf(samples as Awaited<T>[], keys);
  }

  *[Symbol.iterator](): Iterator<B> {
    for (const keys of this.keyLists()) yield this.readyBatch(keys) ?? this.load(keys);
  }

  /** The samples of a batch are awaited together. */
  [Symbol.asyncIterator](): AsyncIterator<B> {
    const lists = this.keyLists();
    const next = async (): Promise<IteratorResult<B>> => {
      const asCaller = saveModes();
      const { done, value: keys } = lists.next() as IteratorResult<unknown[], undefined>;
      if (done) return { done, value: undefined };
      const ready = this.readyBatch(keys);
      if (ready) return { value: await ready };
      const samples = await Promise.all(keys.map((key) => this.sample(key)));
      return { value: await asCaller(() => this.batchOf(samples, keys)) };
    };
    return { next: () => handOut(next()), return: () => handOut(lists.return?.() as IteratorResult<B>) };
  }
}

const isStream = (dataset: unknown): boolean => dataset instanceof IterableDataset;
