import { check } from "../../core/errors.ts";
import { aboutToChange } from "./transaction.ts";

const randomSeed = (): number => Math.floor(Math.random() * 2 ** 53);

export interface GeneratorState {
  readonly seed: bigint;
  readonly offset: number;
}

/** The key and the position of a Philox stream. It gives the same numbers on every device, eager or compiled. */
export class Generator {
  private key = 0n;
  private low = 0;
  private high = 0;
  private offset = 0;

  /** The device is accepted for PyTorch's sake: one generator serves them all. */
  constructor(_device?: string | { device?: string }) {
    this.seed();
  }

  manual_seed(seed: number | bigint): this {
    check(
      typeof seed === "bigint" || Number.isInteger(seed),
      () => `manual_seed: expected a whole number, but got ${seed}`,
    );
    return this.set_state({ seed: BigInt.asUintN(64, BigInt(seed)), offset: 0 });
  }

  /** Seeds it at random, and returns the seed. */
  seed(): number {
    return this.manual_seed(randomSeed()).initial_seed();
  }

  initial_seed(): number {
    return Number(this.key);
  }

  get_state(): GeneratorState {
    return { seed: this.key, offset: this.offset };
  }

  set_state({ seed, offset }: GeneratorState): this {
    check(
      typeof seed === "bigint",
      "expected a state that get_rng_state() gave: PyTorch's generators are of another kind",
    );
    aboutToChange(this);
    this.key = seed;
    this.low = Number(BigInt.asIntN(32, seed));
    this.high = Number(BigInt.asIntN(32, seed >> 32n));
    this.offset = offset;
    return this;
  }

  /** @internal Appends the three scalars of a fresh stream. The count of streams spills into the key, so none repeats. */
  draw(scalars: (number | bigint)[]): void {
    aboutToChange(this);
    scalars.push(this.low, this.high ^ Math.floor(this.offset / 2 ** 32), this.offset++ | 0);
  }
}

export const default_generator = new Generator();
