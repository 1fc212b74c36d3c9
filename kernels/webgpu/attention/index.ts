import { invariant } from "../../../engine/core/errors.ts";
import { resolveExtent } from "../../../engine/ir/kernel.ts";
import type { GpuCapabilities, Recipe } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import { RecipeBuilder } from "../template.ts";
import { threadsOf } from "../tile.ts";
import { STATISTICS_LANES, buildKeyGradients, buildQueryGradient, buildStatistics, keySliceCount } from "./backward.ts";
import { type AttentionTile, attentionTileBytes, sliceCount } from "./blocks.ts";
import { buildDecode, buildDecodeMerge, partWords } from "./decode.ts";
import { buildForward } from "./forward.ts";
import type { AttentionKernel, BackwardKernel, Widths } from "./head.ts";
import { type MatrixVariant, fitsMatrixVariant, matrixThreads } from "./matrix-blocks.ts";
import { buildMatrixForward, buildMatrixKeyGradients, buildMatrixQueryGradient } from "./matrix-passes.ts";

/** Up to this many queries go through the decoding kernel, one by one. */
const FEW_QUERIES = 4;
const SMALL_WORKGROUP = 64;

interface Shape {
  /** Over the whole batch. */
  readonly heads: number;
  readonly queries: number;
  readonly keys: number;
  readonly widths: Widths;
}

/** The first tile that fits and gives every unit of the device some work, or else the last that fits. */
function chooseTile(
  tiles: readonly AttentionTile[],
  { widths }: Shape,
  capabilities: GpuCapabilities,
  enough: (tile: AttentionTile) => boolean,
): AttentionTile {
  const fitting = tiles.filter(
    (tile) =>
      threadsOf(tile) <= capabilities.maxThreads &&
      [widths.key, widths.value].every((width) => attentionTileBytes(tile, width) <= capabilities.maxWorkgroupBytes),
  );
  invariant(fitting.length > 0, "no attention tile fits the device");
  return fitting.find(enough) ?? fitting[fitting.length - 1];
}

function addDecode(recipe: RecipeBuilder, kernel: AttentionKernel, shape: Shape, threads: number): void {
  const { widths } = shape;
  const rows = shape.heads * shape.queries;
  const splits = Math.ceil(shape.keys / threads);
  const split = splits > 1;
  const scratch = split ? { parts: recipe.temporary(rows * splits * partWords(widths)) } : undefined;
  recipe.add({
    label: "attention for few queries",
    variant: [widths, split],
    threads,
    workgroups: rows * splits,
    parameters: { splits },
    scratch,
    build: (builder) => buildDecode(builder, kernel, widths, split),
  });
  if (!split) return;
  recipe.add({
    label: "attention: merge of splits",
    variant: widths,
    threads: SMALL_WORKGROUP,
    workgroups: Math.ceil((rows * Math.ceil(widths.value / 4)) / SMALL_WORKGROUP),
    parameters: { splits },
    scratch,
    build: (builder) => buildDecodeMerge(builder, kernel, widths),
  });
}

/** Gives nothing unless the operands are float16, and the device has matrices and the memory for this width. */
function matrixVariantOf(
  recipe: RecipeBuilder,
  kernel: AttentionKernel,
  { widths }: Shape,
  profile: Profile,
): MatrixVariant | undefined {
  const { capabilities, sizes } = recipe;
  const unit = matrixUnitOf(capabilities);
  if (!unit || kernel.buffers[kernel.query.buffer].dtype !== "float16") return undefined;
  const operands = [kernel.query, kernel.key, kernel.value, ...("gradOutput" in kernel ? [kernel.gradOutput] : [])];
  const packed = operands.every(({ offset, strides, sizes: shape }) => {
    const steps = [offset, shape[3], ...strides.slice(0, 3)].map((extent) => resolveExtent(extent, sizes));
    return resolveExtent(strides[3], sizes) === 1 && steps.every((step) => step % 8 === 0);
  });
  return profile.matrixAttention
    .map((tile) => ({ tile, unit, widths, packed }))
    .find((variant) => fitsMatrixVariant(variant, capabilities));
}

function addForward(recipe: RecipeBuilder, kernel: AttentionKernel, shape: Shape, profile: Profile): void {
  const { heads, queries, widths } = shape;
  const variant = matrixVariantOf(recipe, kernel, shape, profile);
  if (variant) {
    return recipe.add({
      label: "flash attention on subgroup matrices",
      variant,
      threads: matrixThreads(variant),
      workgroups: heads * Math.ceil(queries / variant.tile.rows),
      build: (builder) => buildMatrixForward(builder, kernel, variant),
    });
  }
  const count = (tile: AttentionTile): number =>
    heads * Math.ceil(queries / tile.rows) * sliceCount(tile, widths.value);
  const tile = chooseTile(profile.attention, shape, recipe.capabilities, (own) => count(own) >= profile.units);
  recipe.add({
    label: "flash attention",
    variant: [widths, tile],
    threads: threadsOf(tile),
    workgroups: count(tile),
    build: (builder) => buildForward(builder, kernel, tile, widths),
  });
}

function addBackward(recipe: RecipeBuilder, kernel: BackwardKernel, shape: Shape, profile: Profile): void {
  const { heads, queries, keys, widths } = shape;
  const scratch = { statistics: recipe.temporary(2 * heads * queries) };
  recipe.add({
    label: "attention backward: row statistics",
    variant: widths,
    threads: SMALL_WORKGROUP,
    workgroups: Math.ceil((heads * queries * STATISTICS_LANES) / SMALL_WORKGROUP),
    scratch,
    build: (builder) => buildStatistics(builder, kernel, widths),
  });
  const labels = ["attention backward: queries", "attention backward: keys and values"];
  const variant = matrixVariantOf(recipe, kernel, shape, profile);
  if (variant) {
    return [buildMatrixQueryGradient, buildMatrixKeyGradients].forEach((build, i) =>
      recipe.add({
        label: `${labels[i]}, on subgroup matrices`,
        variant,
        threads: matrixThreads(variant),
        workgroups: heads * Math.ceil([queries, keys][i] / variant.tile.rows),
        scratch,
        build: (builder) => build(builder, kernel, variant),
      }),
    );
  }
  const count = (tile: AttentionTile): number => heads * Math.ceil(queries / tile.rows) * sliceCount(tile, widths.key);
  const tile = chooseTile(profile.attentionBackward, shape, recipe.capabilities, (own) => count(own) >= profile.units);
  [buildQueryGradient, buildKeyGradients].forEach((build, i) =>
    recipe.add({
      label: labels[i],
      variant: [widths, tile],
      threads: threadsOf(tile),
      workgroups: i === 0 ? count(tile) : heads * Math.ceil(keys / tile.columns) * keySliceCount(tile, widths),
      scratch,
      build: (builder) => build(builder, kernel, tile, widths),
    }),
  );
}

export function attentionRecipe(
  kernel: AttentionKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
  profile: Profile,
): Recipe {
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  const [batch, heads, queries, key] = recipe.shapeOf(kernel.query);
  const [, , keys, value] = recipe.shapeOf(kernel.value);
  const shape: Shape = { heads: batch * heads, queries, keys, widths: { key, value } };
  if (kernel.kind === "attention_backward") addBackward(recipe, kernel, shape, profile);
  else if (queries <= FEW_QUERIES) addDecode(recipe, kernel, shape, profile.threads);
  else addForward(recipe, kernel, shape, profile);
  return recipe.finish();
}
