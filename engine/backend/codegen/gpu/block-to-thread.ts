import {
  type BlockInstruction,
  type BlockInstructionOf,
  type BlockProgram,
  blockOperands,
  bodyEnds,
  usesLocks,
} from "../../../ir/block.ts";
import type { Ref } from "../../../ir/loop.ts";
import { type Expr, LANE_TYPE_OF, type ThreadProgram } from "../../../ir/thread.ts";
import { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import type { GpuCapabilities } from "../../runtime/webgpu/shader.ts";
import { type DotContext, Dots } from "./block-dots.ts";
import { BlockValues } from "./block-values.ts";
import { Exchange } from "./exchange.ts";
import { type Layout, LayoutPlanner, type Tile, copyBits, hasLanes, isOwner, layoutKey } from "./layouts.ts";
import { storeLanes } from "./memory.ts";
import type { SizeClass } from "./size-classes.ts";

type Access = BlockInstructionOf<"load" | "store">;

/** A loop that is about to be lowered, which counts from `start` while below `end`. */
export interface LoopContext
  extends
    Pick<DotContext, "builder" | "body" | "values" | "layouts">,
    Readonly<Record<"start" | "end" | "step", Expr>> {
  readonly variables: ReadonlyMap<Ref, Tile>;
}

/** A back end's own code for some of a program's loops. */
export interface LoopTemplates {
  /** It replaces the program's number of threads. */
  readonly threads: number;
  /** Gives false, and emits nothing, unless it has code for this loop that fits in `bytes` of workgroup memory. */
  lower(context: LoopContext, loop: Ref, bytes: number): boolean;
}

class Lowering implements DotContext {
  readonly builder: ThreadBuilder;
  readonly values: BlockValues;
  readonly body: readonly BlockInstruction[];
  readonly ends: Map<Ref, Ref>;
  readonly layouts: LayoutPlanner;
  readonly exchange: Exchange;
  readonly variables = new Map<Ref, Tile>();
  private readonly dots: Dots;
  /** Accesses of writable buffers since the last storage barrier. */
  private pending: Access[] = [];

  constructor(
    private readonly program: BlockProgram,
    classes: readonly SizeClass[],
    capabilities: GpuCapabilities,
    lanes: 1 | 4,
    private readonly budget: number,
    private readonly templates?: LoopTemplates,
  ) {
    const builder = (this.builder = new ThreadBuilder(program.threads));
    this.body = program.body;
    this.ends = bodyEnds(program.body);
    this.layouts = new LayoutPlanner(program.body, program.threads, lanes, (instruction) => this.isEager(instruction));
    this.exchange = new Exchange(builder, capabilities.subgroupSizes?.[0] ?? 1, budget / 4);
    this.dots = new Dots(this, capabilities.family === "software", budget);
    this.values = new BlockValues(builder, program, classes, this.exchange);
    // A user's names might be WGSL's.
    program.buffers.forEach(({ name, dtype, access }, position) =>
      builder.buffer(
        program.checked ? `${name.replace(/[^A-Za-z0-9]+|^\d/g, "") || "t"}_ptr${position}` : name,
        dtype,
        access !== "read",
        access === "readwrite" && usesLocks(program.body),
      ),
    );
    builder.if(e.ge(builder.linearGroup, builder.parameter("programs")), () => builder.jump("return"));
    this.run(0, program.body.length);
  }

  /** A load of a buffer that the program also writes must happen where it stands. */
  private isEager(instruction: BlockInstruction): boolean {
    return instruction.op === "load" && this.program.buffers[instruction.buffer].access !== "read";
  }

  isPinned(instruction: BlockInstruction): boolean {
    return ["reduce", "read", "bound", "take", "atomic"].includes(instruction.op) || this.isEager(instruction);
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
        return this.dots.lower(instruction, ref);
      case "take": {
        const { x, index, type } = instruction;
        const [from, to] = [layouts.preferred(x), layouts.preferred(ref)];
        const lanesOf = (at: Expr): Expr[] => (e.isVector(at) ? e.LANES.map((lane) => e.lane(at, lane)) : [at]);
        const [tile, wanted] = [values.tile(x, from), values.tile(index, to).map(lanesOf)];
        return values.define(ref, to, this.exchange.take(tile, from, wanted, LANE_TYPE_OF[type]));
      }
      case "atomic":
        return this.atomic(instruction, ref);
      case "break":
        return builder.if(this.control(instruction.condition), () => builder.jump("break"));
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

  private atomic(atomic: BlockInstructionOf<"atomic">, ref: Ref): void {
    const { builder, values } = this;
    const { fn, buffer, index, x, y = x } = atomic;
    const [layout, type] = [this.layouts.preferred(ref), LANE_TYPE_OF[atomic.type]];
    const registers = values.map(blockOperands(atomic), layout, (get) => {
      const mask = atomic.mask === undefined ? e.TRUE : get(atomic.mask);
      return [builder.let("at", values.address(buffer, get(index), mask)), get(x), get(y), mask];
    });
    // It may take or free a lock, so no other access passes it.
    builder.call("storageBarrier");
    const tile = registers.map((operands) => {
      const olds = (hasLanes(layout) ? e.LANES : [0]).map((lane) => {
        const [at, value, expected, enabled] = operands.map((operand) => e.lane(operand, lane));
        const old = builder.var("old", e.zero(type));
        const update: Expr = { op: "atomic", type, fn, buffer, index: at, x: value, y: expected };
        builder.if(e.and(enabled, isOwner(builder, layout)), () => builder.assign(old, update));
        return old;
      });
      return builder.let("held", olds.length === 4 ? e.vector(olds) : olds[0]);
    });
    builder.call("storageBarrier");
    const hasCopies = copyBits(layout, this.program.threads) !== 0;
    values.define(ref, layout, hasCopies ? this.exchange.convert(tile, layout, layout, type) : tile);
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
    if (this.isPinned(instruction)) return false;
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
    if (this.templates?.lower({ ...this, start, end: limit, step }, ref, this.budget)) return last;
    for (const inner of this.body.slice(ref, last)) {
      if (inner.op === "store" || (inner.op === "load" && this.isEager(inner))) this.pending.push(inner);
    }
    let counter = start;
    this.dots.planPrefetches(ref, last, { start, end: limit, next: () => e.add(counter, step) });
    builder.for(loop.name ?? "i", start, limit, step, (current) => {
      counter = current;
      values.depths[ref] = builder.depth;
      values.define(ref, [], [current]);
      this.run(ref + 1, last);
    });
    return last;
  }
}

/**
 * Deals a block program's work to the threads of a workgroup. The dispatch gives `programs` and `grid0` to `grid2`.
 * What needs more workgroup memory than the `budget`, in bytes and a power of two, is done in parts.
 */
export function lowerBlockProgram(
  program: BlockProgram,
  classes: readonly SizeClass[],
  capabilities: GpuCapabilities,
  budget = Infinity,
  templates?: LoopTemplates,
): ThreadProgram {
  const lanes = program.body.some(({ op }) => op === "dot") ? 4 : program.lanes;
  const first = new Lowering(program, classes, capabilities, lanes ?? 4, budget, templates);
  const { aligned, unaligned } = first.values.accesses;
  // Where four neighbours are four accesses, neighbouring threads should take them instead.
  const chosen =
    lanes === undefined && unaligned > aligned ? new Lowering(program, classes, capabilities, 1, budget) : first;
  return chosen.builder.finish();
}
