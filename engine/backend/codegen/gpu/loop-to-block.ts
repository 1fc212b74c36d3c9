import type { BlockInstruction } from "../../../ir/block.ts";
import { BlockBuilder } from "../../../ir/block-builder.ts";
import { type Combiner, type Instruction, type Loop, type Ref, type ScalarType } from "../../../ir/loop.ts";
import { operandsOf, sweepsBefore } from "../../../ir/loop.ts";
import { type Cells, type TracedLoop, storesByLevel } from "../split-reduction.ts";
import { LoopTranslator, type PlacedSide } from "./loop-translator.ts";
import { COMBINING_OPS } from "./operations.ts";
import { type PointwiseTiling, type ReductionTiling, STEPS_PER_TOTAL } from "./tiling.ts";

const refsWhere = (loop: Loop, test: (instruction: Instruction, ref: Ref) => boolean): Ref[] =>
  loop.body.flatMap((instruction, ref) => (test(instruction, ref) ? [ref] : []));

const programId = (builder: BlockBuilder, axis: number): Ref => builder.value({ op: "program_id", axis }, "i32");

/** The grid has one axis for each side, the last side first. */
export function pointwiseBlocks({ loop, origins }: TracedLoop, { sides }: PointwiseTiling): BlockInstruction[] {
  const builder = new BlockBuilder();
  const translator = new LoopTranslator(builder, loop, origins);
  const ids = sides.map((_, side) => programId(builder, sides.length - 1 - side));
  const isTile = sides.length === 2;
  translator.sides = sides.map((side, axis) => {
    const start = builder.binary("mul", ids[axis], builder.int(side.block));
    return translator.place(isTile && axis === 0 ? "y" : "x", side, start, isTile ? 1 - axis : undefined);
  });
  translator.store(
    refsWhere(loop, ({ op }) => op === "store"),
    translator.sides,
  );
  return builder.body;
}

/** The grid is the loops' blocks, one loop after another. */
export function bundleBlocks(loops: readonly TracedLoop[], tilings: readonly ReductionTiling[]): BlockInstruction[] {
  const builder = new BlockBuilder();
  const id = builder.named("program", programId(builder, 0));
  let first = builder.int(0);
  loops.forEach(({ loop, origins }, position) => {
    const translator = new LoopTranslator(builder, loop, origins);
    const end = builder.binary("add", first, translator.blocks(tilings[position].rows));
    const started = position === 0 ? undefined : builder.binary("le", first, id);
    builder.openIf(builder.all([started, builder.binary("lt", id, end)]) as Ref);
    // The mask changes nothing, but shows that positions are not negative, without which no access is a vector.
    const own = position === 0 ? id : builder.binary("and", builder.binary("sub", id, first), builder.int(2 ** 31 - 1));
    new ReductionWriter(translator, tilings[position], own).write();
    builder.close();
    first = end;
  });
  return builder.body;
}

function identityValue(combiner: Combiner, type: ScalarType): number {
  if (combiner === "sum" || combiner === "prod") return combiner === "sum" ? 0 : 1;
  const largest = type === "f32" || type === "f64" ? Infinity : 2 ** (type === "i32" ? 31 : 63);
  return combiner === "max" ? -largest : largest - 1;
}

type Reduce = Extract<Instruction, { op: "reduce" }>;

class ReductionWriter {
  private readonly builder: BlockBuilder;
  private readonly loop: Loop;
  private readonly rows: PlacedSide;
  private readonly reducedAxes: number;
  /** The blocks have two axes. Otherwise one side is a scalar. */
  private readonly isMatrix: boolean;

  constructor(
    private readonly translator: LoopTranslator,
    private readonly tiling: ReductionTiling,
    id = programId(translator.builder, 0),
  ) {
    const { builder, loop } = translator;
    const { rows, reduced, reducedLast } = tiling;
    [this.builder, this.loop] = [builder, loop];
    this.isMatrix = rows.block > 1 && reduced.block > 1;
    this.reducedAxes = reduced.axes.reduce((mask, axis) => mask | (1 << axis), 0);
    const start = builder.binary("mul", id, builder.int(rows.block));
    this.rows = translator.place("x", rows, start, this.isMatrix ? Number(reducedLast) : undefined);
    translator.sides = [this.rows];
  }

  write(partials?: Cells): void {
    const { loop, translator } = this;
    const sweeps = sweepsBefore(loop);
    const { inner, outer } = storesByLevel(loop);
    const last = Math.max(...sweeps);
    // Stores along a row wait for the last sweep, so that no sweep reads what an earlier one wrote.
    const storing = Math.max(last, ...inner.map((ref) => sweeps[ref] + 1));
    const whole = this.tiling.loops === "none" ? this.placeReduced(this.builder.int(0)) : undefined;

    for (let sweep = 1; sweep <= storing; sweep++) {
      const reduces = refsWhere(loop, ({ op }, ref) => op === "reduce" && sweeps[ref] === sweep);
      const written = sweep === storing ? inner : [];
      const ready = (ref: Ref): boolean => sweeps[ref] < sweep;
      const readers = [...reduces, ...written, ...(written.length > 0 && !partials ? outer : [])];
      for (const ref of this.rowValuesOf(readers).filter(ready)) translator.value(ref);
      if (!whole) {
        this.sweep(reduces, written);
        continue;
      }
      for (const ref of reduces) this.finish(ref, this.term(ref, whole));
      translator.store(written, translator.sides);
    }
    if (partials) this.storePartials(partials);
    else translator.store(outer, [this.rows]);
  }

