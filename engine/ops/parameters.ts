/** The kinds of parameter that an operator can have. The kind decides binding, caching and the public type. */
import type { DType } from "../core/dtype.ts";
import type { Size } from "../core/size.ts";
import type { Value } from "./prims/index.ts";

export type ParameterKind =
  | "tensor"
  | "tensors"
  | "operand"
  | "operands"
  | "scalar"
  | "int"
  | "ints"
  | "size"
  | "sizes"
  | "float"
  | "floats"
  | "bool"
  | "choice"
  | "dtype"
  | "literal"
  | "device"
  | "generator"
  | "requiresGrad";

/** `T` is what the decomposition receives. */
export interface Parameter<T = unknown, Optional extends boolean = boolean> {
  readonly kind: ParameterKind;
  readonly optional: Optional;
  readonly default?: unknown;
  /** Left out of type promotion and autocast. */
  readonly raw?: boolean;
  /** Must hold integers. */
  readonly integral?: boolean;
  /** A CPU tensor is accepted beside tensors of another device. */
  readonly movable?: boolean;
  /** A list whose entries may be null. */
  readonly sparse?: boolean;
  /** Numbers that become constants, so that the decomposition can see them in `known`. */
  readonly constants?: readonly number[];
  readonly choices?: readonly string[];
  /** The public TypeScript type of a literal. */
  readonly type?: string;
  readonly received?: T;
}

type Required<T> = Parameter<T, false>;
const of = <T>(kind: ParameterKind, extra?: Partial<Parameter>): Required<T> =>
  ({ kind, ...extra, optional: false }) as Required<T>;

export const tensor = of<Value>("tensor");
export const tensors = of<Value[]>("tensors");
/** A tensor that keeps its own dtype, such as a mask. */
export const rawTensor = of<Value>("tensor", { raw: true });
/** An integer tensor. */
export const index = of<Value>("tensor", { raw: true, integral: true });
/** Index tensors or masks, with null for a dimension that is left whole. */
export const indices = of<(Value | null)[]>("tensors", { raw: true, movable: true, sparse: true });
/** A tensor or a number. A number arrives as a 0-dim value that is read at run time. */
export const operand = of<Value>("operand");
/** A list of operands. */
export const operands = of<Value[]>("operands");
/** A number that is only computed with (`eps`, `alpha`). It is read at run time, and cast like the promoted tensors. */
export const scalar = of<Value>("scalar");

/** From here on, each value has a trace of its own. */
export const int = of<number>("int");
/** One integer counts as a list of one. As the last required parameter, it may be spread: `permute(0, 2, 1)`. */
export const ints = of<number[]>("ints");
/** An integer that may be symbolic under `compile`. */
export const size = of<Size>("size");
export const sizes = of<Size[]>("sizes");
/** A number that the decomposition branches on. */
export const float = of<number>("float");
export const floats = of<number[]>("floats");
export const bool = of<boolean>("bool");
export const dtype = of<DType>("dtype");
export const choice = <const T extends string>(...choices: T[]): Required<T> => of<T>("choice", { choices });
/** Strings, numbers, booleans and nested arrays of them, which the decomposition checks itself. */
export const literal = <T>(type: string): Required<T> => of<T>("literal", { type });

/** Null if left out. */
export const optional = <T>(parameter: Required<T>): Parameter<T | null, true> => ({ ...parameter, optional: true });

export const withDefault = <T>(parameter: Required<T>, value: unknown): Parameter<T, true> => ({
  ...parameter,
  optional: true,
  default: value,
});

/** Makes these values of a scalar or an operand known while tracing. */
export const knowing = <O extends boolean>(
  parameter: Parameter<Value, O>,
  constants: number[],
): Parameter<Value, O> => ({
  ...parameter,
  constants,
});

export const flag = (value: boolean): Parameter<boolean, true> => withDefault(bool, value);

/** The dispatcher acts on these three; a decomposition sees null. */
export const device = optional(of<null>("device"));
export const generator = optional(of<null>("generator"));
export const requiresGrad = optional(of<null>("requiresGrad"));

/** The closing parameters of a function that makes a tensor. */
export const factory = { dtype: optional(dtype), device, requires_grad: requiresGrad };

export const memoryFormat = optional(
  choice("preserve_format", "contiguous_format", "channels_last", "channels_last_3d"),
);
