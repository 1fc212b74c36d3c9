import { check } from "../../core/errors.ts";
import { range, wrapDims } from "../../core/layout.ts";
import { isThenable } from "../../core/tasks.ts";
import { leavesOf } from "../../core/tree.ts";
import { CompiledCall, GraphCache, modes, store, Transaction } from "../../host/index.ts";
import { handOut, saveModes, withBlock, withoutCapture } from "../tensor/blocks.ts";
import { describeValue, isTensor, keywords, type Tensor } from "../tensor/index.ts";
import { GuessingCall } from "./call.ts";
import { compileWith, type CustomBackend } from "./custom-backend.ts";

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
      leavesOf(args).filter(isTensor).forEach(store);
      const { capture } = modes();
      const reason = `${nameOf(fn)} is disabled`;
      // It is a break even where nothing has been recorded before it.
      if (capture instanceof CompiledCall) capture.runAndBreak(reason);
      return withoutCapture(reason, () => Reflect.apply(target, self, args));
    },
  });
}

/** Such as a cache of keys and values, or a module. */
const mayHoldTensors = (value: unknown): value is object =>
  Object(value) === value && !isTensor(value) && typeof (value as unknown[])[0] !== "number";

/**
 * Fuses the operators that a function or a module calls into few kernels. The body runs on every call, so closures,
 * flags and branches never go stale; only the device's work is cached.
 */
export function compile<F extends Callable>(model: F, options: CompileOptions = {}): Compiled<F> {
  return compileWithShortcut(model, options);
}

/** For a body that only follows a graph: may serve a call in its place, or else gives what `viaBody` does. */
export type Shortcut = (
  args: unknown[],
  cache: GraphCache,
  viaBody: () => [result: unknown, call: CompiledCall],
) => unknown;

export function compileWithShortcut<F extends Callable>(
  model: F,
  options: CompileOptions,
  shortcut?: Shortcut,
): Compiled<F> {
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
        backend: typeof backend === "function" ? compileWith.bind(null, backend) : backend,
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

  const warmup = async (...args: unknown[]): Promise<void> => {
    const step = saveModes();
    const runAndUndo = async (): Promise<void> => {
      const transaction = new Transaction(true);
      try {
        modes().capture?.flush("warmup was called");
        const run = (): unknown => Reflect.apply(proxy, undefined, args);
        const result = withBlock("warmup", { transaction, capture: undefined }, run, "own");
        if (isThenable(result)) await result;
      } finally {
        transaction.undo();
      }
    };
    const { escapes } = cache();
    await runAndUndo();
    // A graph that turned out to need more outputs is another graph from now on.
    if (cache().escapes !== escapes) await step(runAndUndo);
    await cache().ready();
  };
  const viaBody = (body: Callable, self: unknown, args: unknown[]): [unknown, CompiledCall] => {
    note(args);
    const call = new GuessingCall(cache(), fullgraph, !shortcut);
    for (const holder of [self, ...args]) if (mayHoldTensors(holder)) call.holders.add(holder);
    return [call.run(() => Reflect.apply(body, self, args)), call];
  };
  const call = (body: Callable, self: unknown, args: unknown[]): unknown => {
    if (given.disable || modes().capture || cache().exhausted) return Reflect.apply(body, self, args);
    return shortcut ? shortcut(args, cache(), () => viaBody(body, self, args)) : viaBody(body, self, args)[0];
  };
  const proxy: F = new Proxy<F>(original, {
    apply: call,
    get(target, key) {
      if (key === "warmup") return (...args: unknown[]) => handOut(warmup(...args));
      const forward: unknown = key === "forward" && Reflect.get(target, key);
      if (typeof forward === "function") return (...args: unknown[]) => call(forward as Callable, target, args);
      return key === "_orig_mod" ? target : Reflect.get(target, key);
    },
  });
  compiled.set(proxy, { original, options, cache });
  return proxy as Compiled<F>;
}
