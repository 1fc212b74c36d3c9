import { axesOf, coneOf, refsOf } from "../../engine/codegen/wasm/analysis.ts";
import { bindSizes, BodyEmitter } from "../../engine/codegen/wasm/body.ts";
import { type Callee, type FunctionBuilder, integers } from "../../engine/codegen/wasm/builder.ts";
import {
  access,
  add,
  divide,
  divideUp,
  type Expr,
  type Int,
  minimum,
  multiply,
  remainder,
  roundUp,
  subtract,
} from "../../engine/codegen/wasm/expression.ts";
import { LANES, valueOf } from "../../engine/codegen/wasm/value.ts";
import { bind, rangeOf, rootScope, type Scope, walk } from "../../engine/codegen/wasm/walk.ts";
import { axisMasks, type Instruction, type Loop, mapInstruction, type Ref } from "../../engine/ir/loop.ts";
import { loopPlanner, scatterCost, storesMayCollide } from "./loops.ts";
import { emitPack, type Packing, type PackOrder, type Span, spanWalk } from "./pack.ts";
import {
  type Dispatch,
  divideWork,
  forEachTask,
  type Library,
  padTo,
  type Planner,
  productOf,
  type Target,
} from "./template.ts";
import { PANEL_ROWS, PRODUCT_SIGNATURE, productBody, type ProductLayout } from "./tile-product.ts";

/** A task computes one block of the result. Its packed operands and its sums fit in a second-level cache. */
const BLOCK_ROWS = 22 * PANEL_ROWS;
const BLOCK_COLUMNS = 264;
const BLOCK_DEPTH = 264;
const PANEL_COLUMNS = 2 * LANES;

const LAYOUT: ProductLayout = {
  type: "f32",
  aRow: 4,
  aStep: 4 * PANEL_ROWS,
  aPanel: 4 * PANEL_ROWS * (BLOCK_DEPTH + LANES),
  bStep: 4 * PANEL_COLUMNS,
  bPanel: 4 * PANEL_COLUMNS * (BLOCK_DEPTH + LANES),
  cRow: 4 * BLOCK_COLUMNS,
};
const RIGHT_OFFSET = padTo((BLOCK_ROWS / PANEL_ROWS) * LAYOUT.aPanel, 64);
const SUMS_OFFSET = RIGHT_OFFSET + (BLOCK_COLUMNS / PANEL_COLUMNS) * LAYOUT.bPanel;
const SCRATCH_BYTES = SUMS_OFFSET + BLOCK_ROWS * LAYOUT.cRow;

const PACKED_PRODUCT: Library = {
  title: "tile product",
  build: (module) => module.export("product", PRODUCT_SIGNATURE, productBody("tile", LAYOUT)),
};

type Dot = Extract<Instruction, { op: "dot" }>;

/** The same loop with its `dot` spelt as a product and a sum. */
function asReduction({ axes, body }: Loop, dot: Ref): Loop {
  const { type, x, y } = body[dot] as Dot;
  const moved = body.map((instruction) =>
    mapInstruction(
      instruction,
      (ref) => (ref < dot ? ref : ref + 1),
      (index) => index,
    ),
  );
  moved.splice(dot, 1, { op: "binary", type, fn: "mul", x, y }, { op: "reduce", type, combiner: "sum", x: dot });
  return {
    axes: axes.map(({ extent, role }) => ({ extent, role: role === "reduce" ? role : "parallel" })),
    body: moved,
  };
}

function buildBlocked(target: Target, loop: Loop, dot: Ref, left: Packing, right: Packing): void {
  const { module, argumentsOf } = target;
  const batchAxes = axesOf(loop, "parallel");

  /** A function of a batch number, two spans and an address. */
  function defineStage(
    name: string,
    build: (emitter: BodyEmitter, batch: Scope, first: Span, second: Span, address: Expr) => void,
  ): Callee {
    return module.define(name, integers(6), (f, batch, begin, count, otherBegin, otherCount, address) => {
      const args = argumentsOf(f);
      const emitter = new BodyEmitter(f, bindSizes(loop, args), args);
      const { start } = rangeOf(f, { axes: batchAxes, extents: emitter.extents }, batch, 1);
      const scope = batchAxes.reduce((parent, axis, level) => bind(f, parent, axis, start[level]), rootScope(f));
      build(emitter, scope, { begin, count }, { begin: otherBegin, count: otherCount }, address);
    });
  }

  const [packLeft, packRight] = [left, right].map((packing) =>
    defineStage(packing === left ? "pack_left" : "pack_right", (emitter, batch, side, depth, address) =>
      emitPack(emitter, batch, packing, side, depth, address),
    ),
  );
  const finish = defineStage("epilogue", (emitter, batch, rows, columns, sums) => {
    const { f } = emitter;
    const columnWalk = spanWalk(emitter, right.axes, columns, true);
    walk(f, [batch], spanWalk(emitter, left.axes, rows, false), (scopes, row) => {
      const line = f.let(add(sums, multiply(row, LAYOUT.cRow)));
      walk(f, scopes, columnWalk, ([scope], column) => {
        emitter.on(dot, () =>
          emitter.define(scope, dot, valueOf(f, "f32", access("v128.load", add(line, multiply(column, 4))))),
        );
        emitter.stores([scope], refsOf(loop, "store"));
      });
    });
  });
  const product = module.import("library", "product", PRODUCT_SIGNATURE);

  forEachTask(target, (f: FunctionBuilder, task, scratch) => {
    const args = argumentsOf(f);
    const lengthOf = (axes: readonly number[], padding: number): Int =>
      f.let(
        axes.reduceRight<Int>((length, axis, level) => {
          const extent = args.size(loop.axes[axis].extent);
          return multiply(length, level === axes.length - 1 ? roundUp(extent, padding) : extent);
        }, 1),
      );
    let rest: Int = task;
    const [columns, rows] = [right, left].map(({ axes }, position): Span => {
      const [length, block] = [lengthOf(axes, LANES), args.parameter(position)];
      const blocks = f.let(divideUp(length, block));
      const begin = f.let(multiply(remainder(rest, blocks), block));
      rest = f.let(divide(rest, blocks));
      return { begin, count: f.let(minimum(block, subtract(length, begin))) };
    });
    const [packedRight, sums] = [add(scratch, RIGHT_OFFSET), add(scratch, SUMS_OFFSET)];
    const [depth, step] = [lengthOf(left.depthAxes, 1), args.parameter(2)];
    f.for(0, depth, step, (begin) => {
      const count = f.let(minimum(step, subtract(depth, begin)));
      f.do(packLeft(rest, rows.begin, rows.count, begin, count, scratch));
      f.do(packRight(rest, columns.begin, columns.count, begin, count, packedRight));
      f.origin = dot;
      f.do(product(scratch, packedRight, sums, rows.count, columns.count, count, begin));
      f.origin = -1;
    });
    f.do(finish(rest, rows.begin, rows.count, columns.begin, columns.count, sums));
  });
}

