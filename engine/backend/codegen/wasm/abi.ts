import type { DType } from "../../../core/dtype.ts";
import type { Kernel } from "../../../ir/kernel.ts";
import type { Extent, ScalarType } from "../../../ir/loop.ts";
import type { FunctionBuilder } from "./builder.ts";
import { access, type Expr, type Int, op } from "./expression.ts";

/**
 * How generated code meets the runtime. A module exports `run(begin, end, scratch)`, which does a range of its
 * tasks; `scratch` is memory of the calling thread. Arguments lie at fixed addresses, where all threads see them.
 * The first bytes of memory are never written: a load that is masked off reads there.
 */
export const ENTRY = "run";

/** An index out of range: a flag (`i32`), then at +8 the index and at +16 the limit (`i64`). */
export const FAULT_ADDRESS = 256;
/** Two `i32`s: the address of a launch's workspace or 0, and whether an earlier launch has filled it. */
export const WORKSPACE_ADDRESS = 384;
/** Up to `PARAMETERS_ADDRESS`, for the thread pool. */
export const CONTROL_ADDRESS = 512;
/** `i32`s that a template derives from the sizes, such as its block lengths. */
export const PARAMETERS_ADDRESS = 3840;
/** `i32` addresses. */
export const BUFFERS_ADDRESS = 4096;
export const MAX_BUFFERS = 1024;
/** `i32` values. */
export const SIZES_ADDRESS = BUFFERS_ADDRESS + 4 * MAX_BUFFERS;
export const MAX_SIZES = 6144;
/** An `i64` is itself, and every other type is an `f64`. */
export const SCALARS_ADDRESS = SIZES_ADDRESS + 4 * MAX_SIZES;
export const MAX_SCALARS = 4000;
export const HEAP_ADDRESS = 65536;
/** A vector load may pass either end of a buffer by this much; the extra lanes are ignored. */
export const OVERREAD_BYTES = 256;

export interface BufferBinding {
  readonly dtype: DType;
  readonly address: Int;
}

/** Where a loop's buffers and scalars are, inside one function. */
export interface Bindings {
  buffer(index: number): BufferBinding;
  scalar(slot: number, type: ScalarType): Expr;
}

/** A kernel's arguments, each read once at the start of the function that uses it. */
export class Arguments implements Bindings {
  private readonly f: FunctionBuilder;
  private readonly buffers: Kernel["buffers"];
  private readonly known: ReadonlyMap<number, number>;
  private readonly words = new Map<number, Expr>();

  /** `known` has the size slots that the code is specialised for. */
  constructor(f: FunctionBuilder, buffers: Kernel["buffers"], known: ReadonlyMap<number, number>) {
    this.f = f;
    this.buffers = buffers;
    this.known = known;
  }

  buffer(index: number): BufferBinding {
    return { dtype: this.buffers[index].dtype, address: this.word(BUFFERS_ADDRESS + 4 * index) };
  }

  size(extent: Extent): Int {
    if (typeof extent === "number") return extent;
    return this.known.get(extent.slot) ?? this.word(SIZES_ADDRESS + 4 * extent.slot);
  }

  workspace(): Expr {
    return this.word(WORKSPACE_ADDRESS);
  }

  workspaceReady(): Expr {
    return this.word(WORKSPACE_ADDRESS + 4);
  }

  parameter(position: number): Expr {
    return this.word(PARAMETERS_ADDRESS + 4 * position);
  }

  scalar(slot: number, type: ScalarType): Expr {
    if (type === "i64") return access("i64.load", 0, SCALARS_ADDRESS + 8 * slot);
    const value = access("f64.load", 0, SCALARS_ADDRESS + 8 * slot);
    if (type === "f64") return value;
    if (type === "f32") return op("f32.demote_f64", value);
    return op("i32.wrap_i64", op("i64.trunc_sat_f64_s", value));
  }

  private word(address: number): Expr {
    const { f } = this;
    let word = this.words.get(address);
    if (!word) this.words.set(address, (word = f.into(f.body, () => f.let(access("i32.load", 0, address)))));
    return word;
  }
}
