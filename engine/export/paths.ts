/** How Python reaches a module's children and state. */
import { originalOf } from "../torch/compile/compile.ts";
import { memoize } from "../core/cache.ts";
import { memberOf } from "../torch/nn/fields.ts";
import * as nn from "../torch/nn/index.ts";
import { builtinName } from "./layers.ts";
import { isIdentifier } from "./python.ts";

const CONTAINERS = ["Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"];

/** The class in `torch.nn`, for a module that only holds others. */
export const containerName = (module: nn.Module): string | undefined =>
  CONTAINERS.find((name) => name === builtinName(module));

export const isNumbered = (keys: readonly string[]): boolean => keys.every((key, at) => key === String(at));

/** The keys of a holder's modules and parameters, in order. */
export function keysOf(holder: object): string[] {
  const own = Reflect.get(holder, "_keys") as string[] | undefined;
  return holder instanceof nn.Module && own
    ? own
    : Object.keys(holder).filter(
        (key) => Reflect.get(holder, key) instanceof nn.Module || Reflect.get(holder, key) instanceof nn.Parameter,
      );
}

/** `h.0.attn` as `self.h[0].attn`. */
export function access(base: string, module: nn.Module, path: string): string {
  let [text, holder] = [base, module as object];
  for (const key of path === "" ? [] : path.split(".")) {
    const kind = holder instanceof nn.Module ? containerName(holder) : Array.isArray(holder) ? "List" : "Dict";
    const isList = Array.isArray(holder)
      ? isNumbered(Object.keys(holder).filter((at) => Reflect.get(holder, at)))
      : kind && !kind.endsWith("Dict") && isNumbered(keysOf(holder));
    if (isList) text += `[${key}]`;
    else if (kind && kind !== "Sequential") text += `[${JSON.stringify(key)}]`;
    else text = isIdentifier(key) ? `${text}.${key}` : `getattr(${text}, ${JSON.stringify(key)})`;
    holder = memberOf(holder, key) as object;
  }
  return text;
}

/** The first path to each submodule, parameter and buffer. */
export class Paths {
  private readonly known = new Map<nn.Module, Map<unknown, string>>();

  within(module: nn.Module): ReadonlyMap<unknown, string> {
    return memoize(this.known, module, () => {
      const entries = [
        ...module.named_modules().map(([name, child]) => [name, originalOf(child)] as const),
        ...module.named_parameters(),
        ...module.named_buffers(),
      ];
      return new Map(entries.map(([name, item]) => [item, name]));
    });
  }
}
