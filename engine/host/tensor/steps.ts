/** Work that needs a user's function never calls it. It stops, and asks the front end to. */
import { invariant } from "../../core/errors.ts";
import { enterModes, leaveModes, type Modes } from "./modes.ts";

export interface Callback {
  /** Whatever the front end gave for the function. */
  readonly callee: unknown;
  readonly args: readonly unknown[];
}

/** Answer each callback with `next(result)` or `throw(error)`, until it is done. */
export type Steps<T> = Generator<Callback, T, unknown>;

export function* callBack<T>(callee: unknown, ...args: unknown[]): Steps<T> {
  return (yield { callee, args }) as T;
}

/** The modes hold for its callbacks too. */
export function* stepsUnder<T>(change: Partial<Modes>, steps: Steps<T>): Steps<T> {
  const outer = enterModes(change);
  try {
    return yield* steps;
  } finally {
    leaveModes(outer);
  }
}

/** For work that holds no user's function. */
export function finish<T>(steps: Steps<T>): T {
  const step = steps.next();
  invariant(step.done, "a callback came where none was expected");
  return step.value;
}
