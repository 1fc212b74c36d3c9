import type { DType } from "../core/dtype.ts";
import type { BlockProgram } from "./block.ts";
import type { Formula } from "./formula.ts";
import { dotsOf, type Combiner, type Extent, type Loop, type ScalarType } from "./loop.ts";

/** A kernel never gets one device buffer twice if it writes to it. */
export interface KernelBuffer {
  readonly dtype: DType;
  /** `write` may cover only a part of the buffer, and must leave the rest as it is. */
  readonly access: "read" | "write" | "readwrite";
}

export const bufferName = (access: string, position: number): string =>
  `${access === "read" ? "in" : access === "write" ? "out" : "inout"}${position}`;

/** A strided tensor inside one of a kernel's buffers. Strides of inputs may be 0; sizes are at least 1. */
export interface Operand<S = Extent> {
  readonly buffer: number;
  readonly offset: S;
  readonly sizes: readonly S[];
  readonly strides: readonly S[];
}

/**
 * `softmax(scale · query · keyᵀ + bias) · value`, without the score matrix in memory. A row whose scores are all
 * -inf gives zeros, zero gradients and a log-sum-exp of +inf. Query head `h` uses key head `h / (H / Hk)`.
 */
export interface AttentionProblem<S = Extent> {
  /** [B, H, L, E], of any float dtype; key, value, output and their gradients have the same. */
  readonly query: Operand<S>;
  /** [B, Hk, S, E] */
  readonly key: Operand<S>;
  /** [B, Hk, S, Ev] */
  readonly value: Operand<S>;
  /** [B, H, L, S]: a float to add, or a bool that is false where the score is -inf. */
  readonly bias?: Operand<S>;
  /**
   * [B], int32, for the forward pass alone. From this position on, `bias` hides every key and no query's result is
   * used, so a template may skip both.
   */
  readonly lengths?: Operand<S>;
  /** [B, H, L, Ev] */
  readonly output: Operand<S>;
  /** [B, H, L], contiguous: the natural log. It is float32, but with `flex` as wide as a float64 query. */
  readonly logSumExp: Operand<S>;
  /** Hides key `j` from query `i` where `j > i`. */
  readonly causal: boolean;
  /** The slot of an `f32` scalar. */
  readonly scale: number;
  /**
   * A probability is kept, and divided by `1 - rate`, where `(bits >>> 8) / 2^24 >= rate`. The bits are the loop IR's
   * `random` at the row-major position in [B, H, L, S]. All but `rate` are slots of `i32` scalars.
   */
  readonly dropout?: {
    readonly rate: number;
    readonly seedLow: number;
    readonly seedHigh: number;
    readonly offset: number;
  };
  /** Formulas of the `SCORE_ARGUMENTS`. With them, a row that sees nothing has a log-sum-exp of -inf. */
  readonly flex?: {
    /** Replaces each scaled product. */
    readonly score: Formula;
    /** Its derivative, which also adds to the gradients of what it has captured. */
    readonly gradient?: Formula;
    /** The formula is false where a score is hidden. It counts only in blocks that are neither hidden nor full. */
    readonly mask?: { readonly formula: Formula; readonly blockSizes: readonly [queries: number, keys: number] };
  };
  /** The buffers of the formulas, each of one axis with stride 1. Their scalars are the kernel's first. */
  readonly captured?: readonly Operand<S>[];
  /**
   * [B, H, query blocks, key blocks], int32, with a mask. An entry is twice the number of the first block from itself on
   * that is not hidden, plus 1 if that is full. Where there is none, it is twice the length of the row.
   */
  readonly keyBlocks?: Operand<S>;
  /** The same for the transposed mask, in the backward pass. */
  readonly queryBlocks?: Operand<S>;
}

/** How many entries of a sparse matrix one row of `partials` stands for. */
export const SPMM_CHUNK = 128;

/**
 * Row `r` of the output combines `values[k] · dense[columns[k]]` for `k` from `starts[r]` up to `ends[r]`, and is zero
 * if there is no such `k`. The indices are int32 and in range; the floats are 32 or 64 bits wide.
 */
export interface SpmmProblem<S = Extent> {
  readonly combiner: Exclude<Combiner, "prod">;
  readonly starts: Operand<S>;
  readonly ends: Operand<S>;
  readonly columns: Operand<S>;
  readonly values: Operand<S>;
  readonly dense: Operand<S>;
  /** Row `c` stands in for the entries of chunk `c` where one row holds them all, so that no row takes long. */
  readonly partials?: Operand<S>;
  readonly output: Operand<S>;
}

