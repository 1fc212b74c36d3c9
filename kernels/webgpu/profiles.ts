import type { GpuFamily } from "../../engine/backend/runtime/webgpu/shader.ts";
import type { AttentionTile } from "./attention/blocks.ts";
import type { MatrixAttentionTile } from "./attention/matrix-blocks.ts";
import type { MatrixTile } from "./matmul/matrix-tiles.ts";
import type { Tile } from "./tile.ts";

export interface Rated<T> {
  readonly tile: T;
  /** An estimate of its speed if it never waited, where that of the family's usual float32 tile is about 1. */
  readonly rate: number;
  /** How many of its workgroups a unit runs at once. On an H100 under Vulkan they share just 48 KiB of memory. */
  readonly resident: number;
  /**
   * What it needs of the operands. With `vectors` it has no registers left for one that is read an element at a time.
   * With `elements` its slab is too shallow for any other.
   */
  readonly needs?: "vectors" | "elements";
  /** Its code is so long that it pays only for one float32 product in a dispatch. */
  readonly isForOne?: boolean;
}

/** Tuning for one family of GPUs. Every table has entries that fit WebGPU's default limits. */
export interface Profile {
  /** How many cores (SMs, compute units) to keep busy. WebGPU does not tell, so it is a large member's count. */
  readonly units: number;
  /** How many threads a unit needs to reach its speed. */
  readonly threadsPerUnit: number;
  /** In multiply-adds of one unit: of a further dispatch, of writing one result, and of a thread's wait for one element. */
  readonly dispatchCost: number;
  readonly storeCost: number;
  readonly latency: number;
  /** The workgroup size of the kernels without tiles: a power of 4. */
  readonly threads: number;
  /** How far the loops of thin products are unrolled. */
  readonly loadsInFlight: number;
  readonly matmul: readonly Rated<Tile>[];
  readonly matrixMatmul: readonly Rated<MatrixTile>[];
  /** From the largest to the smallest. */
  readonly attention: readonly AttentionTile[];
  readonly attentionBackward: readonly AttentionTile[];
  readonly matrixAttention: readonly MatrixAttentionTile[];
  readonly matrixAttentionBackward: readonly MatrixAttentionTile[];
}

type Block = readonly [rows: number, columns: number, depth: number];
type Part = readonly [rows: number, columns: number];

export function registerTile<B extends Tile["buffering"]>(
  [rows, columns, depth]: Block,
  [threadRows, threadColumns]: Part,
  buffering: B,
): Tile & { buffering: B } {
  return { rows, columns, depth, threadRows, threadColumns, buffering };
}

export function matrixTile([rows, columns, depth]: Block, part: Part, buffering: Tile["buffering"]): MatrixTile {
  return { rows, columns, depth, subgroupRows: part[0], subgroupColumns: part[1], buffering };
}

export const attentionTile = (
  block: Block,
  part: Part,
  width: number,
  buffering: AttentionTile["buffering"] = "none",
): AttentionTile => ({ ...registerTile(block, part, buffering), width });

/** 64, 96 and 128 sums a thread. */
const SHALLOW = registerTile([128, 128, 8], [8, 8], "double");
const TALL: Tile = { ...registerTile([128, 64, 16], [8, 8], "prefetch"), transposes: true };
const WIDE: Tile = { ...registerTile([128, 96, 16], [8, 12], "prefetch"), transposes: true };
const LARGE: Tile = { ...registerTile([128, 128, 16], [8, 16], "prefetch"), transposes: true };
/** 32 sums a thread. */
const MEDIUM = registerTile([64, 64, 16], [4, 8], "prefetch");
/** 16 sums a thread. */
const SMALL = registerTile([32, 32, 16], [4, 4], "prefetch");
const FLAT = registerTile([16, 64, 16], [4, 4], "prefetch");
const LIGHT = registerTile([64, 64, 16], [4, 4], "none");

const ATTENTION = attentionTile([64, 64, 16], [4, 8], 128, "prefetch");
const ATTENTION_BACKWARD = attentionTile([64, 64, 16], [4, 8], 64, "prefetch");
const SMALL_ATTENTION = attentionTile([32, 32, 16], [4, 4], 64);

type Limits = Pick<Rated<unknown>, "needs" | "isForOne">;

const rated = <T>(...entries: (readonly [tile: T, rate: number, resident?: number, limits?: Limits])[]): Rated<T>[] =>
  entries.map(([tile, rate, resident = 4, limits]) => ({ tile, rate, resident, ...limits }));

