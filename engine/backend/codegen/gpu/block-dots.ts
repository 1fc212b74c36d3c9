/** The matrix products of a block program, whose operands pass through workgroup memory. */
import { type BlockInstruction, type BlockInstructionOf, blockOperands } from "../../../ir/block.ts";
import type { Ref } from "../../../ir/loop.ts";
import type { Expr } from "../../../ir/thread.ts";
import type { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import { type Slab, fillSlab, multiplySlabs, slabShape } from "./block-product.ts";
import type { BlockValues } from "./block-values.ts";
import type { Exchange } from "./exchange.ts";
import { type Layout, type LayoutPlanner, type Tile, mapRegisters } from "./layouts.ts";
import { loadLanes } from "./memory.ts";

/** A product's operand that is loaded one iteration early, so that the load overlaps the multiplication. */
interface Prefetch {
  readonly load: Ref;
  readonly layout: Layout;
  readonly registers: Tile;
  /** Loads the next iteration's block. */
  advance(): void;
}

export interface DotContext {
  readonly builder: ThreadBuilder;
  readonly values: BlockValues;
  readonly body: readonly BlockInstruction[];
  readonly ends: ReadonlyMap<Ref, Ref>;
  readonly layouts: LayoutPlanner;
  readonly exchange: Exchange;
  /** Whether a value has to be computed where it stands. */
  isPinned(instruction: BlockInstruction): boolean;
}

export class Dots {
  private readonly slabs = new Map<string, Slab>();
  private readonly prefetches = new Map<Ref, Prefetch[]>();

  /** With a finite number of `slabBytes`, nothing stays in workgroup memory, and a product that needs more is split. */
  constructor(
    private readonly context: DotContext,
    private readonly isSoftware: boolean,
    private readonly slabBytes: number,
  ) {}

  /** Whether a value of a loop's body can be computed from the counter and from values outside the loop. */
  private isPredictable(ref: Ref, loop: Ref): boolean {
    if (ref <= loop) return true;
    const instruction = this.context.body[ref];
    if (instruction.op === "dot" || this.context.isPinned(instruction)) return false;
    return blockOperands(instruction).every((operand) => this.isPredictable(operand, loop));
  }

  planPrefetches(loop: Ref, last: Ref, counts: { start: Expr; end: Expr; next(): Expr }): void {
    const { builder, values } = this.context;
    // After a break, the next iteration's block may lie outside its tensor.
    if (this.isSoftware || this.context.body.slice(loop, last).some(({ op }) => op === "break")) return;
    for (let ref = loop + 1; ref < last; ref = (this.context.ends.get(ref) ?? ref + 1) as Ref) {
      const dot = this.context.body[ref];
      if (dot.op !== "dot") continue;
      const prefetches = [dot.x, dot.y].flatMap((operand, side): Prefetch[] => {
        const outer = this.context.body[operand];
        const load = outer.op === "transpose" ? outer.x : operand;
        const instruction = this.context.body[load];
        if (instruction.op !== "load" || load < loop || !this.isPredictable(load, loop)) return [];
        const staged = this.stagingLayout(operand, side);
        const layout = load === operand ? staged : staged.toReversed();
        const registers = mapRegisters(layout, () => builder.var("ahead", e.zero("vec4f")));
        // The mask is applied when the block is used: zeroing it here would wait for the load.
        const fetch = (count: Expr): void =>
          values.atCount(loop, builder.let("next", count), () =>
            values.map(blockOperands(instruction), layout, (get, register) => {
              const mask = instruction.mask === undefined ? e.TRUE : get(instruction.mask);
              const enabled = e.and(mask, e.lt(count, counts.end));
              const index = values.address(instruction.buffer, get(instruction.index), enabled);
              const safe = e.select(enabled, index, index.op === "ramp" && !e.isVector(enabled) ? e.ramp(0) : 0);
              builder.assign(registers[register], loadLanes(builder, instruction.buffer, safe));
            }),
          );
        fetch(counts.start);
        return [{ load, layout, registers, advance: () => fetch(counts.next()) }];
      });
      this.prefetches.set(ref, prefetches);
    }
  }

  /** Only the right operand may be held transposed. */
  private stagingLayout(operand: Ref, side: number): Layout {
    const layout = this.context.layouts.preferred(operand);
    const usable = layout[1].lanes === 4 || (side === 1 && layout[0].lanes === 4);
    return usable ? layout : this.context.layouts.standard(this.context.body[operand].shape);
  }

  /** Copies a block that does not change in the current loop to workgroup memory, once. */
  private keptSlab(operand: Ref, side: number): Slab {
    const { builder, values } = this.context;
    const key = `${operand} ${side}`;
    const layout = this.stagingLayout(operand, side);
    const shape = slabShape(layout, side === 0);
    const fill = (): Slab => {
      const tile = values.tile(operand, layout);
      const slab = {
        ...shape,
        array: this.context.exchange.claim(`kept${this.slabs.size}`, "vec4f", shape.rows * shape.pitch),
      };
      fillSlab(builder, slab, tile, layout);
      return slab;
    };
    const slab = this.slabs.get(key) ?? builder.atDepth(values.depths[operand], fill);
    this.slabs.set(key, slab);
    return slab;
  }

  lower(dot: BlockInstructionOf<"dot">, ref: Ref): void {
    const { builder, values } = this.context;
    const prefetches = this.prefetches.get(ref) ?? [];
    for (const { load, layout, registers } of prefetches) {
      const { mask } = this.context.body[load] as BlockInstructionOf<"load">;
      const tile = values.map(mask === undefined ? [] : [mask], layout, (get, register) =>
        builder.let("loaded", mask === undefined ? registers[register] : e.select(get(mask), registers[register], 0)),
      );
      values.provide(load, layout, tile);
    }
    const layout = this.context.layouts.preferred(ref);
    const accumulators = values.tile(dot.accumulator, layout).map((x) => builder.var("product", e.splat(x)));
    const depth = this.context.body[dot.x].shape[1];
    let length = depth;
    // A row of a slab may be padded by four.
    while (length > 4 && 4 * (dot.shape[0] + dot.shape[1]) * (length + 4) > this.slabBytes) length /= 2;
    // Computing an operand may use workgroup memory itself, so both are ready before a slab is claimed.
    const operands = [dot.x, dot.y].map((operand, side) => {
      if (this.slabBytes === Infinity && values.depths[operand] < builder.depth)
        return { slab: this.keptSlab(operand, side) };
      const staged = this.stagingLayout(operand, side);
      const held = staged.with(1 - side, { ...staged[1 - side], size: length });
      return { shape: slabShape(held, side === 0), tile: values.tile(operand, staged), staged };
    });
    const multiply = (first?: Expr): void => {
      const claim = (side: number, { rows, pitch }: Omit<Slab, "array">): Slab["array"] =>
        this.context.exchange.claim(["lefts", "rights"][side], "vec4f", rows * pitch);
      const slabs = operands.map(({ slab, shape }, side) => slab ?? { ...shape, array: claim(side, shape) });
      operands.forEach(({ tile, staged }, side) => {
        if (tile) fillSlab(builder, slabs[side], tile, staged, first && { axis: 1 - side, first, length });
      });
      builder.barrier();
      if (!first) for (const prefetch of prefetches) prefetch.advance();
      multiplySlabs(builder, slabs, length, accumulators, layout, !this.isSoftware);
    };
    if (length === depth) multiply();
    else {
      for (const prefetch of prefetches) prefetch.advance();
      builder.for("stretch", 0, depth, length, multiply);
    }
    // Nothing assigns to the accumulators again, so they stand for their values.
    values.define(ref, layout, accumulators);
  }
}
