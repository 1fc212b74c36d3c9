/** Works out what each traced module call takes and gives, once the work that nothing needs is dropped. */
import { memoize } from "../core/cache.ts";
import { isPlainObject } from "../core/tree.ts";
import type { Module } from "../torch/nn/module.ts";
import type { General } from "./axes.ts";
import { Paths } from "./paths.ts";
import { type Item, type ModuleCall, Value, valuesIn } from "./trace.ts";

export interface Interface {
  /** Its tensor arguments, and then what it reaches in other ways, such as through a closure. */
  readonly takes: readonly Value[];
  /** What it makes that is needed afterwards. */
  readonly gives: readonly Value[];
  /** The tree that it returns. Only the model itself keeps the form of its result. */
  readonly result: unknown;
}

export class Functions {
  readonly paths = new Paths();
  readonly root: Module;
  private readonly live = new Set<Item>();
  /** The position of the last step that reads each value. */
  private readonly lastUse = new Map<Value, number>();
  private readonly interfaces = new Map<ModuleCall, Interface>();

  constructor(readonly trace: General) {
    const { top, steps } = trace;
    this.root = top.module;
    for (const value of valuesIn(top.result)) this.lastUse.set(value, Infinity);
    for (const call of top.body ?? [])
      if (this.isRoot(call)) for (const value of valuesIn(call.result)) memoize(this.lastUse, value, () => Infinity);
    for (let at = steps.length - 1; at >= 0; at--) {
      const step = steps[at];
      if (step.kind === "operation" && !step.mutates && !valuesIn(step.result).some((value) => this.lastUse.has(value)))
        continue;
      this.live.add(step);
      for (const value of valuesIn(step.args)) memoize(this.lastUse, value, () => at);
    }
  }

  isRoot(item: Item): item is ModuleCall {
    return item.kind === "module" && item.module === this.root && item !== this.trace.top;
  }

  /** A tensor from outside that is neither an input nor the model's state. */
  isConstant(value: Value): boolean {
    return (
      value.born < 0 &&
      !this.paths.within(this.root).has(value.tensor) &&
      !valuesIn(this.trace.top.args).includes(value)
    );
  }

  bodyOf({ body = [] }: ModuleCall): Item[] {
    return body.filter((item) =>
      item.kind === "module" && item.body ? this.isRoot(item) || this.bodyOf(item).length > 0 : this.live.has(item),
    );
  }

  reads(item: Item): readonly Value[] {
    return item.kind === "module" && item.body ? this.interfaceOf(item).takes : valuesIn(item.args);
  }

  interfaceOf(call: ModuleCall): Interface {
    return memoize(this.interfaces, call, () => {
      const keepsForm = call.module === this.root;
      const isOwn = ({ born }: Value): boolean => born >= call.start && born < call.end;
      const [given, returned] = [valuesIn(call.args), valuesIn(call.result)];
      const read = new Set([...this.bodyOf(call).flatMap((item) => this.reads(item)), ...(keepsForm ? returned : [])]);
      const isAtHand = (value: Value): boolean =>
        isOwn(value) || this.isConstant(value) || this.paths.within(call.module).has(value.tensor);
      const takes = new Set([
        ...given.filter((value) => keepsForm || read.has(value)),
        ...[...read].filter((value) => !isAtHand(value)),
      ]);
      const escapes = (value: Value): boolean => isOwn(value) && (this.lastUse.get(value) ?? -1) >= call.end;
      const made = this.trace.steps.slice(call.start, call.end).flatMap(({ result }) => valuesIn(result));
      const gives = [...new Set([...returned, ...made].filter(escapes))];
      const isWhole = call === this.trace.top || (keepsForm && gives.every((value) => returned.includes(value)));
      return {
        takes: [...takes],
        gives,
        result: isWhole ? call.result : gives.length === 1 ? gives[0] : gives.length === 0 ? null : gives,
      };
    });
  }
}

/** The names of a function's plain parameters, as far as its source shows them. */
export function parameterNames(fn: unknown): string[] {
  const list = /^[^(={]*\(([^(){}[\]]*)\)|^(\w+)\s*=>/.exec(Function.prototype.toString.call(fn));
  const names = (list?.[1] ?? list?.[2] ?? "")
    .split(",")
    .map((parameter) => /^\s*([a-z_]\w*)/i.exec(parameter)?.[1] ?? "");
  // A bundler numbers a name that it meets again.
  const stems = names.map((name) => name.replace(/\$?\d+$/, ""));
  return names.map((name, at) => (stems.indexOf(stems[at]) === stems.lastIndexOf(stems[at]) ? stems[at] : name));
}

/** A name for each tensor among the arguments: its key in an object, or its parameter's. */
export function argumentHints(args: readonly unknown[], names: readonly string[]): Map<Value, string> {
  const hints = new Map<Value, string>();
  const visit = (tree: unknown, hint: string): void => {
    if (tree instanceof Value) memoize(hints, tree, () => hint);
    else if (Array.isArray(tree)) for (const item of tree) visit(item, hint);
    else if (isPlainObject(tree)) for (const [key, item] of Object.entries(tree)) visit(item, key);
  };
  args.forEach((arg, at) => visit(arg, names[at] || "x"));
  return hints;
}
