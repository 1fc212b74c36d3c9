/** What the built-in modules share: binding their arguments, making their parameters, and printing both. */
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { bindCall, type Call, type Signature } from "../../core/signature.ts";
import * as torch from "../tensor/generated/torch.ts";
import { type DeviceLike, type Tensor } from "../tensor/index.ts";
import { Module } from "./module.ts";
import { Parameter } from "./parameter.ts";

/** Where a module's parameters go, and their dtype. */
export interface Factory {
  device: DeviceLike | null;
  dtype: DType | null;
}

export type LayerArguments<S extends Signature> = Call<S, Factory>;

/** Arguments that share their name with a parameter or a buffer, and so do not become fields. */
const HIDDEN = ["bias", "weight", "pos_weight", "_weight", "device", "dtype"] as const;

/** Settings that Python holds as floats, and so prints with a point. */
export const FLOATS = new Set(
  "alpha beta dropout eps k lambd lower max_norm max_val min_val momentum negative_slope p scale_factor threshold upper value".split(
    " ",
  ),
);

/** A setting as Python prints it. */
function python(value: unknown, isFloat = false): string {
  if (value === null || value === undefined) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value))
    return `(${value.map((x) => python(x, isFloat)).join(", ")}${value.length === 1 ? "," : ""})`;
  if (typeof value !== "number") return String(value);
  if (!Number.isFinite(value))
    return String(value)
      .slice(0, value < 0 ? 4 : 3)
      .toLowerCase();
  if (value !== 0 && Math.abs(value) < 1e-4) return value.toExponential().replace(/e-(\d)$/, "e-0$1");
  return isFloat && Number.isInteger(value) ? `${value}.0` : String(value);
}

/** Settings that Python prints in quotes. */
const QUOTED = new Set(["approximate", "mode"]);

/** `name=value` for each of these fields. `name?` is left out while it has its default, and `=name` is the value alone. */
function show(module: Module, entries: string, defaults: object): string {
  const parts = entries.split(" ").flatMap((entry) => {
    const name = entry.replace(/[=?]/, "");
    const value: unknown = name === "bias" ? Boolean(Reflect.get(module, name)) : Reflect.get(module, name);
    if (entry.startsWith("=")) return python(value);
    if (entry.endsWith("?") && [value].flat().every((x) => x === (Reflect.get(defaults, name) ?? null))) return [];
    return `${name}=${QUOTED.has(name) ? `'${value}'` : python(value, FLOATS.has(name))}`;
  });
  return parts.join(", ");
}

const bound = new WeakMap<object, unknown>();
const signatures = new WeakMap<object, Signature>();

export abstract class Layer<A> extends Module {
  constructor(signature: Signature, args: readonly unknown[]) {
    super();
    signatures.set(this, signature);
    bound.set(this, bindCall(new.target.name, signature, args, { device: null, dtype: null }));
  }

  /** The constructor's arguments. */
  protected get given(): A & Factory {
    return bound.get(this) as A & Factory;
  }

  protected get factory(): Factory {
    return { device: this.given.device, dtype: this.given.dtype };
  }

  /** A parameter that `reset_parameters` is yet to fill. */
  protected newParameter(...sizes: number[]): Parameter {
    check(
      sizes.every((size) => Number.isInteger(size) && size >= 0),
      () => `${this.constructor.name}: cannot make a parameter of shape [${sizes.join(", ")}]`,
    );
    return new Parameter(torch.empty(sizes, this.factory));
  }

  /** The same for the field `name`, or null, which only a parameter may replace. */
  protected optionalParameter(name: string, isWanted: boolean, ...sizes: number[]): Parameter | null {
    return this.register_parameter(name, isWanted ? this.newParameter(...sizes) : null);
  }
}

/** Lets a copy of a layer know the arguments that the original was made with. */
export function copySettings(original: Module, copy: Module): void {
  const signature = signatures.get(original);
  if (!signature) return;
  signatures.set(copy, signature);
  bound.set(copy, bound.get(original));
}

