/** Runs a block program's loops over float16 products on the tiles of the built-in product. */
import type { LoopContext, LoopTemplates } from "../../engine/backend/codegen/gpu/block-to-thread.ts";
import { coordinateOf, mapRegisters, placeOf } from "../../engine/backend/codegen/gpu/layouts.ts";
import { boundOperation } from "../../engine/backend/codegen/gpu/operations.ts";
import { findProductLoops, isHalf, type ProductLoop, runsOf } from "../../engine/backend/codegen/gpu/product-loops.ts";
import type { GpuCapabilities } from "../../engine/backend/runtime/webgpu/shader.ts";
import {
  type BlockInstruction,
  type BlockInstructionOf,
  type BlockProgram,
  blockOperands,
} from "../../engine/ir/block.ts";
import type { Ref } from "../../engine/ir/loop.ts";
import type { Expr } from "../../engine/ir/thread.ts";
import * as e from "../../engine/ir/thread-expressions.ts";
import { MatrixSums, type MatrixTile, matrixTileBytes } from "./matmul/matrix-tiles.ts";
import { type MatrixUnit, matrixUnitOf } from "./subgroup-matrix.ts";
import { ALIGNED, divide, NATURAL } from "./template.ts";
import type { Direction, Move } from "./tile.ts";

/** A subgroup's registers hold this many matrices of sums. */
const MOST_MATRICES = 16;
const LEAST_SUBGROUPS = 4;
const DEPTHS = [64, 32, 16];

interface Factor {
  readonly ref: Ref;
  readonly direction: Direction;
  /** Present where it is a load of aligned groups of eight, which are copied as words. */
  readonly words?: { readonly load: BlockInstructionOf<"load">; readonly axis: number; readonly isTransposed: boolean };
}

/** A value at one place. It is `moving` if it changes while the loop runs. */
interface Element {
  readonly value: Expr;
  readonly moving: boolean;
}

class ProductLowering {
  /** Of the builder's scope around the loop. */
  private depth = 0;
  private readonly blockDepth: number;
  private readonly total: Expr;
  /** The greatest index of each buffer that was read as words. One check of it after the loop stands for all. */
  private readonly reached = new Map<number, Expr>();

  constructor(
    private readonly context: LoopContext,
    private readonly product: ProductLoop,
    private readonly tile: MatrixTile,
    private readonly runOf: ReturnType<typeof runsOf>,
  ) {
    const { builder, body, start, end, step } = context;
    this.blockDepth = body[product.operands[0]].shape[1];
    this.total = builder.let("depth", e.mul(e.max(e.ceilDiv(e.sub(end, start), step), 0), this.blockDepth), ALIGNED);
  }

  emit(factors: readonly Factor[], unit: MatrixUnit): void {
    const { builder, values } = this.context;
    for (const { words } of factors)
      if (words) this.reached.set(words.load.buffer, builder.var("reached", e.zero("u32")));
    const sums = new MatrixSums(builder, { left: factors[0], right: factors[1] }, this.tile, unit);
    builder.if(e.gt(this.total, 0), () =>
      sums.accumulate(e.int(0), this.total, (slab, side, arrayOf) => {
        this.depth = builder.depth;
        let slabStart = e.int(0);
        const factor = factors[side];
        const movesOf = (read: (outer: Expr, first: Expr, within: Expr) => Expr): Move[] =>
          slab
            .moves(builder, (outer) => (within) => read(outer, slabStart, within), factor.words !== undefined, arrayOf)
            .map((move) => ({ ...move, fetch: (start) => ((slabStart = start), move.fetch(e.int(0))) }));
        const moves = movesOf((...place) => this.read(factor, side, place, "value"));
        if (!factor.words) return moves;
        // Zeroing the words as they are fetched would wait for them.
        const masks = movesOf((...place) => this.read(factor, side, place, "mask"));
        return moves.map((move, i) => ({ ...move, mask: masks[i].fetch }));
      }),
    );
    for (const [buffer, reached] of this.reached) {
      const index = e.bitcast(reached, "i32");
      builder.let("checked", boundOperation(index, values.lengthOf(buffer), e.ne(index, 0)));
    }
    this.addToVariable(sums, unit);
  }

