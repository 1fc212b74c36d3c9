import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import { isThenable, preserveModes, withModes } from "../../core/modes.ts";
import { leavesOf } from "../../core/tree.ts";
import { activeCapture, withoutCapture } from "../../host/dispatch/apply.ts";
import { describeValue } from "../../host/dispatch/bind.ts";
import { isTensor, keywords, type Tensor } from "../tensor/index.ts";
import { Rehearsal } from "../../host/dispatch/rehearsal.ts";
import type { CustomBackend } from "./custom-backend.ts";
import { GraphCache } from "../../host/graph/graph-cache.ts";
import { Recipe } from "../../host/graph/replay.ts";
import { Session } from "../../host/graph/session.ts";

export const MODES = ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] as const;
export const BACKENDS = ["inductor", "aot_eager", "eager"] as const;

export interface CompileOptions {
  /** `reduce-overhead` keeps a graph's temporaries between calls. `max-autotune` does too, and times candidate kernels. */
  mode?: (typeof MODES)[number] | null;
  /** True makes the sizes of the arguments symbolic from the start, and false never. By default a size becomes symbolic when it changes. */
  dynamic?: boolean | null;
  /** Makes a graph break an error. */
  fullgraph?: boolean;
  /** `eager` replays the captured calls; `aot_eager` also builds the backward graph; `inductor` also fuses. */
  backend?: (typeof BACKENDS)[number] | CustomBackend;
  /** Runs the function as it is, for comparison. */
  disable?: boolean;
}

export type Callable = (...args: never[]) => unknown;

export type Compiled<F extends Callable> = F & {
  /** Builds the kernels, and autotunes them if the mode asks. It runs the body, and takes back what that did to tensors. */
  warmup(...args: Parameters<F>): Promise<void>;
  readonly _orig_mod: F;
};

const compiled = new WeakMap<
  Callable,
  { readonly original: Callable; readonly options: CompileOptions; cache(): GraphCache }
>();
const markedDims = new WeakMap<Tensor, readonly number[]>();
let generation = 0;

export const cacheOf = (fn: Callable): GraphCache | undefined => compiled.get(fn)?.cache();
export const optionsOf = (fn: Callable): CompileOptions => compiled.get(fn)?.options ?? {};
export const originalOf = (fn: Callable): Callable => compiled.get(fn)?.original ?? fn;
export const nameOf = (fn: Callable): string =>
  (fn instanceof Function ? fn.name : (fn as object).constructor.name) || "anonymous";

/** Makes every compiled function forget its graphs. */
export function reset(): void {
  generation++;
}

/** Makes these dimensions symbolic in the first graph that the tensor is passed to. */
export function mark_dynamic(tensor: Tensor, index: number | readonly number[]): void {
  check(
    isTensor(tensor) && tensor.ndim > 0,
    () => `mark_dynamic: expected a tensor with dimensions, but got ${describeValue(tensor)}`,
  );
  markedDims.set(tensor, [...(markedDims.get(tensor) ?? []), ...wrapDims([index].flat(), tensor.ndim)]);
}

/** Gives a function that always runs eagerly. Inside a compiled function, calling it breaks the graph. */
export function disable<F extends Callable>(fn: F): F {
  check(typeof fn === "function", "disable: expected a function or a module");
  return new Proxy(fn, {
    apply(target, self, args) {
      for (const leaf of leavesOf(args)) if (isTensor(leaf)) leaf.storage.pending?.keep(leaf.storage);
      const [capture, reason] = [activeCapture(), `${nameOf(fn)} is disabled`];
      // It is a break even where nothing has been recorded before it.
      if (capture instanceof Session) capture.runAndBreak(reason);
      return withoutCapture(reason, () => Reflect.apply(target, self, args));
    },
  });
}

/** Such as a cache of keys and values, or a module. */
const mayHoldTensors = (value: unknown): value is object =>
  Object(value) === value && !isTensor(value) && typeof (value as unknown[])[0] !== "number";