const NVIDIA: Profile = {
  units: 132,
  threadsPerUnit: 384,
  dispatchCost: 670_000,
  storeCost: 48,
  latency: 1650,
  threads: 256,
  loadsInFlight: 4,
  matmul: rated<Tile>(
    [TALL, 1.32, 3],
    [WIDE, 1.18, 2, { needs: "vectors" }],
    [LARGE, 1.28, 2, { needs: "vectors", isForOne: true }],
    [SHALLOW, 1.13, 2, { needs: "elements" }],
    [MEDIUM, 1.15],
    [registerTile([32, 64, 32], [4, 4], "prefetch"), 0.94, 3],
    [SMALL, 0.92, 10],
    [FLAT, 0.65, 8],
  ),
  matrixMatmul: rated(
    [matrixTile([128, 128, 32], [64, 64], "none"), 9.1, 2, { needs: "vectors" }],
    [matrixTile([128, 128, 64], [64, 32], "prefetch"), 5.7, 1],
    [matrixTile([128, 64, 32], [64, 32], "none"), 6.3, 3],
    [matrixTile([64, 64, 32], [32, 32], "prefetch"), 4.24],
    [matrixTile([64, 32, 64], [16, 16], "prefetch"), 2.4, 3],
  ),
  attention: [ATTENTION, SMALL_ATTENTION],
  attentionBackward: [ATTENTION_BACKWARD, SMALL_ATTENTION],
  matrixAttention: [
    { rows: 96, columns: 32, leastPerUnit: 5 },
    { rows: 64, columns: 16, leastPerUnit: 2 },
    { rows: 64, columns: 32, leastPerUnit: 0 },
  ],
  matrixAttentionBackward: [{ rows: 64, columns: 16, leastPerUnit: 0 }],
};

/** 256 registers a thread, as on NVIDIA. Every workgroup is whole subgroups of 32 or of 64. */
const AMD: Profile = { ...NVIDIA, units: 60, threadsPerUnit: 512 };

/** A thread has at most 128 registers, and fewer leave room for more threads, so the largest blocks are left out. */
const APPLE: Profile = {
  ...NVIDIA,
  units: 20,
  threadsPerUnit: 512,
  matmul: rated<Tile>([MEDIUM, 1], [LIGHT, 0.9], [SMALL, 0.65], [FLAT, 0.6]),
  matrixMatmul: rated([matrixTile([64, 64, 32], [32, 32], "prefetch"), 1.5]),
  attention: [SMALL_ATTENTION],
  attentionBackward: [SMALL_ATTENTION],
  matrixAttention: [],
  matrixAttentionBackward: [],
};

/** At a width of 16 a thread has 64 registers. */
const INTEL: Profile = {
  ...APPLE,
  units: 16,
  matmul: rated<Tile>([LIGHT, 1], [MEDIUM, 0.95], [SMALL, 0.7], [FLAT, 0.65]),
};

/** Few cores, few registers and small workgroups. */
const MOBILE: Profile = {
  ...APPLE,
  units: 6,
  threadsPerUnit: 256,
  threads: 64,
  loadsInFlight: 2,
  matmul: rated<Tile>([SMALL, 1], [FLAT, 0.9]),
  matrixMatmul: [],
};

const SOFTWARE_ATTENTION: AttentionTile = { ...attentionTile([16, 16, 4], [4, 4], 32), rolled: true };

/** The time goes into compiling, so all is small and stays in loops. */
const SOFTWARE: Profile = {
  units: 2,
  threadsPerUnit: 16,
  dispatchCost: 100_000,
  storeCost: 4,
  latency: 0,
  threads: 64,
  loadsInFlight: 1,
  matmul: [{ tile: { ...registerTile([32, 32, 8], [4, 4], "none"), rolled: true }, rate: 1, resident: 1 }],
  matrixMatmul: [],
  attention: [SOFTWARE_ATTENTION],
  attentionBackward: [SOFTWARE_ATTENTION],
  matrixAttention: [],
  matrixAttentionBackward: [],
};

export const PROFILES: Readonly<Record<GpuFamily, Profile>> = {
  nvidia: NVIDIA,
  amd: AMD,
  intel: INTEL,
  apple: APPLE,
  mobile: MOBILE,
  generic: APPLE,
  software: SOFTWARE,
};