  /** An operand's element at `first + within` of the loop's whole depth, or as words the eight from there. */
  private read({ ref, words }: Factor, side: number, [outer, first, within]: Expr[], part: "value" | "mask"): Expr {
    const { builder, values, start, step } = this.context;
    const isRamp = within.op === "ramp";
    const [{ blockDepth, tile }, position] = [this, isRamp ? within.x : within];
    // A slab is a part of one iteration's block, or the blocks of several iterations.
    const [round, begun] = divide(builder, first, blockDepth);
    const offset = tile.depth < blockDepth ? begun : 0;
    const [ahead, rest] = tile.depth > blockDepth ? divide(builder, position, blockDepth) : [0, position];
    const along = builder.let("along", e.add(offset, rest), isRamp ? ALIGNED : NATURAL);
    const counter = builder.let("count", e.add(start, e.mul(e.add(round, ahead), step)));
    const inside = tile.depth > blockDepth ? e.lt(e.add(first, position), this.total) : e.TRUE;
    const point = [
      { value: this.fixed(outer), moving: false },
      { value: isRamp ? e.ramp(along) : along, moving: true },
    ];
    if ((side === 1) !== Boolean(words?.isTransposed)) point.reverse();
    const at = this.evaluator(point, counter, inside, words?.axis);
    if (!words) return e.select(inside, at(ref), 0);
    const { buffer, index, mask } = words.load;
    const enabled = builder.let("enabled", e.and(inside, mask === undefined ? e.TRUE : at(mask)));
    if (part === "mask") return enabled;
    const last = builder.let("last", e.select(enabled, e.or(at(index), 7), 0));
    const reached = this.reached.get(buffer) as Expr;
    builder.assign(reached, e.max(reached, e.bitcast(last, "u32")));
    return e.bitcast(builder.load(buffer, e.mul(e.shr(e.add(last, values.offsetOf(buffer)), 3), 4), 4), "u32");
  }

  private fixed(value: Expr): Expr {
    const { builder } = this.context;
    return builder.atDepth(this.depth, () => builder.let("fixed", value));
  }

  /** Evaluates blocks of two axes at one point. Along `wordAxis`, the point stands for eight. */
  private evaluator(point: readonly Element[], counter: Expr, inside: Expr, wordAxis?: number): (ref: Ref) => Expr {
    const { builder, body, values } = this.context;
    const { loop } = this.product;
    const known = new Map<string, Element>();
    /** For each of the value's axes, its place in the point. */
    const find = (ref: Ref, axes: readonly number[]): Element => {
      const each = body[ref];
      if (ref === loop) return { value: counter, moving: true };
      if (ref < loop && axes.length === 0) return { value: values.scalar(ref), moving: false };
      if (each.op === "arange") return each.shape[0] === 1 ? { value: e.int(0), moving: false } : point[axes[0]];
      if (each.op === "expand") return at(each.x, axes.toSpliced(each.axis, 1));
      if (each.op === "transpose") return at(each.x, axes.toReversed());
      const refs = blockOperands(each);
      const operands = refs.map((operand) => at(operand, axes));
      const isRead = each.op === "load" && ref > loop;
      const moving = isRead || operands.some((operand) => operand.moving);
      const get = (operand: Ref): Expr => operands[refs.indexOf(operand)].value;
      const compute = (): Expr => {
        let value = values.evaluate(each, get, isRead ? inside : e.TRUE);
        const ownAxis = axes.indexOf(2 + (wordAxis ?? NaN)) - axes.length;
        // The remainders of a negative multiple and of the numbers after it do not count up: that is an index error.
        if (each.op === "binary" && each.fn === "rem" && ownAxis >= -axes.length && this.runOf(ref, ownAxis) === "ramp")
          value = e.select(e.and(e.lt(get(each.x), 0), e.eq(value, 0)), -(2 ** 30), value);
        return builder.withOrigin(each.origin, () => builder.let(values.nameOf(ref), value));
      };
      return { value: moving ? compute() : builder.atDepth(this.depth, compute), moving };
    };
    const at = (ref: Ref, axes: readonly number[]): Element => {
      const own = axes.slice(axes.length - body[ref].shape.length);
      const key = `${ref} ${own.join()}`;
      if (!known.has(key)) known.set(key, find(ref, own));
      return known.get(key) as Element;
    };
    return (ref) => at(ref, [0, 1]).value;
  }

  /** The sums pass through workgroup memory into the variable's layout, one row of matrices at a time. */
  private addToVariable(sums: MatrixSums, { side }: MatrixUnit): void {
    const { builder, layouts, variables } = this.context;
    const { subgroupRows } = this.tile;
    const layout = layouts.preferred(this.product.variable);
    const cells = variables.get(this.product.variable) as readonly Expr[];
    const [rows, columns] = layout;
    for (let step = 0; step < subgroupRows / side; step++) {
      sums.putRow(step);
      mapRegisters(layout, ([i, j], register) => {
        const row = coordinateOf(builder, rows, i);
        const isHere = e.eq(e.div(e.rem(rows.threads <= side ? i * rows.threads : row, subgroupRows), side), step);
        const vector = e.add(placeOf(builder, columns), j * columns.threads);
        const sum = (): Expr => sums.resultAt(e.shr(row, Math.log2(subgroupRows)), e.and(row, side - 1), vector);
        builder.if(isHere, () => builder.assign(cells[register], e.add(cells[register], sum())));
      });
    }
    builder.barrier();
  }
}

