import { type KernelCase, Random, attentionCase, bundleCase, momentsCase, productCase } from "../../testing/index.ts";
import type { MatrixTile } from "../matmul/matrix-tiles.ts";
import { PROFILES, type Profile } from "../profiles.ts";
import type { Tile } from "../tile.ts";

/** Tuning that leaves one tile to choose, and a ragged problem that spans several of them. */
export interface TileCase {
  readonly name: string;
  readonly tuning: Partial<Profile>;
  readonly testCase: KernelCase;
}

function distinct<T>(listOf: (profile: Profile) => readonly T[]): T[] {
  const all = Object.values(PROFILES).flatMap(listOf);
  return [...new Map(all.map((tile) => [JSON.stringify(tile), tile])).values()];
}

const nameOf = (tile: object): string => Object.values(tile).join(" ");

function productFor(
  tile: { rows: number; columns: number; depth: number },
  dtype: "float32" | "float16",
  random: Random,
  isJoined: boolean,
): KernelCase {
  const step = random.pick([1, 4, 8]);
  const [m, n, k] = [tile.rows, tile.columns, 2 * tile.depth].map((size) => size + step * random.integer(1, 3));
  const layout = random.pick(["nn", "nt", "tn", "tt"] as const);
  const epilogue = random.pick(["plain", "transposed", "accumulating"] as const);
  const slots = random.chance(0.5);
  if (!isJoined) return productCase(m, n, k, { layout, epilogue, dtype, slots });
  const members = [
    { rows: m, columns: n, layout, total: random.pick(["left", "right"] as const) },
    { rows: 16 + step, columns: 2 * n, layout: random.pick(["nt", "tn"] as const), total: "left" as const },
  ];
  return bundleCase(members, k, dtype, slots);
}

/** A tile's product, and its moments of rows or of columns. */
function productCases(tile: Tile | MatrixTile, tuning: Partial<Profile>, random: Random, seed: number): TileCase[] {
  const [name, dtype] = [`matmul ${nameOf(tile)}`, "subgroupRows" in tile ? "float16" : "float32"] as const;
  const sizes = [2, tile.rows + random.integer(1, 9), tile.columns + 4 * random.integer(1, 3), tile.depth];
  return [
    { name, tuning, testCase: productFor(tile, dtype, random, seed % 2 === 0) },
    { name: `${name}, moments`, tuning, testCase: momentsCase(sizes, seed % 2 === 0 ? "row" : "column", dtype) },
  ];
}

function attentionFor(
  tile: { rows: number; columns: number },
  dtype: "float32" | "float16",
  backward: boolean,
  random: Random,
): KernelCase {
  const [queries, keys] = [tile.rows, tile.columns].map((size) => size + random.integer(1, 9));
  const shape = [1, 2, queries, keys, random.pick([12, 24, 40])] as const;
  return attentionCase({ shape, dtype, causal: random.chance(0.6), slots: random.chance(0.5) }, backward);
}

/** Cases for each tile of every profile; an even seed joins products. With `rolled`, the steps of a slab stay a loop, which builds sooner. */
export function registerTileCases(seed: number, rolled: boolean): TileCase[] {
  const random = new Random(seed);
  const shaped = <T>(tile: T): T => (rolled ? { ...tile, rolled } : tile);
  return [
    ...distinct(({ matmul }) => matmul.map(({ tile }) => tile)).flatMap((tile) =>
      productCases(tile, { matmul: [{ tile: shaped(tile), rate: 1, resident: 1 }] }, random, seed),
    ),
    ...(["attention", "attentionBackward"] as const).flatMap((pass) =>
      distinct((profile) => profile[pass]).map((tile) => ({
        name: `${pass} ${nameOf(tile)}`,
        tuning: { [pass]: [shaped(tile)] },
        testCase: attentionFor(tile, "float32", pass === "attentionBackward", random),
      })),
    ),
  ];
}

/** The same for the tiles on subgroup matrices. */
export function matrixTileCases(seed: number): TileCase[] {
  const random = new Random(seed);
  return [
    ...distinct(({ matrixMatmul }) => matrixMatmul.map(({ tile }) => tile)).flatMap((tile) =>
      productCases(tile, { matmul: [], matrixMatmul: [{ tile, rate: 1, resident: 1 }] }, random, seed),
    ),
    {
      name: "matmul with int8 weights",
      tuning: { matmul: [], matrixMatmul: PROFILES.nvidia.matrixMatmul },
      testCase: productCase(72, 40, 63 + seed, { layout: "nt", dtype: "float16", quantized: true }),
    },
    ...(["matrixAttention", "matrixAttentionBackward"] as const).flatMap((pass) =>
      distinct((profile) => profile[pass]).map((tile) => ({
        name: `${pass} ${nameOf(tile)}`,
        tuning: { [pass]: [tile] },
        testCase: attentionFor(tile, "float16", pass === "matrixAttentionBackward", random),
      })),
    ),
  ];
}
