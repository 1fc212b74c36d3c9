/** Calls the embedder's helpers, which may call Python's functions in their own time. */
import { check } from "../../core/errors.ts";
import { mapLeaves } from "../../core/tree.ts";
import { type Callback, DEFAULT_MODES, leaveModes, modes } from "../../host/index.ts";
import { Owned, PythonFunction } from "../bridge/values.ts";
import type { Services, Work } from "../bridge/work.ts";

interface Asked extends Callback {
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

export function* callAsync(helper: (...args: unknown[]) => unknown, args: unknown[]): Work {
  const asked: Asked[] = [];
  let wake: (() => void) | undefined;
  const asAsync = (callee: unknown): unknown =>
    callee instanceof PythonFunction
      ? (...given: unknown[]) =>
          new Promise((resolve, reject) => (asked.push({ callee, args: given, resolve, reject }), wake?.()))
      : callee;
  const own = modes();
  let result: unknown;
  // Python's grad mode, autocast and default device are not the helper's.
  leaveModes({ ...DEFAULT_MODES, capture: own.capture });
  try {
    result = helper(...(mapLeaves(args, asAsync) as unknown[]));
  } finally {
    leaveModes(own);
  }
  if (!(result instanceof Promise)) return result;

  let isSettled = false;
  const settle = (): void => ((isSettled = true), wake?.());
  result.then(settle, settle);
  while (!isSettled) {
    const next = asked.shift();
    try {
      if (next) next.resolve(yield next);
      else yield new Promise<void>((resolve) => (wake = resolve));
    } catch (error) {
      next?.reject(error);
    }
  }
  return yield result;
}

export const helperServices = {
  hasHelper(name: string) {
    return typeof this.embedder.helpers[name] === "function";
  },
  *helper(name: string, args: unknown[], ownsResult: boolean) {
    const helper = this.embedder.helpers[name];
    check(typeof helper === "function", () => `brazier.playground.${name} is not available here`);
    const result = yield* callAsync(helper as () => unknown, args);
    return ownsResult ? new Owned(result) : result;
  },
} satisfies Services;
