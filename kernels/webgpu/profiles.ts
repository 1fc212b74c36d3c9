import type { GpuFamily } from "../../engine/runtime/webgpu/shader.ts";
import type { AttentionTile } from "./attention/blocks.ts";
import type { MatrixAttentionTile } from "./attention/matrix-blocks.ts";
import type { MatrixTile } from "./matmul/matrix-tiles.ts";
import type { Tile } from "./tile.ts";

export interface Rated<T> {
  readonly tile: T;
  /** Its speed on a large product, where that of the family's best float32 tile is 1. */
  readonly rate: number;
}

/** Tuning for one family of GPUs. Every table has entries that fit WebGPU's default limits. */
export interface Profile {
  /** How many cores (SMs, compute units) to keep busy. WebGPU does not tell, so it is a large member's count. */
  readonly units: number;
  /** How many threads of a tiled kernel a unit needs to reach its speed. */
  readonly threadsPerUnit: number;
  /** In multiply-adds of one unit: of a further dispatch, and of writing one result. */
  readonly dispatchCost: number;
  readonly storeCost: number;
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

export const attentionTile = (block: Block, part: Part, width: number): AttentionTile => ({
  ...registerTile(block, part, "none"),
  width,
});

const SMALL_ATTENTION = attentionTile([32, 32, 16], [4, 4], 64);

const NVIDIA: Profile = {
  units: 132,
  threadsPerUnit: 384,
  dispatchCost: 1_500_000,
  storeCost: 40,
  threads: 256,
  loadsInFlight: 4,
  matmul: [
    { tile: registerTile([128, 128, 16], [8, 8], "prefetch"), rate: 1 },
    { tile: registerTile([128, 64, 16], [8, 8], "prefetch"), rate: 0.92 },
    { tile: registerTile([64, 64, 16], [4, 8], "prefetch"), rate: 0.75 },
    { tile: registerTile([32, 32, 16], [4, 4], "prefetch"), rate: 0.45 },
    { tile: registerTile([16, 64, 16], [4, 4], "prefetch"), rate: 0.4 },
  ],
  matrixMatmul: [
    { tile: matrixTile([128, 128, 32], [64, 64], "prefetch"), rate: 4 },
    { tile: matrixTile([64, 64, 32], [32, 32], "prefetch"), rate: 2.5 },
  ],
  attention: [attentionTile([64, 64, 32], [4, 8], 128), SMALL_ATTENTION],
  attentionBackward: [attentionTile([64, 64, 32], [4, 8], 64), SMALL_ATTENTION],
  matrixAttention: [
    { rows: 64, columns: 64, buffering: "prefetch" },
    { rows: 64, columns: 32, buffering: "prefetch" },
  ],
};

const SOFTWARE_ATTENTION: AttentionTile = { ...attentionTile([16, 16, 4], [4, 4], 32), rolled: true };

/** The time goes into compiling, so all is small and stays in loops. */
const SOFTWARE: Profile = {
  units: 2,
  threadsPerUnit: 16,
  dispatchCost: 100_000,
  storeCost: 4,
  threads: 64,
  loadsInFlight: 1,
  matmul: [{ tile: { ...registerTile([32, 32, 8], [4, 4], "none"), rolled: true }, rate: 1 }],
  matrixMatmul: [],
  attention: [SOFTWARE_ATTENTION],
  attentionBackward: [SOFTWARE_ATTENTION],
  matrixAttention: [],
};

export const PROFILES: Readonly<Record<GpuFamily, Profile>> = {
  nvidia: NVIDIA,
  amd: NVIDIA,
  intel: NVIDIA,
  apple: NVIDIA,
  mobile: NVIDIA,
  generic: NVIDIA,
  software: SOFTWARE,
};
