import type { Listing } from "../../../ir/kernel.ts";
import type { ScalarType } from "../../../ir/loop.ts";

/**
 * One compute shader with the entry point `main`. All its resources are in group 0. With `n = bindings.length`:
 *
 * - `@binding(i)`, `i < n`: storage, `read` or `read_write` as `bindings[i]` says. The shader need not use them all.
 * - `@binding(n)`: a uniform of `uniformWords` 32-bit words (a struct of scalars, or an array of `vec4u`), if not 0.
 * - `@binding(n + 1)`: the error record, an `array<atomic<i32>, 4>` in `read_write` storage, if `reportsErrors`.
 *   The first bad index wins: `if (atomicExchange(&errors[0], 1) == 0)`, store the index to `[1]` and its limit to `[2]`.
 *   The index is `[1] + 2^32 · [3]`, both signed.
 *
 * Shaders with the same `code` share a pipeline, and a `Shader` object that was seen before costs no hashing.
 */
export interface Shader {
  /** Names it in error messages. */
  readonly label: string;
  readonly code: string;
  readonly bindings: readonly ("read" | "read_write")[];
  readonly uniformWords: number;
  readonly reportsErrors: boolean;
}

/** What a cache of shaders holds on to. A program that compiles ever new kernels must not keep them all. */
export const KEPT_SHADERS = 4096;

/** A shader that rounds to float16 may declare this. The runtime makes it true where `pack2x16float` is exact. */
export const EXACT_PACKING = "fn packing_is_exact() -> bool { return false; }";

/** A uniform word that takes one of the kernel's scalars at each run: a float's bits, or an integer. An `i64` takes the next word too. */
export interface ScalarWord {
  readonly word: number;
  readonly slot: number;
  readonly type: ScalarType;
}

export interface Dispatch {
  readonly shader: Shader;
  /** For each binding, a position in the kernel's buffers followed by the recipe's temporaries. */
  readonly buffers: readonly number[];
  /** `shader.uniformWords` integers: sizes, strides and offsets. Those that `scalars` names are overwritten. */
  readonly words: readonly number[];
  readonly scalars: readonly ScalarWord[];
  /** Each is at most `GpuCapabilities.maxWorkgroupsPerAxis`. */
  readonly workgroups: readonly [number, number, number];
}

/** A length in 32-bit words, or a multiple of the length of one of the kernel's buffers. */
export type Temporary = number | { readonly like: number; readonly times: number };

export const bytesOfTemporary = (size: Temporary, buffers: readonly { readonly bytes: number }[]): number =>
  typeof size === "number" ? 4 * size : size.times * buffers[size.like].bytes;

/** A kernel at known sizes, as plain data. `WebGpuRuntime.createLaunch` makes it runnable. */
export interface Recipe {
  /** In order; each sees what the earlier ones wrote. */
  readonly dispatches: readonly Dispatch[];
  /** Scratch buffers, which start with any content. */
  readonly temporaries: readonly Temporary[];
  /** Whether running it again changes nothing. */
  readonly isRepeatable?: boolean;
  listings(): Listing[];
}

export type GpuFamily = "nvidia" | "amd" | "intel" | "apple" | "mobile" | "software" | "generic";

/** A shape of subgroup matrix product with float16 operands and a float32 result. */
export interface MatrixShape {
  readonly rows: number;
  readonly columns: number;
  readonly depth: number;
}

/** What generated code may rely on. */
export interface GpuCapabilities {
  readonly family: GpuFamily;
  /** Storage bindings of one shader, with the error record and temporaries counted. */
  readonly maxStorageBuffers: number;
  readonly maxWorkgroupBytes: number;
  readonly maxThreads: number;
  readonly maxWorkgroupsPerAxis: number;
  readonly shaderFloat16: boolean;
  /** Whether WGSL has `dot4I8Packed` and `pack4xI8`. */
  readonly packedDot?: boolean;
  /** Present with the `subgroups` feature. A shader may run at any size in this range. */
  readonly subgroupSizes?: readonly [number, number];
  /** Present where subgroup matrices and `shader-f16` both are. */
  readonly matrixShape?: MatrixShape;
}