export type Computation<S = Extent> =
  /** No `reduce` axes. */
  | { readonly kind: "pointwise"; readonly loop: Loop<S> }
  /** One or more `reduce` instructions, which may depend on each other, with stores at either level. */
  | { readonly kind: "reduction"; readonly loop: Loop<S> }
  /**
   * One `dot`. What its operands need are the loaders; the rest is the epilogue, which uses no `reduce` axis. For a
   * GPU it may also have the `reduce` instructions that `operandReductions` knows.
   */
  | { readonly kind: "matmul"; readonly loop: Loop<S> }
  /** Products of one depth that do not depend on each other, for a GPU. Together they may name any number of buffers. */
  | { readonly kind: "matmul_bundle"; readonly loops: readonly Loop<S>[] }
  /**
   * Loops that touch disjoint memory and share one dispatch. Each is pointwise, or reduces so few elements that one
   * thread can take them. Instructions are numbered across them.
   */
  | { readonly kind: "bundle"; readonly loops: readonly Loop<S>[] }
  | ({ readonly kind: "attention" } & AttentionProblem<S>)
  /** Reads `output` and `logSumExp`. Key and value gradients have H heads: the graph sums grouped ones. */
  | ({
      readonly kind: "attention_backward";
      readonly gradOutput: Operand<S>;
      readonly gradLogSumExp?: Operand<S>;
      readonly gradQuery: Operand<S>;
      readonly gradKey: Operand<S>;
      readonly gradValue: Operand<S>;
      /** [B, H, L, S]; every element is written. */
      readonly gradBias?: Operand<S>;
    } & AttentionProblem<S>)
  /** A program of the kernel language. Each of its buffers is an operand of one axis, with stride 1; it may be empty. */
  | {
      readonly kind: "block";
      readonly program: BlockProgram;
      readonly pointers: readonly Operand<S>[];
      readonly grid: readonly S[];
      readonly sizes: readonly S[];
    }
  | ({ readonly kind: "spmm" } & SpmmProblem<S>)
  /** An inclusive scan along the middle axis of [outer, length, inner]. The dtype is 32 or 64 bits wide. */
  | { readonly kind: "scan"; readonly combiner: Combiner; readonly input: Operand<S>; readonly output: Operand<S> }
  /**
   * A stable sort of each row of [rows, length], giving the int64 positions that sort it. NaN is the largest
   * value, and -0 equals 0. The dtype is 32 or 64 bits wide.
   */
  | { readonly kind: "sort"; readonly descending: boolean; readonly input: Operand<S>; readonly output: Operand<S> };

/** Plain data with no names and no origins: equal kernels share their compiled code. */
export type Kernel<S = Extent> = Computation<S> & {
  readonly buffers: readonly KernelBuffer[];
  /** The type of each slot that `scalar` instructions read. */
  readonly scalars: readonly ScalarType[];
};

export type KernelOfKind<K extends Kernel["kind"], S = Extent> = Extract<Kernel<S>, { kind: K }>;

export function loopsOf<S>(computation: Computation<S>): readonly Loop<S>[] {
  if ("loops" in computation) return computation.loops;
  return "loop" in computation ? [computation.loop] : [];
}

export const isProduct = ({ kind }: Pick<Kernel, "kind">): boolean => kind === "matmul" || kind === "matmul_bundle";

/** The strided operands of a template, under their field names. */
export function operandsByName<S>(computation: Computation<S>): [string, Operand<S>][] {
  const fields: [string, unknown][] = Object.entries(computation);
  return fields.filter((field): field is [string, Operand<S>] => "strides" in Object(field[1]));
}

export const resolveExtent = (extent: Extent, sizes: readonly number[]): number =>
  typeof extent === "number" ? extent : sizes[extent.slot];

/** The arithmetic of a product or of attention. Other kernels are bound by memory, and give 0, as does a block mask's unknown share. */
export function productFlops(kernel: Kernel, sizes: readonly number[]): number {
  const count = (extents: readonly Extent[]): number =>
    extents.reduce<number>((total, extent) => total * resolveExtent(extent, sizes), 1);
  if (isProduct(kernel))
    return loopsOf(kernel).reduce(
      (flops, loop) => flops + 2 * dotsOf(loop).length * count(loop.axes.map(({ extent }) => extent)),
      0,
    );
  if (kernel.kind !== "attention" && kernel.kind !== "attention_backward") return 0;
  if (kernel.keyBlocks) return 0;
  const { query, key, value, causal } = kernel;
  const scores = count([...query.sizes.slice(0, 3), key.sizes[2]]) / (causal ? 2 : 1);
  return scores * (count([query.sizes[3]]) + count([value.sizes[3]])) * (kernel.kind === "attention" ? 2 : 5);
}

/** Whether running it twice leaves what running it once does. */
export function isRepeatable(kernel: Kernel): boolean {
  const { buffers } = kernel.kind === "block" ? kernel.program : kernel;
  const bodies = kernel.kind === "block" ? [kernel.program.body] : loopsOf(kernel).map(({ body }) => body);
  return (
    buffers.every(({ access }) => access !== "readwrite") &&
    bodies.every((body) => body.every((store) => store.op !== "store" || store.combiner === undefined))
  );
}

const keys = new WeakMap<Kernel, string>();

/** A cache key that tells apart NaN, the infinities and -0, which JSON does not. */
export function kernelKey(kernel: Kernel): string {
  let key = keys.get(kernel);
  if (key === undefined) {
    key = JSON.stringify(kernel, (_, value: unknown) => {
      if (typeof value !== "number") return value;
      return Object.is(value, -0) ? "-0" : Number.isFinite(value) ? value : String(value);
    });
    keys.set(kernel, key);
  }
  return key;
}

/** Generated code, with the instruction that each line came from. */
export interface Listing {
  readonly language: "loop" | "block" | "triton" | "wgsl" | "wat";
  readonly title: string;
  readonly text: string;
  /** For each line of `text`, a `Ref` into the kernel's loop, or -1 for scaffolding. */
  readonly lineInstructions: readonly number[];
}