  private isInner(ref: Ref): boolean {
    return (this.translator.masks[ref] & this.reducedAxes) !== 0;
  }

  /** The values that are the same along a row and that `roots` need. They are computed ahead of the sweep. */
  private rowValuesOf(roots: readonly Ref[]): Ref[] {
    const needed = new Set(roots.flatMap((ref) => operandsOf(this.loop.body[ref])));
    for (const ref of needed) {
      if (this.loop.body[ref].op !== "reduce")
        for (const operand of operandsOf(this.loop.body[ref])) needed.add(operand);
    }
    return [...needed].filter((ref) => !this.isInner(ref)).sort((a, b) => a - b);
  }

  private placeReduced(start: Ref): PlacedSide {
    const { reduced, reducedLast } = this.tiling;
    const side = this.translator.place("r", reduced, start, this.isMatrix ? Number(!reducedLast) : undefined);
    this.translator.sides = [this.rows, side];
    return side;
  }

  private get shape(): number[] {
    const { rows, reduced, reducedLast } = this.tiling;
    return (reducedLast ? [rows, reduced] : [reduced, rows]).map(({ block }) => block).filter((block) => block > 1);
  }

  private identity(ref: Ref): Ref {
    const { combiner, type } = this.loop.body[ref] as Reduce;
    return this.builder.constant(type, identityValue(combiner, type));
  }

  /** What a block adds to a reduction. */
  private term(ref: Ref, { mask }: PlacedSide): Ref {
    const x = this.translator.value((this.loop.body[ref] as Reduce).x);
    return mask === undefined ? x : this.translator.from(ref, () => this.builder.select(mask, x, this.identity(ref)));
  }

  private finish(ref: Ref, block: Ref): void {
    const { builder, translator } = this;
    const axis = this.isMatrix ? Number(this.tiling.reducedLast) : 0;
    translator.from(ref, () => {
      if (this.tiling.reduced.block === 1) return translator.supply(ref, block);
      const total = builder.reduce(
        (this.loop.body[ref] as Reduce).combiner,
        builder.broadcast(block, this.shape),
        axis,
      );
      translator.supply(ref, this.isMatrix ? builder.expand(total, axis) : total);
    });
  }

  private accumulator(ref: Ref, name: string): Ref {
    const { builder } = this;
    return this.translator.from(ref, () =>
      builder.named(name, builder.variable(builder.broadcast(this.identity(ref), this.shape))),
    );
  }

  private accumulate(ref: Ref, accumulator: Ref, term: Ref): void {
    const { builder } = this;
    const fn = COMBINING_OPS[(this.loop.body[ref] as Reduce).combiner];
    this.translator.from(ref, () => builder.assign(accumulator, builder.binary(fn, builder.read(accumulator), term)));
  }

  /** The programs that share a row take its blocks in turn. */
  private sweep(reduces: readonly Ref[], stores: readonly Ref[]): void {
    const { builder, translator } = this;
    const { reduced, splits, loops } = this.tiling;
    const totals = reduces.map((ref) => this.accumulator(ref, "total"));
    const step = reduced.block * splits;
    let start =
      splits === 1 ? builder.int(0) : builder.binary("mul", programId(builder, 1), builder.int(reduced.block));
    let end = translator.points(reduced.axes);
    const nested = loops === "nested" && reduces.length > 0;
    if (nested) {
      const span = builder.int(step * STEPS_PER_TOTAL);
      start = builder.named("chunk", builder.openLoop(start, end, span));
      end = builder.binary("min", builder.binary("add", start, span), end);
    }
    const running = nested ? reduces.map((ref) => this.accumulator(ref, "subtotal")) : totals;
    const counter = builder.openLoop(start, end, builder.int(step));
    const side = this.placeReduced(reduced.block === 1 ? counter : builder.named("start", counter));
    reduces.forEach((ref, i) => this.accumulate(ref, running[i], this.term(ref, side)));
    translator.store(stores, translator.sides);
    builder.close();
    if (nested) {
      reduces.forEach((ref, i) => this.accumulate(ref, totals[i], builder.read(running[i])));
      builder.close();
    }
    translator.sides = [this.rows];
    reduces.forEach((ref, i) => this.finish(ref, builder.read(totals[i])));
  }

  private storePartials(partials: Cells): void {
    const { builder, translator, rows } = this;
    for (const [ref, { buffer, slot }] of partials) {
      translator.from(ref, () => {
        const split = builder.binary("add", programId(builder, 1), builder.int(slot * this.tiling.splits));
        const index = builder.binary("add", rows.positions, builder.binary("mul", split, translator.points(rows.axes)));
        builder.effect({ op: "store", buffer, index, x: translator.value(ref), mask: rows.mask });
      });
    }
  }
}

/**
 * The grid is the blocks of rows, by the splits. With `partials`, the outer stores are left out, and each program
 * leaves its results at `(slot · splits + split) · rows + row`.
 */
export function reductionBlocks(
  { loop, origins }: TracedLoop,
  tiling: ReductionTiling,
  partials?: Cells,
): BlockInstruction[] {
  const builder = new BlockBuilder();
  new ReductionWriter(new LoopTranslator(builder, loop, origins), tiling).write(partials);
  return builder.body;
}
