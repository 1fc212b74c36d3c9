import { invariant } from "../../../engine/core/errors.ts";
import { resolveExtent } from "../../../engine/ir/kernel.ts";
import type { GpuCapabilities, Recipe } from "../../../engine/backend/runtime/webgpu/shader.ts";
import type { Profile } from "../profiles.ts";
import { matrixUnitOf } from "../subgroup-matrix.ts";
import type { Expr } from "../../../engine/ir/thread.ts";
import * as e from "../../../engine/ir/thread-expressions.ts";
import { RecipeBuilder, roundUp, type Stage, type TemplateBuilder } from "../template.ts";
import { threadsOf } from "../tile.ts";
import { STATISTICS_LANES, buildKeyGradients, buildQueryGradient, buildStatistics, keySliceCount } from "./backward.ts";
import { type AttentionTile, attentionTileBytes, sliceCount } from "./blocks.ts";
import { buildDecode, buildDecodeMerge } from "./decode.ts";
import { buildForward } from "./forward.ts";
import { type AttentionKernel, type BackwardKernel, partWords, type Widths } from "./head.ts";
import { type MatrixVariant, fitsMatrixVariant, matrixThreads } from "./matrix-blocks.ts";
import { buildMatrixForward, buildMatrixKeyGradients, buildMatrixQueryGradient } from "./matrix-passes.ts";

/** Up to this many queries go through the decoding kernel, one by one. */
const FEW_QUERIES = 4;
const SMALL_WORKGROUP = 64;
/** Of keys. It is a multiple of every tile's columns. */
const LEAST_SHARE = 64;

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

