import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import type { Generator } from "../../host/index.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { lengthOf, shuffled } from "./datasets.ts";
import * as torch from "../tensor/generated/torch.ts";
import { tensor as fromData, Tensor } from "../tensor/index.ts";

type Sized = { readonly length: number } | Tensor;
type Source = Generator | null;

/** An order of indices, which is drawn anew for each pass. */
export abstract class Sampler<T = number> implements Iterable<T> {
  abstract [Symbol.iterator](): Iterator<T>;
}

export class SequentialSampler extends Sampler {
  constructor(readonly data_source: Sized) {
    super();
  }

  get length(): number {
    return lengthOf(this.data_source);
  }

  [Symbol.iterator](): Iterator<number> {
    return range(this.length).values();
  }
}

const random = defineSignature(
  (data_source: Sized, replacement = false, num_samples: number | null = null, generator: Source = null) => ({
    data_source,
    replacement,
    num_samples,
    generator,
  }),
);

export class RandomSampler extends Sampler {
  private readonly settings: ReturnType<typeof random>;

  constructor(...args: Call<typeof random>) {
    super();
    this.settings = bindCall("RandomSampler", random, args);
    check(this.length > 0 && lengthOf(this.settings.data_source) > 0, "RandomSampler needs at least one sample");
  }

  get length(): number {
    return this.settings.num_samples ?? lengthOf(this.settings.data_source);
  }

  *[Symbol.iterator](): Iterator<number> {
    const { data_source, replacement, generator } = this.settings;
    const count = lengthOf(data_source);
    if (replacement) return yield* hostNumbers(torch.randint(count, [this.length], { device: "cpu", generator }));
    for (let left = this.length; left > 0; left -= count) yield* shuffled(count, generator).slice(0, left);
  }
}

const subset = defineSignature((indices: readonly number[], generator: Source = null) => ({ indices, generator }));

export class SubsetRandomSampler extends Sampler {
  private readonly settings: ReturnType<typeof subset>;

  constructor(...args: Call<typeof subset>) {
    super();
    this.settings = bindCall("SubsetRandomSampler", subset, args);
  }

  get length(): number {
    return this.settings.indices.length;
  }

  *[Symbol.iterator](): Iterator<number> {
    for (const place of shuffled(this.length, this.settings.generator)) yield this.settings.indices[place];
  }
}

const weighted = defineSignature(
  (weights: readonly number[] | Tensor, num_samples: number, replacement = true, generator: Source = null) => ({
    weights,
    num_samples,
    replacement,
    generator,
  }),
);

/** Draws each index with a probability in proportion to its weight. */
export class WeightedRandomSampler extends Sampler {
  private readonly settings: ReturnType<typeof weighted>;

  constructor(...args: Call<typeof weighted>) {
    super();
    this.settings = bindCall("WeightedRandomSampler", weighted, args);
  }

  get length(): number {
    return this.settings.num_samples;
  }

  [Symbol.iterator](): Iterator<number> {
    const { weights, num_samples, replacement, generator } = this.settings;
    const odds = weights instanceof Tensor ? weights : fromData(Float64Array.from(weights), { device: "cpu" });
    return hostNumbers(odds.multinomial(num_samples, replacement, { generator })).values();
  }
}

const batching = defineSignature((sampler: Iterable<unknown>, batch_size: number, drop_last = false) => ({
  sampler,
  batch_size,
  drop_last,
}));

/** Groups what another sampler gives into lists. */
export class BatchSampler<T = number> extends Sampler<T[]> {
  readonly sampler: Iterable<T>;
  readonly batch_size: number;
  readonly drop_last: boolean;

  constructor(...args: Call<typeof batching>) {
    super();
    const { sampler, batch_size, drop_last } = bindCall("BatchSampler", batching, args);
    check(
      Number.isInteger(batch_size) && batch_size > 0,
      () => `batch_size must be a positive integer, not ${batch_size}`,
    );
    [this.sampler, this.batch_size, this.drop_last] = [sampler as Iterable<T>, batch_size, drop_last];
  }

  get length(): number {
    return (this.drop_last ? Math.floor : Math.ceil)(lengthOf(this.sampler) / this.batch_size);
  }

  *[Symbol.iterator](): Iterator<T[]> {
    let batch: T[] = [];
    for (const item of this.sampler) {
      if (batch.push(item) < this.batch_size) continue;
      yield batch;
      batch = [];
    }
    if (batch.length > 0 && !this.drop_last) yield batch;
  }
}