/** The length of `blocks` nearly equal blocks. */
const blockLength = (length: number, blocks: number, multiple: number): number => padTo(length / blocks, multiple);

/**
 * A float32 product is packed and blocked. Packing does not pay for a matrix times a vector or for tiny matrices:
 * those, and the other types, run as reductions.
 */
export function matmulPlanner(loop: Loop): Planner {
  const [dot] = refsOf(loop, "dot");
  const { type, x, y } = loop.body[dot] as Dot;
  const masks = axisMasks(loop);
  const stores = refsOf(loop, "store");
  const depthAxes = axesOf(loop, "reduce");
  const sides = (
    [
      [x, "row"],
      [y, "column"],
    ] as const
  ).map(([ref, role]) => ({ ref, axes: axesOf(loop, role), cone: coneOf(loop, [ref]) }));
  let planReduction: ((sizes: readonly number[]) => Dispatch) | undefined;

  return (sizes, threads) => {
    const lengthOf = (axes: readonly number[]): number =>
      productOf(
        axes.map((axis) => loop.axes[axis].extent),
        sizes,
      );
    const depth = lengthOf(depthAxes);
    const lengths = sides.map(({ axes }) => lengthOf(axes));
    if (type !== "f32" || Math.min(depth, ...lengths) < 3 || depth * lengths[0] * lengths[1] < 256) {
      planReduction ??= loopPlanner(asReduction(loop, dot), "matmul as a reduction", (ref) =>
        ref > dot ? ref - 1 : ref,
      );
      return [planReduction(sizes)];
    }
    // Vectors run along the side in which the result is contiguous.
    const [rowCost, columnCost] = sides.map(({ axes }) => scatterCost(loop, masks, stores, axes.at(-1)!, sizes));
    const swapped = rowCost < columnCost;
    const [left, right] = (swapped ? sides.toReversed() : sides).map(({ ref, axes, cone }, position): Packing => {
      const [across, along] = [axes, depthAxes].map((list) => scatterCost(loop, masks, cone, list.at(-1)!, sizes));
      const transposes = along < across && lengthOf(depthAxes.slice(-1)) >= LANES;
      const order: PackOrder = transposes ? "transpose" : across < 1 ? "across" : "gather";
      const [width, panelBytes] = position === 0 ? [PANEL_ROWS, LAYOUT.aPanel] : [PANEL_COLUMNS, LAYOUT.bPanel];
      return { ref, axes, depthAxes, order, width, panelBytes };
    });
    const [rows, columns] = [left, right].map(
      ({ axes }) => lengthOf(axes.slice(0, -1)) * padTo(lengthOf(axes.slice(-1)), LANES),
    );
    const batches = lengthOf(axesOf(loop, "parallel"));
    let [rowBlocks, columnBlocks] = [Math.ceil(rows / BLOCK_ROWS), Math.ceil(columns / BLOCK_COLUMNS)];
    const uneven = (tasks: number): boolean => tasks % threads !== 0 && tasks < 6 * threads;
    while (uneven(batches * rowBlocks * columnBlocks) && Math.max(rows / rowBlocks, columns / columnBlocks) >= 48) {
      if (rows / rowBlocks > columns / columnBlocks) rowBlocks++;
      else columnBlocks++;
    }
    const blockRows = blockLength(rows, rowBlocks, LANES);
    const blockColumns = blockLength(columns, columnBlocks, PANEL_COLUMNS);
    const tasks = batches * Math.ceil(rows / blockRows) * Math.ceil(columns / blockColumns);
    const work = divideWork(tasks, blockRows * blockColumns * (depth / 2 + 4));
    return [
      {
        ...work,
        title: "matmul",
        variant: [swapped, left.order, right.order].join(),
        parallel: work.parallel && !storesMayCollide(loop),
        scratchBytes: SCRATCH_BYTES,
        parameters: [blockColumns, blockRows, blockLength(depth, Math.ceil(depth / BLOCK_DEPTH), LANES)],
        library: PACKED_PRODUCT,
        build: (target) => buildBlocked(target, loop, dot, left, right),
      },
    ];
  };
}
