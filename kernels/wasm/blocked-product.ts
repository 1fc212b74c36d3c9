import { loadCompact } from "../../engine/backend/codegen/wasm/elements.ts";
import {
  add,
  divideUp,
  type Int,
  minimum,
  multiply,
  op,
  select,
  subtract,
} from "../../engine/backend/codegen/wasm/expression.ts";
import { LANES } from "../../engine/backend/codegen/wasm/value.ts";
import { walk } from "../../engine/backend/codegen/wasm/walk.ts";
import { byteSourceOf } from "./bytes.ts";
import { idleFactor, storesMayCollide } from "./loops.ts";
import { emitPack, type Packing } from "./pack.ts";
import { type Format, FORMATS, PANEL_ROWS, Panels } from "./panels.ts";
import {
  type AxisGroups,
  defineStage,
  groupWalk,
  isUsed,
  lengthOf,
  type Product,
  type Side,
  type SizedProduct,
  type Stage,
  takeBlock,
  ungrouped,
  within,
} from "./product.ts";
import { divideWork, forEachTask, padTo, type Schedule, type Target, type Workspace } from "./template.ts";
import { importPackedProduct, packedProduct } from "./tile-product.ts";

/** A task computes one block of the result. Its packed operands and its sums fit in a second-level cache. */
const BLOCK_ROWS = 22 * PANEL_ROWS;
const BLOCK_LINES = 264;
const SUMS_ROW_BYTES = 1056;
/** With no more rows than this, packing the other operand is a large share of the work. */
const FEW_ROWS = 64;

const PARAMETERS = { rows: 0, columns: 1, depth: 2 } as const;

interface Blocking {
  readonly format: Format;
  readonly packings: readonly [left: Packing, right: Packing];
  /** The columns, as the epilogue walks them. */
  readonly columns: AxisGroups;
  /** The operand whose panels may be kept in the workspace. */
  readonly kept?: number;
}

/** Runs the epilogue over a block of sums in scratch memory. */
export function emitEpilogue(
  stage: Stage,
  product: Product,
  format: Format,
  rows: Pick<Packing, "axes" | "padding">,
  columns: AxisGroups,
): void {
  const { emitter, batch, spans, address } = stage;
  const { f } = emitter;
  const rowWalk = within(f, groupWalk(emitter, ungrouped(rows.axes), { padding: rows.padding }), spans[0]);
  const columnWalk = within(f, groupWalk(emitter, columns, { vector: true, padding: LANES }), spans[1]);
  walk(f, [batch], rowWalk, (scopes, row) => {
    const line = f.let(add(address, multiply(row, SUMS_ROW_BYTES)));
    walk(f, scopes, columnWalk, ([scope], column) => {
      const sums = { base: add(line, multiply(column, format.bytes)), offset: 0 };
      emitter.on(product.dot, () => emitter.define(scope, product.dot, loadCompact(f, format.dtype, sums, 1)));
      emitter.stores([scope], product.stores);
    });
  });
}

function buildBlocked(
  target: Target,
  product: Product,
  { format, packings, columns: columnGroups, kept }: Blocking,
): void {
  const { loop } = product;
  const packs = packings.map((packing, side) =>
    defineStage(target, product, side === 0 ? "pack_left" : "pack_right", (stage) =>
      emitPack(stage, packing, stage.emitter.f.let(packing.panels.panelBytes(stage.args.parameter(PARAMETERS.depth)))),
    ),
  );
  const finish = defineStage(target, product, "epilogue", (stage) =>
    emitEpilogue(stage, product, format, packings[0], columnGroups),
  );
  const multiplyPanels = importPackedProduct(target.module);

  forEachTask(target, (f, task, scratch) => {
    const args = target.argumentsOf(f);
    const [rowLength, columnLength] = packings.map(({ axes, padding }) => f.let(lengthOf(args, loop, axes, padding)));
    const [columns, rest] = takeBlock(f, task, columnLength, args.parameter(PARAMETERS.columns));
    const [rows, batch] = takeBlock(f, rest, rowLength, args.parameter(PARAMETERS.rows));
    const [depth, step] = [f.let(lengthOf(args, loop, product.depthAxes)), args.parameter(PARAMETERS.depth)];
    const blockBytes = packings.map(({ panels }, side) => f.let(panels.blockBytes(args.parameter(side), step)));
    const places = [scratch, f.let(add(scratch, blockBytes[0]))];
    const sums = f.let(add(places[1], blockBytes[1]));
    const keptOffset =
      kept === undefined ? undefined : f.variable(multiply(multiply(task, divideUp(depth, step)), blockBytes[kept]));
    const compute = (): void => {
      f.for(0, depth, step, (begin) => {
        const count = f.let(minimum(step, subtract(depth, begin)));
        const operands = [rows, columns].flatMap((span, side): Int[] => {
          const place =
            side === kept
              ? f.let(select(args.workspace(), add(args.workspace(), keptOffset!), places[side]))
              : places[side];
          const pack = (): void => f.do(packs[side](batch, span, { begin, count }, place));
          if (side === kept) {
            f.if(op("i32.eqz", args.workspaceReady()), pack);
            f.increase(keptOffset!, blockBytes[side]);
          } else pack();
          return [place, packings[side].panels.panelBytes(step)];
        });
        f.origin = product.dot;
        f.do(multiplyPanels(...operands, sums, rows.count, columns.count, divideUp(count, format.steps), begin));
        f.origin = -1;
      });
      f.do(finish(batch, rows, columns, sums));
    };
    // Kept panels must be packed by every task.
    const used =
      kept === undefined
        ? (isUsed(f, args, product, packings[0].axes, rows) ?? isUsed(f, args, product, packings[1].axes, columns))
        : undefined;
    if (used) f.if(used, compute);
    else compute();
  });
}

