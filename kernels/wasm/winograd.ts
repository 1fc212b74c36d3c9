/**
 * A 3 × 3 convolution of stride 1 by Winograd's F(2 × 2, 3 × 3). Each 4 × 4 patch of the image and each filter is
 * transformed to 16 points, and 16 matrix products over the channels then give 2 × 2 results: 4 multiplications for
 * each instead of 9. Filters are scaled by 4, so that only sums remain and integers stay exact.
 */
import { binary } from "../../engine/backend/codegen/wasm/arithmetic.ts";
import type { BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import type { FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import { loadCompact } from "../../engine/backend/codegen/wasm/elements.ts";
import {
  access,
  add,
  divideUp,
  type Int,
  minimum,
  multiply,
  op,
  shuffle,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import {
  assign,
  constantValue,
  LANE_INDICES,
  LANES,
  type Value,
  valueOf,
  variableOf,
  vectorOf,
} from "../../engine/backend/codegen/wasm/value.ts";
import { bind, type Scope, walk, type Walk } from "../../engine/backend/codegen/wasm/walk.ts";
import { type ByteSource, byteSourceOf, loadBytes, pairColumns } from "./bytes.ts";
import { storesMayCollide } from "./loops.ts";
import { activeValue } from "./pack.ts";
import { type Format, LARGEST_INT16, magnitudeOf, PANEL_ROWS, Panels } from "./panels.ts";
import {
  defineStage,
  flatLength,
  groupWalk,
  lengthOf,
  type Product,
  type Side,
  type SizedProduct,
  type Stage,
  takeBlock,
  ungrouped,
  within,
} from "./product.ts";
import { type Dispatch, divideWork, forEachTask, padTo, type Schedule, type Target } from "./template.ts";
import { importPackedProduct, packedProduct } from "./tile-product.ts";

const POINTS = 16;
/** A strip is four patches side by side, one in each lane: it gives 2 rows of 8 results. */
const STRIP_COLUMNS = 2 * LANES;
const BLOCK_STRIPS = 8;
const BLOCK_FILTERS = 11 * PANEL_ROWS;
const SUMS_ROW_BYTES = 16 * BLOCK_STRIPS;
/** Each point has a plane of each array. The extra cache line keeps the planes in different sets. */
const SUMS_PLANE_BYTES = BLOCK_FILTERS * SUMS_ROW_BYTES + 64;

const PARAMETERS = { strips: 0, filters: 1, filterPlane: 2, imagePlane: 3 } as const;

interface Convolution {
  readonly product: Product;
  readonly format: Format;
  readonly image: Side;
  readonly filters: Side;
  /** Whether taps run against the image's axes, as in a gradient. */
  readonly flipped: boolean;
  /** The image, if it is rows of bytes. */
  readonly bytes?: ByteSource;
}

type Grid = readonly (readonly Value[])[];

/** Applies a transform of one dimension to the rows of a grid, and then to its columns. */
function transformGrid(grid: Grid, transform: (line: readonly Value[]) => Value[]): Grid {
  const turn = (rows: Grid): Grid => rows[0].map((_, column) => rows.map((row) => row[column]));
  return turn(turn(grid.map(transform)).map(transform));
}

function sumsOf(f: FunctionBuilder): Record<"plus" | "minus", (x: Value, y: Value) => Value> {
  return { plus: (x, y) => binary(f, "add", x, y), minus: (x, y) => binary(f, "sub", x, y) };
}

/** The same for lanes that hold two channels, in 16 bits each. */
function pairSumsOf(f: FunctionBuilder): ReturnType<typeof sumsOf> {
  const apply = (name: string) => (x: Value, y: Value) => valueOf(f, "i32", op(name, x.parts[0], y.parts[0]));
  return { plus: apply("i16x8.add"), minus: apply("i16x8.sub") };
}

function pickLanes(f: FunctionBuilder, [x, y]: readonly Value[], lanes: readonly number[]): Value {
  return valueOf(f, x.type, shuffle(vectorOf(f, x), vectorOf(f, y), lanes));
}

const stripCounts = (extents: readonly Int[]): Int[] =>
  extents.map((extent, i) =>
    i < extents.length - 2 ? extent : divideUp(extent, i === extents.length - 1 ? STRIP_COLUMNS : 2),
  );

function stripWalk({ emitter, spans }: Stage, { axes }: Side): Walk {
  const extents = [...emitter.extents];
  stripCounts(axes.map((axis) => extents[axis])).forEach((count, i) => (extents[axes[i]] = emitter.f.let(count)));
  return within(emitter.f, { axes, extents }, spans[0]);
}

/** Four columns of a row, `shift` columns into a strip. Lanes from `limit` on do not exist. */
function bindColumns(f: FunctionBuilder, row: Scope, strip: Scope, shift: number, limit: Int, whole: boolean): Scope {
  const first = f.let(add(multiply(strip.coordinate, STRIP_COLUMNS), shift));
  const left = op("i32x4.splat", subtract(limit, first));
  const active = whole ? undefined : valueOf(f, "bool", op("i32x4.gt_s", left, f.vector("i32", LANE_INDICES)));
  return bind(f, row, strip.axis, first, 0, { axis: strip.axis, active });
}

const fillsStrips = (width: Int): boolean => typeof width === "number" && width % STRIP_COLUMNS === 0;

function transformFilters(stage: Stage, { product, format, filters, flipped }: Convolution): void {
  const { emitter, args, batch, spans, address } = stage;
  const { f } = emitter;
  const { plus, minus } = sumsOf(f);
  const channelAxes = product.depthAxes.slice(0, -2);
  const [tapRow, tapColumn] = product.depthAxes.slice(-2);
  const panels = new Panels(format, "left");
  const panelBytes = f.let(panels.panelBytes(lengthOf(args, product.loop, channelAxes)));
  const taps = flipped ? [2, 1, 0] : [0, 1, 2];
  const filterWalk = within(f, groupWalk(emitter, ungrouped(filters.axes), { vector: true, padding: LANES }), spans[0]);
  walk(f, [batch], filterWalk, (group, cell) => {
    const start = f.let(add(address, panels.cellOffset(add(spans[0].begin, cell), panelBytes)));
    walk(f, group, groupWalk(emitter, ungrouped(channelAxes)), ([scope], channel) => {
      const grid = taps.map((i) =>
        taps.map((j) => activeValue(emitter, bind(f, bind(f, scope, tapRow, 0, i), tapColumn, 0, j), filters.ref)),
      );
      const points = transformGrid(grid, ([a, b, c]) => {
        const ends = plus(a, c);
        return [plus(a, a), plus(ends, b), minus(ends, b), plus(c, c)];
      });
      const line = f.let(add(start, panels.lineOffset(channel)));
      panels.write(
        f,
        channel,
        points
          .flat()
          .map((value, point) => [add(line, multiply(args.parameter(PARAMETERS.filterPlane), point)), value]),
      );
    });
  });
}

function transformImage(stage: Stage, { product, format, image, flipped, bytes }: Convolution): void {
  const { emitter, args, batch, address } = stage;
  const { f, extents } = emitter;
  const { plus, minus } = bytes ? pairSumsOf(f) : sumsOf(f);
  const channelAxes = product.depthAxes.slice(0, -2);
  const [height, width] = image.axes.slice(-2).map((axis) => extents[axis]);
  const panels = new Panels(format, "right");
  const panelBytes = f.let(panels.panelBytes(lengthOf(args, product.loop, channelAxes)));
  // The loader sees only the sum of a position and its tap, so two more positions stand in for the other taps.
  const firstTap = product.depthAxes.slice(-2).reduce((scope, axis) => bind(f, scope, axis, flipped ? 2 : 0), batch);
  walk(f, [firstTap], stripWalk(stage, image), ([strip], position) => {
    const start = f.let(add(address, panels.cellOffset(multiply(position, LANES), panelBytes)));
    const { parent: outer, axis, coordinate } = strip.parent!;
    const scopes = LANE_INDICES.flatMap((i) => {
      const row = bind(f, outer!, axis, f.let(minimum(add(multiply(coordinate, 2), i), add(height, 1))));
      return [0, 4, 2, 6].map((shift) => bindColumns(f, row, strip, shift, add(width, 2), fillsStrips(width)));
    });
    const cellsOf = (grid: Grid, channel: Int): [Int, Value][] => {
      const points = transformGrid(grid, ([a, b, c, d]) => [minus(a, c), plus(b, c), minus(c, b), minus(b, d)]);
      const line = f.let(add(start, panels.lineOffset(channel)));
      return points
        .flat()
        .map((value, point) => [add(line, multiply(args.parameter(PARAMETERS.imagePlane), point)), value]);
    };
    if (bytes) {
      const [channels] = channelAxes;
      return f.for(0, extents[channels], 2, (channel) => {
        // A last channel with no partner is read twice, and meets filters of zero.
        const both = [channel, f.let(minimum(add(channel, 1), subtract(extents[channels], 1)))];
        const pairsAt = (scope: Scope): Value[] =>
          pairColumns(
            f,
            both.map((at) => loadBytes(emitter, bind(f, scope, channels, at), bytes, 8)),
          );
        const grid = LANE_INDICES.map((i) => [0, 2].flatMap((j) => pairsAt(scopes[4 * i + j])));
        for (const [cell, value] of cellsOf(grid, channel)) f.do(access("v128.store", cell, 0, value.parts[0]));
      });
    }
    walk(f, scopes, groupWalk(emitter, ungrouped(channelAxes)), (inner, channel) => {
      const grid = LANE_INDICES.map((i) =>
        [0, 2].flatMap((j) => {
          const halves = [0, 1].map((half) => activeValue(emitter, inner[4 * i + j + half], image.ref));
          return [pickLanes(f, halves, [0, 2, 4, 6]), pickLanes(f, halves, [1, 3, 5, 7])];
        }),
      );
      panels.write(f, channel, cellsOf(grid, channel));
    });
  });
}

/** The transforms subtract neighbours, which turns an infinity into NaN. Sums that are not finite are taken directly. */
function mended(emitter: BodyEmitter, scope: Scope, { dot, sides, depthAxes }: Product, sum: Value): Value {
  const { f } = emitter;
  const total = variableOf(f, sum, true);
  emitter.on(dot, () =>
    f.if(op("v128.any_true", op("f32x4.sub", total.parts[0], total.parts[0])), () => {
      assign(f, total, constantValue("f32", 0));
      walk(f, [scope], groupWalk(emitter, ungrouped(depthAxes)), ([tap]) => {
        const [x, y] = sides.map(({ ref }) => emitter.value(tap, ref));
        assign(f, total, binary(f, "add", total, binary(f, "mul", x, y)));
      });
    }),
  );
  return total;
}

function transformSums(stage: Stage, { product, format, image, filters }: Convolution): void {
  const { emitter, batch, spans, address } = stage;
  const { f, extents } = emitter;
  const { plus, minus } = sumsOf(f);
  const [height, width] = image.axes.slice(-2).map((axis) => extents[axis]);
  const quarter = (x: Value): Value =>
    x.type === "f32" ? binary(f, "mul", x, constantValue("f32", 0.25)) : binary(f, "shr", x, constantValue("i32", 2));
  const strips = stripWalk(stage, image);
  walk(
    f,
    [batch],
    within(f, groupWalk(emitter, ungrouped(filters.axes), { padding: LANES }), spans[1]),
    (filter, number) => {
      const line = f.let(add(address, multiply(number, SUMS_ROW_BYTES)));
      walk(f, filter, strips, ([strip], position) => {
        const base = f.let(add(line, multiply(position, 16)));
        const results = emitter.on(product.dot, () => {
          const grid = LANE_INDICES.map((i) =>
            LANE_INDICES.map((j) => loadCompact(f, format.dtype, { base, offset: (4 * i + j) * SUMS_PLANE_BYTES }, 1)),
          );
          return transformGrid(grid, ([a, b, c, d]) => [plus(plus(a, b), c), minus(minus(b, c), d)]);
        });
        const { parent: outer, axis, coordinate } = strip.parent!;
        results.forEach((pair, i) => {
          const y = f.let(add(multiply(coordinate, 2), i));
          f.if(op("i32.lt_s", y, height), () => {
            const row = bind(f, outer!, axis, y);
            for (const half of [0, 1]) {
              f.if(op("i32.lt_s", add(multiply(strip.coordinate, STRIP_COLUMNS), LANES * half), width), () => {
                const scope = bindColumns(
                  f,
                  row,
                  strip,
                  LANES * half,
                  width,
                  typeof width === "number" && width % LANES === 0,
                );
                const lanes = [0, 4, 1, 5].map((lane) => lane + 2 * half);
                const sum = quarter(pickLanes(f, pair, lanes));
                emitter.define(scope, product.dot, sum.type === "f32" ? mended(emitter, scope, product, sum) : sum);
                emitter.stores([scope], product.stores);
              });
            }
          });
        });
      });
    },
  );
}

function buildFilters(target: Target, convolution: Convolution): void {
  const { product, filters } = convolution;
  const transform = defineStage(target, product, "transform_filters", (stage) => transformFilters(stage, convolution));
  forEachTask(target, (f, task) => {
    const args = target.argumentsOf(f);
    const [span, batch] = takeBlock(f, task, f.let(lengthOf(args, product.loop, filters.axes, LANES)), PANEL_ROWS);
    f.do(
      transform(
        batch,
        span,
        span,
        add(args.workspace(), multiply(multiply(batch, POINTS), args.parameter(PARAMETERS.filterPlane))),
      ),
    );
  });
}

function buildProducts(target: Target, convolution: Convolution): void {
  const { product, format, image, filters } = convolution;
  const { loop } = product;
  const before = defineStage(target, product, "transform_image", (stage) => transformImage(stage, convolution));
  const after = defineStage(target, product, "transform_sums", (stage) => transformSums(stage, convolution));
  const multiplyPanels = importPackedProduct(target.module);
  forEachTask(target, (f, task, sums) => {
    const args = target.argumentsOf(f);
    const [filterPlane, imagePlane] = [PARAMETERS.filterPlane, PARAMETERS.imagePlane].map((position) =>
      args.parameter(position),
    );
    const stripCount = f.let(flatLength(stripCounts(image.axes.map((axis) => args.size(loop.axes[axis].extent)))));
    const [strips, rest] = takeBlock(f, task, stripCount, args.parameter(PARAMETERS.strips));
    const filterCount = f.let(lengthOf(args, loop, filters.axes, LANES));
    const [share, batch] = takeBlock(f, rest, filterCount, args.parameter(PARAMETERS.filters));
    const channels = f.let(lengthOf(args, loop, product.depthAxes.slice(0, -2)));
    const [left, right] = (["left", "right"] as const).map((side) => new Panels(format, side));
    const patches = f.let(add(sums, POINTS * SUMS_PLANE_BYTES));
    f.do(before(batch, strips, share, patches));
    const end = f.let(add(share.begin, share.count));
    f.for(share.begin, end, BLOCK_FILTERS, (begin) => {
      const count = f.let(minimum(BLOCK_FILTERS, subtract(end, begin)));
      const weights = f.let(add(args.workspace(), left.cellOffset(begin, left.panelBytes(channels))));
      f.origin = product.dot;
      f.for(0, POINTS, 1, (point) => {
        const a = add(weights, multiply(add(multiply(batch, POINTS), point), filterPlane));
        const [b, c] = [add(patches, multiply(point, imagePlane)), add(sums, multiply(point, SUMS_PLANE_BYTES))];
        const sizes = [count, multiply(strips.count, LANES), divideUp(channels, format.steps)];
        f.do(multiplyPanels(a, left.panelBytes(channels), b, right.panelBytes(channels), c, ...sizes, 0));
      });
      f.origin = -1;
      f.do(after(batch, strips, { begin, count }, sums));
    });
  });
}

/** Finds the operand whose every index moves alike along a position and along its tap. */
function recognise(sized: SizedProduct, format: Format): Convolution | undefined {
  const { product } = sized;
  const { loop, buffers, sides, depthAxes } = product;
  if (depthAxes.length !== 3 || depthAxes.slice(1).some((axis) => sized.length([axis]) !== 3)) return undefined;
  for (const [image, filters] of [sides, sides.toReversed()]) {
    const space = image.axes.slice(-2);
    const slides = (sign: number): boolean =>
      space.length === 2 &&
      sized
        .strides(image.cone)
        .every((strides) => space.every((axis, i) => strides[axis] === sign * strides[depthAxes[i + 1]]));
    if (!slides(1) && !slides(-1)) continue;
    const [pixel, weight] = [image, filters].map(({ ref }) => magnitudeOf(loop, buffers, ref));
    const fits =
      Math.max(4 * pixel, 9 * weight) <= LARGEST_INT16 && 4 * pixel * weight * sized.length(depthAxes) < 2 ** 31;
    if (format.name === "f32" || (format.name === "i16" && fits))
      return { product, format, image, filters, flipped: !slides(1), bytes: byteSourceOf(sized, image.ref, space[1]) };
  }
  return undefined;
}

export function planWinograd(sized: SizedProduct, format: Format, threads: number): Schedule | undefined {
  const convolution = recognise(sized, format);
  if (!convolution) return undefined;
  const { product, image, filters, flipped } = convolution;
  const [batches, channels] = [sized.length(product.batchAxes), sized.length(product.depthAxes.slice(0, 1))];
  const filterCount = sized.length(filters.axes, LANES);
  const strips = flatLength(stripCounts(image.axes.map((axis) => sized.length([axis])))) as number;
  // The transforms must be small beside the products, and the strips at least half full.
  const sparse = 2 * sized.length(image.axes) < 2 * STRIP_COLUMNS * strips;
  if (Math.min(channels, filterCount) < 16 || channels > 1024 || strips < BLOCK_STRIPS || sparse) return undefined;

  const blockStrips = padTo(strips / Math.ceil(strips / BLOCK_STRIPS), 2);
  const stripBlocks = batches * Math.ceil(strips / blockStrips);
  const shares = stripBlocks >= 4 * threads || stripBlocks % threads === 0 ? 1 : threads;
  const share = padTo(Math.max(filterCount / shares, 2 * PANEL_ROWS), PANEL_ROWS);
  const plane = (side: "left" | "right", count: number): number =>
    padTo(new Panels(format, side).blockBytes(count, channels), 128) + 64;
  const [filterPlane, imagePlane] = [plane("left", filterCount), plane("right", LANES * blockStrips)];
  const common = {
    variant: `${image.ref} ${image.axes} ${flipped} ${convolution.bytes?.load}`,
    parameters: [blockStrips, share, filterPlane, imagePlane],
  };
  const work = divideWork(stripBlocks * Math.ceil(filterCount / share), 2 * POINTS * blockStrips * share * channels);
  const dispatches: Dispatch[] = [
    {
      ...common,
      ...divideWork(batches * Math.ceil(filterCount / PANEL_ROWS), 60 * PANEL_ROWS * channels),
      title: "Winograd filters",
      scratchBytes: 0,
      fillsWorkspace: true,
      build: (target) => buildFilters(target, convolution),
    },
    {
      ...common,
      ...work,
      title: "Winograd convolution",
      parallel: work.parallel && !storesMayCollide(product.loop),
      scratchBytes: POINTS * (SUMS_PLANE_BYTES + imagePlane),
      library: packedProduct(format, SUMS_ROW_BYTES),
      build: (target) => buildProducts(target, convolution),
    },
  ];
  const source = sized.sourceOf(filters);
  const bytes = batches * POINTS * filterPlane;
  return {
    dispatches,
    workspace: { bytes, source: source && { ...source, key: `${source.key} Winograd ${flipped}` } },
  };
}