/** Adds a forward pass whose workgroups each take `share` keys, and the merging of those if they are not all. */
function addShared(
  recipe: RecipeBuilder,
  kernel: AttentionKernel,
  { heads, queries, keys, widths }: Shape,
  share: number,
  stage: Omit<Stage, "build"> & { build(builder: TemplateBuilder, split: boolean): void },
): void {
  const [rows, splits] = [heads * queries, Math.ceil(keys / share)];
  const split = splits > 1;
  const scratch = split ? { parts: recipe.temporary(rows * splits * partWords(widths)) } : undefined;
  recipe.add({
    ...stage,
    variant: [stage.variant, split],
    workgroups: stage.workgroups * splits,
    parameters: { splits, share },
    scratch,
    build: (builder) => stage.build(builder, split),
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

function addDecode(
  recipe: RecipeBuilder,
  kernel: AttentionKernel,
  shape: Shape,
  { threads, loadsInFlight }: Profile,
): void {
  const variant = { widths: shape.widths, inFlight: loadsInFlight ** 2 };
  addShared(recipe, kernel, shape, threads, {
    label: "attention for few queries",
    variant,
    threads,
    workgroups: shape.heads * shape.queries,
    build: (builder, split) => buildDecode(builder, kernel, variant, split),
  });
}

/** Too few workgroups to fill the device would each take long over all the keys. */
function shareOfKeys(kernel: AttentionKernel, { keys }: Shape, workgroups: number, profile: Profile): number {
  const splits = Math.min(Math.floor((3 * profile.units) / workgroups), Math.floor(keys / LEAST_SHARE));
  return splits < 2 || keys < 4 * LEAST_SHARE || kernel.lengths ? keys : roundUp(keys / splits, LEAST_SHARE);
}

/** Gives nothing unless the operands are float16, and the device has matrices and the memory for this width. */
function matrixVariantOf(
  recipe: RecipeBuilder,
  kernel: AttentionKernel,
  { heads, queries, widths }: Shape,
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
  const backward = kernel.kind === "attention_backward";
  const fitting = (backward ? profile.matrixAttentionBackward : profile.matrixAttention)
    .map((tile) => ({ tile, unit, widths, packed, blocks: backward ? 2 : 1 }))
    .filter((variant) => fitsMatrixVariant(variant, capabilities));
  return (
    fitting.find(({ tile }) => heads * Math.ceil(queries / tile.rows) >= tile.leastPerUnit * profile.units) ??
    fitting.at(-1)
  );
}

function addForward(recipe: RecipeBuilder, kernel: AttentionKernel, shape: Shape, profile: Profile): void {
  const { heads, queries, widths } = shape;
  const variant = matrixVariantOf(recipe, kernel, shape, profile);
  if (variant) {
    const workgroups = heads * Math.ceil(queries / variant.tile.rows);
    return addShared(recipe, kernel, shape, shareOfKeys(kernel, shape, workgroups, profile), {
      label: "flash attention on subgroup matrices",
      variant,
      threads: matrixThreads(variant),
      workgroups,
      build: (builder, split) => buildMatrixForward(builder, kernel, variant, split),
    });
  }
  const count = (tile: AttentionTile): number =>
    heads * Math.ceil(queries / tile.rows) * sliceCount(tile, widths.value);
  const shareOf = (tile: AttentionTile): number => shareOfKeys(kernel, shape, count(tile), profile);
  const isEnough = (tile: AttentionTile): boolean =>
    count(tile) * Math.ceil(shape.keys / shareOf(tile)) >= 0.9 * profile.units;
  const tile = chooseTile(profile.attention, shape, recipe.capabilities, isEnough);
  addShared(recipe, kernel, shape, shareOf(tile), {
    label: "flash attention",
    variant: [widths, tile],
    threads: threadsOf(tile),
    workgroups: count(tile),
    build: (builder, split) => buildForward(builder, kernel, tile, widths, split),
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
  const variant = matrixVariantOf(recipe, kernel, shape, profile);
  if (variant) {
    const [ofQueries, ofKeys] = [buildMatrixQueryGradient, buildMatrixKeyGradients].map((build, i): Pass => ({
      workgroups: heads * Math.ceil([queries, keys][i] / variant.tile.rows),
      build: (builder, group) => build(builder, kernel, variant, group),
    }));
    const stage = { label: ", on subgroup matrices", variant, threads: matrixThreads(variant), scratch };
    return addPasses(recipe, kernel, profile, stage, [ofQueries, ofKeys]);
  }
  const count = (tile: AttentionTile): number => heads * Math.ceil(queries / tile.rows) * sliceCount(tile, widths.key);
  const tile = chooseTile(
    profile.attentionBackward,
    shape,
    recipe.capabilities,
    (own) => 2 * count(own) >= profile.units,
  );
  const [ofQueries, ofKeys] = [buildQueryGradient, buildKeyGradients].map((build, i): Pass => ({
    workgroups: i === 0 ? count(tile) : heads * Math.ceil(keys / tile.columns) * keySliceCount(tile, widths),
    // Together they have seven products, which unrolled would take a second to build.
    build: (builder, group, isJoined) =>
      build(builder, kernel, isJoined ? { ...tile, rolled: true } : tile, widths, group),
  }));
  addPasses(recipe, kernel, profile, { label: "", variant: [widths, tile], threads: threadsOf(tile), scratch }, [
    ofQueries,
    ofKeys,
  ]);
}

interface Pass {
  readonly workgroups: number;
  build(builder: TemplateBuilder, group: Expr, isJoined?: boolean): void;
}

/** The two passes are independent. Where neither fills the device, they take turns in one dispatch. */
function addPasses(
  recipe: RecipeBuilder,
  kernel: BackwardKernel,
  profile: Profile,
  stage: Omit<Stage, "workgroups" | "build">,
  passes: readonly [queries: Pass, keys: Pass],
): void {
  const most = Math.max(...passes.map(({ workgroups }) => workgroups));
  const fits = kernel.buffers.length + 1 <= recipe.capabilities.maxStorageBuffers;
  if (!fits || most * stage.threads > 2 * profile.units * profile.threadsPerUnit) {
    return passes.forEach(({ workgroups, build }, i) =>
      recipe.add({
        ...stage,
        label: `attention backward: ${["queries", "keys and values"][i]}${stage.label}`,
        workgroups,
        build: (builder) => build(builder, builder.linearGroup),
      }),
    );
  }
  recipe.add({
    ...stage,
    label: `attention backward${stage.label}`,
    workgroups: 2 * most,
    build(builder) {
      builder.call("build_quickly");
      const group = builder.let("own_group", e.shr(builder.linearGroup, 1));
      const [ofQueries, ofKeys] = passes.map(
        ({ build }) =>
          () =>
            build(builder, group, true),
      );
      builder.if(e.eq(e.and(builder.linearGroup, 1), 0), ofKeys, ofQueries);
    },
  });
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
  else if (queries <= FEW_QUERIES) addDecode(recipe, kernel, shape, profile);
  else addForward(recipe, kernel, shape, profile);
  return recipe.finish();
}
