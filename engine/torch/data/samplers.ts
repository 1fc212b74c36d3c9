import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { bindCall, type Call, defineSignature, type Signature } from "../../core/signature.ts";
import type { Generator } from "../../host/index.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { lengthOf, shuffled } from "./datasets.ts";
import * as torch from "../tensor/generated/torch.ts";
import { checkCount, Tensor, tensor as fromData } from "../tensor/index.ts";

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

type Bound<S extends Signature> = abstract new (...args: Call<S>) => Sampler & ReturnType<S>;

/** The base class of a sampler whose arguments become its fields, once `checkAll` has seen them. */
function sampler<S extends Signature>(signature: S, checkAll?: (args: ReturnType<S>) => void): Bound<S> {
  abstract class Binding extends Sampler {
    constructor(...args: unknown[]) {
      super();
      const bound = Object.assign(this, bindCall(new.target.name, signature, args));
      checkAll?.(bound);
    }
  }
  return Binding as unknown as Bound<S>;
}

export class RandomSampler extends sampler(
  (data_source: Sized, replacement = false, num_samples: number | null = null, generator: Source = null) => ({
    data_source,
    replacement,
    num_samples,
    generator,
  }),
  ({ data_source, num_samples }) =>
    check(lengthOf(data_source) > 0 && (num_samples ?? 1) > 0, "RandomSampler needs at least one sample"),
) {
  get length(): number {
    return this.num_samples ?? lengthOf(this.data_source);
  }

  *[Symbol.iterator](): Iterator<number> {
    const { data_source, replacement, generator } = this;
    const count = lengthOf(data_source);
    if (replacement) return yield* hostNumbers(torch.randint(count, [this.length], { device: "cpu", generator }));
    for (let left = this.length; left > 0; left -= count) yield* shuffled(count, generator).slice(0, left);
  }
}

export class SubsetRandomSampler extends sampler((indices: readonly number[], generator: Source = null) => ({
  indices,
  generator,
})) {
  get length(): number {
    return this.indices.length;
  }

  *[Symbol.iterator](): Iterator<number> {
    for (const place of shuffled(this.length, this.generator)) yield this.indices[place];
  }
}

/** Draws each index with a probability in proportion to its weight. */
export class WeightedRandomSampler extends sampler(
  (weights: readonly number[] | Tensor, num_samples: number, replacement = true, generator: Source = null) => ({
    weights,
    num_samples,
    replacement,
    generator,
  }),
) {
  get length(): number {
    return this.num_samples;
  }

  [Symbol.iterator](): Iterator<number> {
    const { weights, num_samples, replacement, generator } = this;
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
    checkCount("batch_size", batch_size);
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