function runCaptured(session: Session, body: () => unknown): unknown {
  const fail = (error: unknown): never => {
    // What ran before the error has its effects, as in eager mode.
    session.finish(null);
    throw error;
  };
  return withModes({ capture: session }, () => {
    let result: unknown;
    try {
      result = body();
    } catch (error) {
      return fail(error);
    }
    if (!isThenable(result)) return session.finish(result);
    session.suspend();
    return Promise.resolve(result).then((value) => session.finish(value), fail);
  });
}

/**
 * Fuses the operators that a function or a module calls into few kernels. The body runs on every call, so closures,
 * flags and branches never go stale; only the device's work is cached.
 */
export function compile<F extends Callable>(model: F, options: CompileOptions = {}): Compiled<F> {
  check(typeof model === "function", () => `compile: expected a function or a module, but got ${describeValue(model)}`);
  const given = keywords<CompileOptions>("compile", ["fullgraph", "dynamic", "backend", "mode", "disable"], [options]);
  const { dynamic, fullgraph = false, backend = "inductor" } = given;
  const mode = given.mode ?? "default";
  check(MODES.includes(mode), () => `compile: unknown mode ${describeValue(mode)}; use ${MODES.join(", ")}`);
  check(
    typeof backend === "function" || BACKENDS.includes(backend),
    () => `compile: unknown backend ${describeValue(backend)}; use ${BACKENDS.join(", ")} or a function`,
  );
  for (const flag of ["dynamic", "fullgraph", "disable"] as const) {
    const value = given[flag] ?? false;
    check(typeof value === "boolean", () => `compile: ${flag} must be true or false, but got ${describeValue(value)}`);
  }
  const original = originalOf(model) as F;
  const passed = new WeakSet<Tensor>();
  const dynamicDims = (tensor: Tensor): readonly number[] =>
    passed.has(tensor) ? range(tensor.ndim) : (markedDims.get(tensor) ?? []);
  let current: { readonly generation: number; readonly cache: GraphCache } | undefined;
  const cache = (): GraphCache => {
    if (current?.generation !== generation) {
      const settings = {
        name: nameOf(original),
        backend,
        mode,
        fuse: backend !== "aot_eager",
        dynamicDims: dynamic === false ? null : dynamicDims,
      };
      current = { generation, cache: new GraphCache(settings) };
    }
    return current.cache;
  };
  const note = (args: readonly unknown[]): void => {
    if (dynamic) for (const leaf of leavesOf(args)) if (isTensor(leaf)) passed.add(leaf);
  };

  const rehearse = async (args: unknown[]): Promise<void> => {
    const rehearsal = new Rehearsal();
    try {
      const result = withoutCapture("warmup was called", () =>
        withModes({ journal: rehearsal }, (): unknown => Reflect.apply(proxy, undefined, args)),
      );
      if (isThenable(result)) await result;
    } finally {
      rehearsal.undo();
    }
  };
  const warmup = async (...args: unknown[]): Promise<void> => {
    const { escapes } = Recipe;
    await rehearse(args);
    // A graph that turned out to need more outputs is another graph from now on.
    if (Recipe.escapes !== escapes) await rehearse(args);
    await cache().ready();
  };
  const call = (body: Callable, self: unknown, args: unknown[]): unknown => {
    if (given.disable || activeCapture() || cache().exhausted) return Reflect.apply(body, self, args);
    note(args);
    const session = new Session(cache(), fullgraph);
    for (const holder of [self, ...args]) if (mayHoldTensors(holder)) session.watch(holder);
    return runCaptured(session, () => Reflect.apply(body, self, args));
  };
  const proxy: F = new Proxy<F>(original, {
    apply: call,
    get(target, key) {
      if (key === "warmup") return (...args: unknown[]) => preserveModes(warmup(...args));
      const forward: unknown = key === "forward" && Reflect.get(target, key);
      if (typeof forward === "function") return (...args: unknown[]) => call(forward as Callable, target, args);
      return key === "_orig_mod" ? target : Reflect.get(target, key);
    },
  });
  compiled.set(proxy, { original, options, cache });
  return proxy as Compiled<F>;
}
