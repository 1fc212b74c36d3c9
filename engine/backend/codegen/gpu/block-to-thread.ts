import {
  type BlockInstruction,
  type BlockInstructionOf,
  type BlockProgram,
  blockOperands,
  bodyEnds,
} from "../../../ir/block.ts";
import type { Ref } from "../../../ir/loop.ts";
import type { Expr, ThreadProgram } from "../../../ir/thread.ts";
import { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../runtime/webgpu/shader.ts";
import { type Slab, fillSlab, multiplySlabs, slabShape } from "./block-product.ts";
import { BlockValues } from "./block-values.ts";
import { Exchange } from "./exchange.ts";
import {
  type Layout,
  LayoutPlanner,
  type Tile,
  copyBits,
  hasLanes,
  isOwner,
  layoutKey,
  mapRegisters,
} from "./layouts.ts";
import { loadLanes, storeLanes } from "./memory.ts";
import type { SizeClass } from "./size-classes.ts";

type Access = BlockInstructionOf<"load" | "store">;

/** A product's operand that is loaded one iteration early, so that the load overlaps the multiplication. */
interface Prefetch {
  readonly load: Ref;
  readonly layout: Layout;
  readonly registers: Tile;
  /** Loads the next iteration's block. */
  advance(): void;
}

class Lowering {
  readonly builder: ThreadBuilder;
  readonly values: BlockValues;
  private readonly body: readonly BlockInstruction[];
  private readonly ends: Map<Ref, Ref>;
  private readonly layouts: LayoutPlanner;
  private readonly exchange: Exchange;
  private readonly variables = new Map<Ref, Tile>();
  private readonly slabs = new Map<string, Slab>();
  private readonly prefetches = new Map<Ref, Prefetch[]>();
  /** Accesses of writable buffers since the last storage barrier. */
  private pending: Access[] = [];

  constructor(
    private readonly program: BlockProgram,
    classes: readonly SizeClass[],
    private readonly capabilities: GpuCapabilities,
    lanes: 1 | 4,
  ) {
    const builder = (this.builder = new ThreadBuilder(program.threads));
    this.body = program.body;
    this.ends = bodyEnds(program.body);
    this.layouts = new LayoutPlanner(program.body, program.threads, lanes, (instruction) => this.isEager(instruction));
    this.exchange = new Exchange(builder, capabilities.subgroupSizes?.[0] ?? 1);
    this.values = new BlockValues(builder, program, classes, this.exchange);
    // A user's names might be WGSL's.
    program.buffers.forEach(({ name, dtype, access }, position) =>
      builder.buffer(
        program.checked ? `${name.replace(/[^A-Za-z0-9]+|^\d/g, "") || "t"}_ptr${position}` : name,
        dtype,
        access !== "read",
      ),
    );
    builder.if(e.ge(builder.linearGroup, builder.parameter("programs")), () => builder.jump("return"));
    this.run(0, program.body.length);
  }

  /** A load of a buffer that the program also writes must happen where it stands. */
  private isEager(instruction: BlockInstruction): boolean {
    return instruction.op === "load" && this.program.buffers[instruction.buffer].access !== "read";
  }

  private run(start: Ref, end: Ref): void {
    for (let ref = start; ref < end; ref++) {
      const instruction = this.body[ref];
      this.values.depths[ref] = this.builder.depth;
      this.builder.origin = instruction.origin;
      if (instruction.op === "for") ref = this.loop(instruction, ref);
      else if (instruction.op === "if") ref = this.branch(instruction, ref);
      else this.step(instruction, ref);
    }
  }

  private step(instruction: BlockInstruction, ref: Ref): void {
    const { builder, values, layouts } = this;
    switch (instruction.op) {
      case "load": {
        if (!this.isEager(instruction)) return;
        const layout = layouts.preferred(ref);
        this.order(instruction);
        return values.define(ref, layout, values.compute(ref, layout));
      }
      case "store":
        return this.store(instruction);
      case "reduce": {
        const { combiner, x, axis } = instruction;
        const layout = layouts.preferred(x);
        const totals = this.exchange.reduce(combiner, values.tile(x, layout), layout, axis);
        return values.define(ref, layout.toSpliced(axis, 1), totals);
      }
      case "dot":
        return this.dot(instruction, ref);
      case "variable": {
        const layout = layouts.preferred(ref);
        const widen = (x: Expr): Expr => (hasLanes(layout) ? e.splat(x) : x);
        const cells = values.tile(instruction.x, layout).map((x) => builder.var(instruction.name ?? "cell", widen(x)));
        return void this.variables.set(ref, cells);
      }
      case "read": {
        const cells = this.variables.get(instruction.variable) as Tile;
        const snapshot = cells.map((cell) => builder.let("current", cell));
        return values.define(ref, layouts.preferred(instruction.variable), snapshot);
      }
      case "assign": {
        const { variable, x } = instruction;
        const cells = this.variables.get(variable) as Tile;
        values.map([x], layouts.preferred(variable), (get, register) => builder.assign(cells[register], get(x)));
      }
    }
  }

  private store(store: BlockInstructionOf<"store">): void {
    const { builder, values } = this;
    const { buffer, index, x, combiner } = store;
    // Any store of a user's may be contended, but an int64 pays for that in runs, so there it takes an index from memory.
    const isCostly = this.program.checked && this.body[x].type === "i64";
    const contended = store.contended && (!isCostly || this.comesFromMemory(index));
    const layout = this.layoutOf(store);
    const registers = values.map(blockOperands(store), layout, (get) => {
      const mask = store.mask === undefined ? e.TRUE : get(store.mask);
      return { at: values.address(buffer, get(index), mask), value: get(x), mask };
    });
    this.order(store);
    for (const { at, value, mask } of registers) {
      // Four lanes that combine the same value into the same element must still do so four times.
      const lanes = combiner && hasLanes(layout) ? e.splat(value) : value;
      storeLanes(builder, buffer, at, lanes, { mask: e.and(mask, isOwner(builder, layout)), combiner, contended });
    }
  }

  private comesFromMemory(root: Ref): boolean {
    const needed = new Set([root]);
    for (const ref of needed) for (const operand of blockOperands(this.body[ref])) needed.add(operand);
    return [...needed].some((ref) => this.body[ref].op === "load");
  }

  private layoutOf(access: Access): Layout {
    if (access.op === "load") return this.layouts.preferred(this.body.indexOf(access));
    return this.layouts.destination(this.body[access.index].shape, [access.x, access.index]);
  }

  /** Keeps a program's accesses of one buffer in order, unless each element stays with one thread. */
  private order(access: Access): void {
    const layout = this.layoutOf(access);
    const exclusive = copyBits(layout, this.program.threads) === 0;
    const sameThread = (other: Access): boolean =>
      exclusive && other.index === access.index && layoutKey(this.layoutOf(other)) === layoutKey(layout);
    // A generated kernel never stores to one element twice, and combining stores may come in any order.
    const overwrites = (other: Access): boolean =>
      this.program.checked === true && other !== access && [access, other].some((a) => a.op === "store" && !a.combiner);
    const conflicts = (other: Access): boolean =>
      other.buffer === access.buffer && (other.op !== access.op || overwrites(other)) && !sameThread(other);
    if (this.pending.some(conflicts)) {
      this.builder.call("storageBarrier");
      // A body may not run, so what was pending before it stays pending after it.
      if (this.builder.depth === 0) this.pending = [];
    }
    this.pending.push(access);
  }

  /** Whether WGSL can tell that a scalar is the same in all threads. */
  private isUniform(ref: Ref): boolean {
    const instruction = this.body[ref];
    if (instruction.op === "for") return true;
    if (["reduce", "read", "bound"].includes(instruction.op) || this.isEager(instruction)) return false;
    return blockOperands(instruction).every((operand) => this.isUniform(operand));
  }

  private control(ref: Ref): Expr {
    const value = this.values.scalar(ref);
    return this.isUniform(ref) ? value : this.exchange.asUniform(value);
  }

  private branch({ condition }: BlockInstructionOf<"if">, ref: Ref): Ref {
    const middle = this.ends.get(ref) as Ref;
    const end = this.ends.get(middle) ?? middle;
    this.builder.if(
      this.control(condition),
      () => this.run(ref + 1, middle),
      () => this.run(middle + 1, end),
    );
    return end;
  }

  private loop(loop: BlockInstructionOf<"for">, ref: Ref): Ref {
    const { builder, values } = this;
    const last = this.ends.get(ref) as Ref;
    const [start, end, stride] = [loop.start, loop.end, loop.step].map((bound) => this.control(bound));
    // A step that is not positive would hang the device.
    const step = stride.op === "literal" ? stride : builder.let("stride", e.max(stride, 1), e.factsOf(stride));
    const limit = stride.op === "literal" ? end : builder.let("limit", e.select(e.gt(stride, 0), end, start));
    for (const inner of this.body.slice(ref, last)) {
      if (inner.op === "store" || (inner.op === "load" && this.isEager(inner))) this.pending.push(inner);
    }
    let counter = start;
    this.planPrefetches(ref, last, { start, end: limit, next: () => e.add(counter, step) });
    builder.for(loop.name ?? "i", start, limit, step, (current) => {
      counter = current;
      values.depths[ref] = builder.depth;
      values.define(ref, [], [current]);
      this.run(ref + 1, last);
    });
    return last;
  }

  /** Whether a value of a loop's body can be computed from the counter and from values outside the loop. */
  private isPredictable(ref: Ref, loop: Ref): boolean {
    if (ref <= loop) return true;
    const instruction = this.body[ref];
    if (["reduce", "dot", "read", "bound"].includes(instruction.op) || this.isEager(instruction)) return false;
    return blockOperands(instruction).every((operand) => this.isPredictable(operand, loop));
  }

  private planPrefetches(loop: Ref, last: Ref, counts: { start: Expr; end: Expr; next(): Expr }): void {
    const { builder, values } = this;
    if (this.capabilities.family === "software") return;
    for (let ref = loop + 1; ref < last; ref = (this.ends.get(ref) ?? ref + 1) as Ref) {
      const dot = this.body[ref];
      if (dot.op !== "dot") continue;
      const prefetches = [dot.x, dot.y].flatMap((operand, side): Prefetch[] => {
        const outer = this.body[operand];
        const load = outer.op === "transpose" ? outer.x : operand;
        const instruction = this.body[load];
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
    const layout = this.layouts.preferred(operand);
    const usable = layout[1].lanes === 4 || (side === 1 && layout[0].lanes === 4);
    return usable ? layout : this.layouts.standard(this.body[operand].shape);
  }

  /** Copies a block that does not change in the current loop to workgroup memory, once. */
  private keptSlab(operand: Ref, side: number): Slab {
    const { builder, values } = this;
    const key = `${operand} ${side}`;
    const layout = this.stagingLayout(operand, side);
    const shape = slabShape(layout, side === 0);
    const fill = (): Slab => {
      const tile = values.tile(operand, layout);
      const slab = {
        ...shape,
        array: this.exchange.claim(`kept${this.slabs.size}`, "vec4f", shape.rows * shape.pitch),
      };
      fillSlab(builder, slab, tile, layout);
      return slab;
    };
    const slab = this.slabs.get(key) ?? builder.atDepth(values.depths[operand], fill);
    this.slabs.set(key, slab);
    return slab;
  }

  private dot(dot: BlockInstructionOf<"dot">, ref: Ref): void {
    const { builder, values } = this;
    const prefetches = this.prefetches.get(ref) ?? [];
    for (const { load, layout, registers } of prefetches) {
      const { mask } = this.body[load] as BlockInstructionOf<"load">;
      const tile = values.map(mask === undefined ? [] : [mask], layout, (get, register) =>
        builder.let("loaded", mask === undefined ? registers[register] : e.select(get(mask), registers[register], 0)),
      );
      values.provide(load, layout, tile);
    }
    const layout = this.layouts.preferred(ref);
    const accumulators = values.tile(dot.accumulator, layout).map((x) => builder.var("product", e.splat(x)));
    // Computing an operand may use workgroup memory itself, so both are ready before a slab is claimed.
    const operands = [dot.x, dot.y].map((operand, side) => {
      if (values.depths[operand] < builder.depth) return { slab: this.keptSlab(operand, side) };
      const staged = this.stagingLayout(operand, side);
      const tile = values.tile(operand, staged);
      return { shape: slabShape(staged, side === 0), tile, staged };
    });
    const slabs = operands.map(({ slab, shape }, side) => {
      return (
        slab ?? { ...shape, array: this.exchange.claim(["lefts", "rights"][side], "vec4f", shape.rows * shape.pitch) }
      );
    });
    operands.forEach(({ tile, staged }, side) => tile && fillSlab(builder, slabs[side], tile, staged));
    builder.barrier();
    for (const prefetch of prefetches) prefetch.advance();
    const depth = this.body[dot.x].shape[1];
    multiplySlabs(builder, slabs, depth, accumulators, layout, this.capabilities.family !== "software");
    // Nothing assigns to the accumulators again, so they stand for their values.
    values.define(ref, layout, accumulators);
  }
}

/** Deals a block program's work to the threads of a workgroup. The dispatch gives `programs` and `grid0` to `grid2`. */
export function lowerBlockProgram(
  program: BlockProgram,
  classes: readonly SizeClass[],
  capabilities: GpuCapabilities,
): ThreadProgram {
  const lanes = program.body.some(({ op }) => op === "dot") ? 4 : program.lanes;
  const first = new Lowering(program, classes, capabilities, lanes ?? 4);
  const { aligned, unaligned } = first.values.accesses;
  // Where four neighbours are four accesses, neighbouring threads should take them instead.
  const chosen = lanes === undefined && unaligned > aligned ? new Lowering(program, classes, capabilities, 1) : first;
  return chosen.builder.finish();
}
