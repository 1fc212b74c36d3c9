/** What the built-in modules share: binding their arguments, making their parameters, and printing both. */
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { bindCall, type Call, type Signature } from "../../core/signature.ts";
import { operatorNamed } from "../../host/index.ts";
import type { LayerOperators } from "../tensor/generated/layers.ts";
import * as torch from "../tensor/generated/torch.ts";
import { type DeviceLike, operator, type Tensor } from "../tensor/index.ts";
import { Module } from "./module.ts";
import { splitParameters } from "./operator-parameters.ts";
import { Parameter } from "./parameter.ts";

/** Where a module's parameters go, and their dtype. */
export interface Factory {
  device: DeviceLike | null;
  dtype: DType | null;
}

export const NO_FACTORY: Factory = { device: null, dtype: null };

export type LayerArguments<S extends Signature> = Call<S, Factory>;

/** Arguments that share their name with a parameter or a buffer, and so do not become fields. */
const HIDDEN = ["bias", "weight", "pos_weight", "_weight", "device", "dtype"] as const;
const isHidden = (name: string): boolean => (HIDDEN as readonly string[]).includes(name);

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
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "inf").toLowerCase();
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

/** What each layer was made with. */
const calls = new WeakMap<object, { signature: Signature; given: Record<string, unknown> }>();

export abstract class Layer<A> extends Module {
  constructor(signature: Signature, args: readonly unknown[]) {
    super();
    calls.set(this, { signature, given: bindCall(new.target.name, signature, args, NO_FACTORY) });
  }

  /** The constructor's arguments. */
  protected get given(): A & Factory {
    return calls.get(this)?.given as A & Factory;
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
  const call = calls.get(original);
  if (call) calls.set(copy, call);
}

/** The arguments that would make this layer as it is now, each with its default. Undefined for any other module. */
export function settingsOf(module: Module): { name: string; value: unknown; usual: unknown }[] | undefined {
  const call = calls.get(module);
  if (!call) return undefined;
  return Object.entries(call.signature()).map(([name, usual]: [string, unknown]) => {
    const isField = name in module && !isHidden(name);
    return { name, value: isField ? (Reflect.get(module, name) as unknown) : call.given[name], usual };
  });
}

export type LayerClass<S extends Signature, Base = Layer<ReturnType<S>>> = abstract new (
  ...args: LayerArguments<S>
) => Base & Omit<ReturnType<S>, (typeof HIDDEN)[number]>;

/** What Python's class of the same name is generated from. */
export interface LayerDefinition {
  readonly signature: Signature;
  readonly printed: string;
  /** The function of `nn.functional` that is all of its `forward`, if there is one. */
  readonly call?: { readonly name: string; readonly inputs: readonly string[] };
}

/** By the base class that `layer` or the like made. */
export const definitions = new WeakMap<object, Partial<LayerDefinition>>();

/** The base class of a module whose arguments become its fields. `printed` lists those of its printed form. */
export function layer<S extends Signature>(signature: S, printed = ""): LayerClass<S> {
  abstract class Bound extends Layer<ReturnType<S>> {
    constructor(...args: unknown[]) {
      super(signature, args);
      for (const [name, value] of Object.entries(this.given)) if (!isHidden(name)) Reflect.set(this, name, value);
    }

    override extra_repr(): string {
      return printed && show(this, printed, signature());
    }
  }
  definitions.set(Bound, { signature, printed });
  return Bound as unknown as LayerClass<S>;
}

export interface Forwarding<A, Inputs extends unknown[] = [input: Tensor]> extends Layer<A> {
  forward(...inputs: Inputs): Tensor;
}

type Operator = keyof LayerOperators;
type SignatureOf<N extends Operator> = LayerOperators[N]["signature"];

const parametersOf = (name: Operator): ReturnType<typeof splitParameters> =>
  splitParameters(operatorNamed(`nn.functional.${name}`)[0]);

/** The parameters of a function of `nn.functional` that follow its tensors. */
export function signatureLike<N extends Operator>(name: N): SignatureOf<N> {
  const { settings } = parametersOf(name);
  const usual = settings.map((setting) => (setting.optional ? (setting.default ?? null) : undefined));
  return ((...values: unknown[]) =>
    Object.fromEntries(
      settings.map((each, at) => [each.name, values[at] ?? usual[at]]),
    )) as Signature as SignatureOf<N>;
}

type Applying<N extends Operator, A = ReturnType<SignatureOf<N>>> = abstract new (
  ...args: LayerArguments<SignatureOf<N>>
) => Forwarding<A, LayerOperators[N]["inputs"]> & A;

/** The base class of a module that calls a function with its inputs, and then its arguments as they are now. Weights become buffers. */
export function applying<N extends Operator>(name: N, printed = ""): Applying<N> {
  const fn = operator<(...args: unknown[]) => Tensor>(`nn.functional.${name}`);
  const { inputs, settings } = parametersOf(name);
  const names = [...inputs, ...settings].map((parameter) => parameter.name);
  abstract class Bound extends layer<(...values: unknown[]) => object>(signatureLike(name) as () => object, printed) {
    constructor(...args: unknown[]) {
      super(...args);
      for (const each of names) if (each.endsWith("weight")) this.register_buffer(each, Reflect.get(this.given, each));
    }

    override forward(...given: Tensor[]): Tensor {
      return fn(...names.map((each, at) => (at < inputs.length ? given[at] : Reflect.get(this, each))));
    }
  }
  definitions.set(Bound, { call: { name, inputs: names.slice(0, inputs.length) } });
  return Bound as unknown as Applying<N>;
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