/** The arguments that would make this layer as it is now, each with its default. Undefined for any other module. */
export function settingsOf(module: Module): { name: string; value: unknown; usual: unknown }[] | undefined {
  const [signature, given] = [signatures.get(module), bound.get(module) as Record<string, unknown>];
  return (
    signature &&
    Object.entries(signature()).map(([name, usual]: [string, unknown]) => {
      const isField = name in module && !(HIDDEN as readonly string[]).includes(name);
      return { name, value: isField ? (Reflect.get(module, name) as unknown) : given[name], usual };
    })
  );
}

export type LayerClass<S extends Signature, Base = Layer<ReturnType<S>>> = abstract new (
  ...args: LayerArguments<S>
) => Base & Omit<ReturnType<S>, (typeof HIDDEN)[number]>;

/** What Python's class of the same name is generated from. */
export interface LayerDefinition {
  readonly signature: Signature;
  readonly printed: string;
  /** The function that is all of its `forward`, if there is one. */
  readonly fn?: { readonly name: string };
}

/** By the base class that `layer` or the like made. */
export const definitions = new WeakMap<object, Partial<LayerDefinition>>();

/** The base class of a module whose arguments become its fields. `printed` lists those of its printed form. */
export function layer<S extends Signature>(signature: S, printed = ""): LayerClass<S> {
  abstract class Bound extends Layer<ReturnType<S>> {
    constructor(...args: unknown[]) {
      super(signature, args);
      for (const [name, value] of Object.entries(this.given)) {
        if (!(HIDDEN as readonly string[]).includes(name)) Reflect.set(this, name, value);
      }
    }

    override extra_repr(): string {
      return printed && show(this, printed, signature());
    }
  }
  definitions.set(Bound, { signature, printed });
  return Bound as unknown as LayerClass<S>;
}

export interface Unary<A> extends Layer<A> {
  forward(input: Tensor): Tensor;
}

/** The base class of a module that calls `fn` with its input, and then with its arguments as they are now. */
export function applying<S extends Signature>(
  fn: NoInfer<(input: Tensor, ...settings: Required<Parameters<S>>) => Tensor>,
  signature: S,
  printed = "",
): LayerClass<S, Unary<ReturnType<S>>> {
  const names = Object.keys(signature());
  abstract class Applying extends layer<Signature>(signature, printed) {
    override forward(input: Tensor): Tensor {
      return fn(input, ...(names.map((name) => Reflect.get(this, name)) as Required<Parameters<S>>));
    }
  }
  definitions.set(Applying, { fn });
  return Applying as unknown as LayerClass<S, Unary<ReturnType<S>>>;
}

export type Rank = 1 | 2 | 3;

export declare abstract class Spatial<A> extends Layer<A> {
  /** How many spatial dimensions it works on. */
  protected readonly rank: Rank;
}

/** The base class of a family such as Conv1d, Conv2d and Conv3d, whose members `ofRank` makes. */
export const family = layer as <S extends Signature>(
  signature: S,
  printed?: string,
) => LayerClass<S, Spatial<ReturnType<S>>>;

/** The rank is put on the prototype, since the fields of `base` depend on it. */
export function ofRank<C extends abstract new (...args: never) => Module>(base: C, rank: Rank): C {
  class Ranked extends (base as unknown as typeof Module) {}
  Object.defineProperty(Ranked.prototype, "rank", { value: rank });
  return Ranked as unknown as C;
}

export type PerAxis = number | readonly number[];

export const tuple = (value: PerAxis, length: number): number[] =>
  typeof value === "number" ? new Array<number>(length).fill(value) : [...value];

export function checkRank(module: Module, input: Tensor, ranks: readonly number[]): void {
  check(
    ranks.includes(input.ndim),
    () =>
      `${module.constructor.name}: expected a ${ranks.join("-D or ")}-D input, but got shape [${input.shape.join(", ")}]`,
  );
}