function factorOf(program: BlockProgram, ref: Ref, side: number, sizes: readonly number[]): Factor {
  const { body } = program;
  const runOf = runsOf(body, sizes);
  const outer = body[ref];
  const isTransposed = outer.op === "transpose";
  const load = isTransposed ? body[outer.x] : outer;
  const directionOf = (axis: number): Direction =>
    (axis === -1) === ((side === 0) !== isTransposed) ? "depth" : "outer";
  if (load.op !== "load") return { ref, direction: side === 0 ? "depth" : "outer" };
  const axis = [-1, -2].find((each) => runOf(load.index, each) === "ramp");
  const isWhole =
    axis !== undefined &&
    sizes[program.sizes.length + load.buffer] % 8 === 0 &&
    (load.mask === undefined || runOf(load.mask, axis) !== "other");
  return { ref, direction: directionOf(axis ?? -1), words: isWhole ? { load, axis, isTransposed } : undefined };
}

/** The subgroups' parts are as near to square as can be. */
function tileOf(
  [rows, columns]: readonly number[],
  subgroups: number,
  { side }: MatrixUnit,
): Omit<MatrixTile, "depth"> | undefined {
  const area = (rows * columns) / subgroups;
  const subgroupColumns = Math.min(columns, Math.max(2 ** Math.floor(Math.log2(area) / 2), area / rows));
  const subgroupRows = area / subgroupColumns;
  if (Math.min(subgroupRows, subgroupColumns) < side || area > MOST_MATRICES * side ** 2) return undefined;
  return { rows, columns, subgroupRows, subgroupColumns, buffering: "prefetch" };
}

/** The first such loop decides the number of threads, since a program's meaning does not depend on that. */
export function productTemplates(
  program: BlockProgram,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
): LoopTemplates | undefined {
  const { body } = program;
  const unit = matrixUnitOf(capabilities);
  const isLarge = ({ dot, operands }: ProductLoop, side: number): boolean =>
    Math.min(...body[dot].shape) >= side && body[operands[0]].shape[1] >= 8;
  const products = findProductLoops(program).filter(
    (product) => unit && isLarge(product, unit.side) && product.operands.every((ref) => isHalf(program, ref)),
  );
  if (!unit || products.length === 0) return undefined;
  const [rows, columns] = body[products[0].dot].shape;
  const matrices = (rows * columns) / unit.side ** 2;
  const subgroups = Math.max(Math.min(matrices, LEAST_SUBGROUPS), matrices / MOST_MATRICES);
  const threads = subgroups * unit.subgroupSize;
  if (threads > capabilities.maxThreads) return undefined;

  function lower(context: LoopContext, loop: Ref, budget: number): boolean {
    const product = products.find((each) => each.loop === loop);
    const shape = product && tileOf(body[product.dot].shape, subgroups, unit!);
    if (!product || !shape) return false;
    const planned = product.operands.map((ref, side) => factorOf(program, ref, side, sizes));
    const reads = (each: BlockInstruction, buffer: number): boolean =>
      each.op === "load"
        ? each.buffer === buffer
        : each !== body[product.dot] && blockOperands(each).some((ref) => isElementOf(body[ref], buffer));
    const isElementOf = (each: BlockInstruction, buffer: number): boolean =>
      each.op === "transpose" ? isElementOf(body[each.x], buffer) : each.op === "load" && each.buffer === buffer;
    // A buffer is bound as words or as elements, not as both.
    const isOnlyWords = (buffer: number): boolean =>
      body.every(
        (each) =>
          !reads(each, buffer) || planned.some(({ ref, words }) => words && [words.load, body[ref]].includes(each)),
      );
    const factors = planned.map((factor) =>
      factor.words && isOnlyWords(factor.words.load.buffer) && body.indexOf(factor.words.load) > loop
        ? factor
        : { ...factor, words: undefined },
    );
    const bytes = Math.min(budget, capabilities.maxWorkgroupBytes);
    const tile = DEPTHS.map((depth) => ({ ...shape, depth })).find(
      (each) => matrixTileBytes({ left: factors[0], right: factors[1] }, each, unit!) <= bytes,
    );
    if (!tile) return false;
    const { buffers } = context.builder;
    for (const { words } of factors)
      if (words) buffers[words.load.buffer] = { ...buffers[words.load.buffer], dtype: "int32" };
    context.builder.withOrigin(body[product.dot].origin, () =>
      new ProductLowering(context, product, tile, runsOf(body, sizes)).emit(factors, unit!),
    );
    return true;
  }
  return { threads, lower };
}
