export interface Settings {
  readonly compile: boolean;
  /** By case: which of its arguments and results to overwrite before the backward pass, as a 1 or a 0 for each. */
  readonly writable?: Readonly<Record<string, string>>;
}

export interface Case {
  readonly id: string;
  /**
   * Rejects if the case fails. It may call `queued` once its work and its reads are in the device's queue: the
   * next case then starts while this one waits for its results.
   */
  run(settings: Settings, queued: () => void): Promise<void>;
}

/** An operator's file or a model's folder. */
export interface Suite {
  readonly name: string;
  load(): Promise<Case[]>;
}

/** A result that differs from PyTorch's. Its message says all, so it is reported without a stack. */
export class Mismatch extends Error {}

export function demand(condition: unknown, message: string): asserts condition {
  if (!condition) throw new Mismatch(message);
}
