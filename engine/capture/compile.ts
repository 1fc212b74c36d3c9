import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import { isThenable, withModes } from "../core/modes.ts";
import { leavesOf } from "../core/tree.ts";
import { activeCapture } from "../tensor/apply.ts";
import { keywords, Tensor } from "../tensor/index.ts";
import { GraphCache } from "./graph-cache.ts";
import { Session } from "./session.ts";

export interface CompileOptions {
  mode?: "default" | "reduce-overhead" | "max-autotune";
  /** True makes the sizes of the arguments symbolic from the start, and false never. By default a size becomes symbolic when it changes. */
  dynamic?: boolean | null;
  /** Makes a graph break an error. */
  fullgraph?: boolean;
  /** `eager` replays the captured calls; `aot_eager` also builds the backward graph; `inductor` also fuses. */
  backend?: "inductor" | "aot_eager" | "eager";
}

type Callable = (...args: never[]) => unknown;

/**
 * Fuses the operators that a function or a module calls into few kernels. The body runs on every call, so closures,
 * flags and branches never go stale; only the device's work is cached.
 */
export function compile<F extends Callable>(model: F, options: CompileOptions = {}): F {
  check(typeof model === "function", "compile: expected a function or a module");
  const {
    dynamic,
    fullgraph = false,
    backend = "inductor",
  } = keywords<CompileOptions>("compile", ["fullgraph", "dynamic", "backend", "mode"], [options]);
  let passed = new Set<unknown>();
  const cache = new GraphCache({
    name: (model instanceof Function ? model.name : (model as object).constructor.name) || "anonymous",
    fuse: backend === "inductor",
    replays: backend === "eager",
    dynamicDims: dynamic === false ? null : (tensor: Tensor) => (passed.has(tensor) ? range(tensor.ndim) : []),
  });
  const call = (target: F, self: unknown, args: unknown[]): unknown => {
    if (activeCapture() || cache.exhausted) return Reflect.apply(target, self, args);
    if (dynamic) passed = new Set(leavesOf(args).filter((leaf) => leaf instanceof Tensor));
    const session = new Session(cache, fullgraph);
    const fail = (error: unknown): never => {
      // What ran before the error has its effects, as in eager mode.
      session.finish(null);
      throw error;
    };
    return withModes({ capture: session }, () => {
      let result: unknown;
      try {
        result = Reflect.apply(target, self, args);
      } catch (error) {
        return fail(error);
      }
      if (!isThenable(result)) return session.finish(result);
      session.suspend();
      return Promise.resolve(result).then((value) => session.finish(value), fail);
    });
  };
  return new Proxy(model, { apply: call });
}
