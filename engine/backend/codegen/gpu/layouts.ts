import { type BlockInstruction, type BlockShape, blockOperands, elementCount, sameShape } from "../../../ir/block.ts";
import type { Ref } from "../../../ir/loop.ts";
import type { Expr } from "../../../ir/thread.ts";
import type { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";

/**
 * How one axis of a block is dealt to threads. The thread at place `p = (thread / stride) % threads` holds, in its
 * register `j`, the `lanes` elements from `(p + j · threads) · lanes`. All four numbers are powers of two.
 */
export interface Spread {
  readonly size: number;
  readonly threads: number;
  readonly stride: number;
  readonly lanes: 1 | 4;
}

/** One spread for each axis, at most one with 4 lanes. Threads at the same places hold copies. */
export type Layout = readonly Spread[];

/** A thread's registers of one block, in row-major order. A scalar in place of a vector stands for four equal lanes. */
export type Tile = readonly Expr[];

export const UNIT: Spread = { size: 1, threads: 1, stride: 1, lanes: 1 };

const spread = (size: number, threads: number, stride: number, lanes: 1 | 4): Spread => ({
  size,
  threads,
  stride: threads === 1 ? 1 : stride,
  lanes,
});

export const registersOf = ({ size, threads, lanes }: Spread): number => size / (threads * lanes);
export const hasLanes = (layout: Layout): boolean => layout.some(({ lanes }) => lanes === 4);
export const layoutKey = (layout: Layout): string =>
  layout.map(({ size, threads, stride, lanes }) => `${size}/${threads}/${stride}/${lanes}`).join();

/** Calls `make` for each register, with its position along each axis. */
export function mapRegisters<T>(layout: Layout, make: (position: readonly number[], register: number) => T): T[] {
  const counts = layout.map(registersOf);
  return Array.from({ length: elementCount(counts) }, (_, register) =>
    make(
      counts.map((count, axis) => Math.floor(register / elementCount(counts.slice(axis + 1))) % count),
      register,
    ),
  );
}

/** The layout in which an operand of this shape meets a result of the given layout. */
export const project = (layout: Layout, shape: BlockShape): Layout =>
  shape.map((size, axis) => (size === 1 ? UNIT : layout[axis + layout.length - shape.length]));

/** The register that a result's position reads from a tile in a projected layout. */
export function registerAt(tile: Tile, layout: Layout, position: readonly number[]): Expr {
  const own = position.slice(position.length - layout.length);
  return tile[layout.reduce((at, axis, i) => at * registersOf(axis) + (axis.size === 1 ? 0 : own[i]), 0)];
}

export function placeOf(builder: ThreadBuilder, { threads, stride }: Spread): Expr {
  if (threads === 1) return e.int(0);
  const shifted = e.shr(builder.thread, Math.log2(stride));
  const place = threads * stride === builder.threads ? shifted : e.and(shifted, threads - 1);
  return builder.atDepth(0, () => builder.withOrigin(-1, () => builder.let(stride === 1 ? "tx" : "ty", place)));
}

/** The coordinate of a register's first lane. */
export const coordinateOf = (builder: ThreadBuilder, axis: Spread, register: number): Expr =>
  e.add(e.mul(placeOf(builder, axis), axis.lanes), register * axis.threads * axis.lanes);

/** The bits of a thread's number that tell copies apart. */
export const copyBits = (layout: Layout, threads: number): number =>
  layout.reduce((bits, axis) => bits & ~((axis.threads - 1) * axis.stride), threads - 1);

/** True in one of the threads that hold each element. */
export function isOwner(builder: ThreadBuilder, layout: Layout): Expr {
  const bits = copyBits(layout, builder.threads);
  return bits === 0 ? e.TRUE : e.eq(e.and(builder.thread, bits), 0);
}

/** Threads along a row that read one stretch of memory together. */
const COALESCED_THREADS = 32;

/** Chooses the layouts in which a program's values are computed and kept. */
export class LayoutPlanner {
  private readonly naturals = new Map<Ref, Layout | undefined>();
  private readonly productShapes: BlockShape[];
  /** Threads along a row of every product. One number for all lets row statistics pass between them in place. */
  private readonly productWidth: number;

  constructor(
    private readonly body: readonly BlockInstruction[],
    private readonly threads: number,
    private readonly lanes: 1 | 4,
    private readonly isEager: (instruction: BlockInstruction) => boolean,
  ) {
    this.productShapes = body.filter(({ op }) => op === "dot").map(({ shape }) => shape);
    const square = 2 ** Math.ceil(Math.log2(threads) / 2);
    this.productWidth = Math.min(
      threads,
      ...this.productShapes.map(([rows, columns]) => Math.min(columns / 4, Math.max(square, threads / rows))),
    );
  }

  /** Neighbouring threads take neighbouring elements of the last axis; for a product, a thread's share is near square. */
  standard(shape: BlockShape): Layout {
    if (shape.length === 0) return [];
    const [rows, columns] = [elementCount(shape.slice(0, -1)), shape[shape.length - 1]];
    const lanes = columns >= 4 ? this.lanes : 1;
    const across = this.productShapes.some((product) => sameShape(product, shape))
      ? this.productWidth
      : Math.min(columns / lanes, this.threads, Math.max(this.threads / rows, COALESCED_THREADS));
    const layout = [spread(columns, across, 1, lanes)];
    let stride = across;
    for (const size of shape.slice(0, -1).reverse()) {
      layout.unshift(spread(size, Math.min(size, this.threads / stride), stride, 1));
      stride *= layout[0].threads;
    }
    return layout;
  }

  /** The layout in which the value is at hand with no exchange between threads. */
  preferred(ref: Ref): Layout {
    return this.natural(ref) ?? this.standard(this.body[ref].shape);
  }

  /** The layout for writing `sources` to memory or to a variable. */
  destination(shape: BlockShape, sources: readonly Ref[]): Layout {
    const isMatrix = shape.length >= 2 && !shape.includes(1);
    return (isMatrix ? undefined : this.firstNatural(shape, sources)) ?? this.standard(shape);
  }

  private firstNatural(shape: BlockShape, refs: readonly Ref[]): Layout | undefined {
    for (const ref of refs) {
      const layout = sameShape(this.body[ref].shape, shape) ? this.natural(ref) : undefined;
      if (layout) return layout;
    }
    return undefined;
  }

  /** Undefined for a value that any layout can compute from scratch. */
  private natural(ref: Ref): Layout | undefined {
    if (!this.naturals.has(ref)) this.naturals.set(ref, undefined).set(ref, this.findNatural(ref));
    return this.naturals.get(ref);
  }

  private findNatural(ref: Ref): Layout | undefined {
    const instruction = this.body[ref];
    const { shape } = instruction;
    switch (instruction.op) {
      case "reduce":
        return this.preferred(instruction.x).toSpliced(instruction.axis, 1);
      case "expand":
        return this.natural(instruction.x)?.toSpliced(instruction.axis, 0, UNIT);
      case "transpose":
        return this.preferred(instruction.x).toReversed();
      case "variable": {
        const assigned = this.body.flatMap((other) =>
          other.op === "assign" && other.variable === ref ? [other.x] : [],
        );
        return this.destination(shape, [instruction.x, ...assigned]);
      }
      case "read":
        return this.natural(instruction.variable);
      default:
        if (["dot", "take", "atomic"].includes(instruction.op)) return this.standard(shape);
        if (this.isEager(instruction)) return this.destination(shape, blockOperands(instruction));
        return this.firstNatural(shape, blockOperands(instruction));
    }
  }
}