function packingOf(sized: SizedProduct, { ref, cone, axes }: Side, panels: Panels, mayBeDense: boolean): Packing {
  const { depthAxes } = sized.product;
  const depth = sized.group(cone, depthAxes);
  const [across, along] = [axes, depthAxes].map((list) => sized.scatterCost(cone, list));
  const run = sized.length(depth.at(-1)!);
  const { bytes, steps } = panels.format;
  const fits = bytes === 4 && run >= LANES && (depth.length === 1 || run % steps === 0);
  const width = sized.length(axes.slice(-1));
  // Padding costs multiplications too, so rows of a short last axis are better gathered one by one.
  const sparse = mayBeDense && axes.length > 1 && padTo(width, LANES) > 1.2 * width;
  const transposes = fits && (sparse || (along + 0.6) * idleFactor(run) < (across + 0.5) * idleFactor(width) ** 2);
  const order = transposes ? "transpose" : sparse && width < LANES ? "lanes" : across < 1 ? "across" : "gather";
  const movesCells = transposes && steps > 1 && depth.length === 1;
  const padding = mayBeDense && (transposes || order === "lanes") ? 1 : LANES;
  return {
    ref,
    axes,
    depth,
    order,
    panels,
    padding,
    bytes: movesCells ? byteSourceOf(sized, ref, depthAxes.at(-1)) : undefined,
  };
}

/** Bytes multiply twice as fast as 16-bit values or more, but are exact only where one side has seven bits. */
function byteFormat(sized: SizedProduct, sides: readonly Side[]): Format | undefined {
  const [left, right] = sides.map(({ ref }) => byteSourceOf(sized, ref));
  if (!left || !right) return undefined;
  return left.sevenBits ? FORMATS["i7 by i8"] : right.sevenBits ? FORMATS["i8 by i7"] : undefined;
}

/** Packs both operands block by block, and multiplies the panels in register tiles. */
export function planBlocked(sized: SizedProduct, plain: Format, threads: number, byteDot = false): Schedule {
  const { product } = sized;
  // Vectors run along the side in which the result is contiguous.
  const [rowCost, columnCost] = product.sides.map(({ axes }) => sized.scatterCost(product.stores, axes));
  const swapped = rowCost < columnCost;
  const sides = swapped ? product.sides.toReversed() : product.sides;
  const format = (byteDot && byteFormat(sized, sides)) || plain;
  const resultColumns = sized.group(product.epilogue, sides[1].axes);
  const left = packingOf(sized, sides[0], new Panels(format, "left"), true);
  const right = packingOf(sized, sides[1], new Panels(format, "right"), resultColumns.length === 1);
  const packings = [left, right] as const;

  const [rows, columns] = packings.map(({ axes, padding }) => sized.length(axes, padding));
  const [batches, depth] = [sized.length(product.batchAxes), sized.length(product.depthAxes)];
  let rowBlocks = Math.ceil(rows / BLOCK_ROWS);
  let columnBlocks = Math.ceil((columns * format.bytes) / SUMS_ROW_BYTES);
  const uneven = (tasks: number): boolean => tasks % threads !== 0 && tasks < 6 * threads;
  while (uneven(batches * rowBlocks * columnBlocks) && Math.max(rows / rowBlocks, columns / columnBlocks) >= 48) {
    if (rows / rowBlocks > columns / columnBlocks) rowBlocks++;
    else columnBlocks++;
  }
  const blocks = [padTo(rows / rowBlocks, LANES), padTo(columns / columnBlocks, right.panels.width)];
  const depthBlocks = Math.ceil((depth * format.bytes) / (4 * BLOCK_LINES * format.steps));
  const step = padTo(depth / depthBlocks, LANES * format.steps);
  const blockBytes = packings.map(({ panels }, side) => panels.blockBytes(blocks[side], step));
  const tasks = batches * Math.ceil(rows / blocks[0]) * Math.ceil(columns / blocks[1]);

  // Each task must own its part of the kept panels, so the other operand has to be a single block.
  const long = rows > columns ? 0 : 1;
  const short = Math.min(rows, columns);
  const source = short <= Math.min(FEW_ROWS, blocks[1 - long]) ? sized.sourceOf(sides[long]) : undefined;
  // A wider copy would undo the point of storing weights in few bits.
  const keeps =
    source !== undefined &&
    product.buffers[source.buffer].dtype === format.dtype &&
    Math.max(rows, columns) * depth >= 2 ** 14;
  const workspace: Workspace | undefined = keeps
    ? {
        bytes: tasks * Math.ceil(depth / step) * blockBytes[long],
        optional: true,
        source: { ...source, key: `${source.key} panels ${long} ${packings[long].padding} ${blocks[long]} ${step}` },
      }
    : undefined;
  const blocking: Blocking = {
    format,
    packings,
    columns: right.padding === 1 ? resultColumns : ungrouped(right.axes),
    kept: keeps ? long : undefined,
  };
  const work = divideWork(tasks, blocks[0] * blocks[1] * (depth / 2 + 4));
  const dispatch = {
    ...work,
    title: "matmul",
    variant: [
      swapped,
      blocking.kept,
      ...packings.map(({ order, padding, depth, bytes }) => `${order} ${padding} ${bytes?.load} ${depth.join(";")}`),
    ].join(" "),
    parallel: work.parallel && !storesMayCollide(product.loop),
    scratchBytes: blockBytes[0] + blockBytes[1] + blocks[0] * SUMS_ROW_BYTES,
    parameters: [...blocks, step],
    library: packedProduct(format, SUMS_ROW_BYTES),
    build: (target: Target) => buildBlocked(target, product, blocking),
  };
  return { dispatches: [dispatch], workspace };
}
