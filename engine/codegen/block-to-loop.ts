import { type DType, ELEMENT_BYTES } from "../core/dtype.ts";
import { type BlockInstruction, type BlockInstructionOf, type BlockProgram, type BlockShape } from "../ir/block.ts";
import { blockOperands, bodyEnds, elementCount } from "../ir/block.ts";
import {
  type Axis,
  DTYPE_OF_TYPE,
  type Extent,
  type Index,
  type Instruction,
  type Loop,
  type Ref,
} from "../ir/loop.ts";

/**
 * One block program as a sequence of loops, for a device without threads to deal blocks to. Blocks that must be kept
 * live in cells of scratch memory; all other values are computed inside the loops that use them.
 */
export interface Cell {
  readonly dtype: DType;
  /** In bytes from the start of the scratch memory. */
  readonly address: number;
}

/** Cells are numbered as buffers, after the program's own. */
export type Stage =
  | { readonly kind: "loop"; readonly loop: Loop }
  /** `result += left · right`, all float32 and row-major. */
  | {
      readonly kind: "product";
      readonly cells: readonly [left: number, right: number, result: number];
      readonly sizes: readonly [rows: number, columns: number, depth: number];
    }
  /** The cells are scalars. */
  | {
      readonly kind: "for";
      readonly cells: readonly [counter: number, start: number, end: number, step: number];
      readonly body: readonly Stage[];
    }
  | {
      readonly kind: "if";
      readonly cell: number;
      readonly body: readonly Stage[];
      readonly otherwise: readonly Stage[];
    };

export interface StagedProgram {
  readonly stages: readonly Stage[];
  readonly cells: readonly Cell[];
  /** The `int32` cells that must hold the program's position along each axis of the grid. */
  readonly idCells: readonly number[];
  readonly scratchBytes: number;
}

/** The values of the program's sizes and of its grid, and where each of its buffers begins and how long it is. */
export interface BlockExtents {
  readonly sizes: readonly Extent[];
  readonly grid: readonly Extent[];
  readonly windows: readonly { readonly offset: Extent; readonly length: Extent }[];
}

/** For each axis of a block, the axis of the loop that runs along it; -1 where it stays at 0. */
type Placement = readonly number[];

/** `Σ strides[a] · axis a + rest`. */
interface Affine {
  readonly strides: readonly number[];
  readonly rest: Ref;
}

/** Builds the body of one loop. */
class StageWriter {
  private readonly body: Instruction[] = [];
  private readonly known = new Map<string, Ref>();

  constructor(
    private readonly stager: Stager,
    private readonly axes: readonly Axis[],
  ) {}

  get loop(): Loop {
    return { axes: this.axes, body: this.body };
  }

  add(instruction: Instruction): Ref {
    return this.body.push(instruction) - 1;
  }

  /** The row-major index of a cell. */
  cellIndex(shape: BlockShape, at: Placement): Index {
    const stride = (axis: number): number => (at.includes(axis) ? elementCount(shape.slice(at.indexOf(axis) + 1)) : 0);
    return { offset: 0, strides: this.axes.map((_, axis) => stride(axis)) };
  }

  /** An operand, broadcast to a result that is placed `at`. */
  operand(ref: Ref, at: Placement): Ref {
    const own = this.project(ref, at);
    const key = `${ref} ${own.join()}`;
    let value = this.known.get(key);
    if (value === undefined) {
      const { type, shape } = this.stager.body[ref];
      const buffer = this.stager.homes.get(ref);
      value =
        buffer === undefined
          ? this.compute(ref, own)
          : this.add({ op: "load", type, buffer, index: this.cellIndex(shape, own) });
      this.known.set(key, value);
    }
    return value;
  }

  /** Where an access goes. It is dropped, and reported, if it is outside its tensor. */
  access(access: BlockInstructionOf<"load" | "store">, at: Placement): { buffer: number; index: Index; mask: Ref } {
    const { offset, length } = this.stager.extents.windows[access.buffer];
    const { strides, rest } = this.affine(access.index, at);
    const position = this.add({ op: "index", type: "i32", index: { offset: 0, strides, dynamic: rest } });
    const wanted = access.mask === undefined ? undefined : this.operand(access.mask, at);
    const limit = this.extent(length);
    const checked = this.add({ op: "bound", type: "i32", x: position, limit, mask: wanted });
    const conditions = [this.add({ op: "binary", type: "bool", fn: "eq", x: checked, y: position })];
    if (wanted !== undefined) conditions.push(wanted);
    // A bad index becomes 0, which is outside an empty tensor too.
    if (access.op === "store") conditions.push(this.add({ op: "cast", type: "bool", x: limit }));
    const mask = conditions.reduce((x, y) => this.add({ op: "binary", type: "bool", fn: "and", x, y }));
    return { buffer: access.buffer, index: { offset, strides, dynamic: rest }, mask };
  }

  compute(ref: Ref, at: Placement): Ref {
    const instruction = this.stager.body[ref];
    const { type } = instruction;
    const get = (operand: Ref): Ref => this.operand(operand, at);
    switch (instruction.op) {
      case "constant":
        return this.add({ op: "constant", type, value: instruction.value });
      case "scalar":
        return this.add({ op: "scalar", type, slot: instruction.slot });
      case "size":
        return this.extent(this.stager.extents.sizes[instruction.slot]);
      case "num_programs":
        return this.extent(this.stager.extents.grid[instruction.axis] ?? 1);
      case "arange":
        return this.add({ op: "index", type: "i32", index: this.cellIndex(instruction.shape, at) });
      case "expand":
        return this.operand(instruction.x, at.toSpliced(instruction.axis, 1));
      case "transpose":
        return this.operand(instruction.x, at.toReversed());
      case "load":
        return this.add({ op: "load", type, ...this.access(instruction, at) });
      case "unary":
        return this.add({ op: "unary", type, fn: instruction.fn, x: get(instruction.x) });
      case "binary":
        return this.add({ op: "binary", type, fn: instruction.fn, x: get(instruction.x), y: get(instruction.y) });
      case "select": {
        const [condition, x, y] = [instruction.condition, instruction.x, instruction.y].map(get);
        return this.add({ op: "select", type, condition, x, y });
      }
      case "cast":
        return this.add({ op: "cast", type, x: get(instruction.x) });
      case "narrow":
        return this.add({ op: "narrow", type, dtype: instruction.dtype, x: get(instruction.x) });
      case "random": {
        const [seedLow, seedHigh, offset] = [instruction.seedLow, instruction.seedHigh, instruction.offset].map(get);
        const { strides, rest } = this.affine(instruction.index, at);
        return this.add({
          op: "random",
          type: "i32",
          seedLow,
          seedHigh,
          offset,
          index: { offset: 0, strides, dynamic: rest },
        });
      }
      case "bound": {
        const mask = instruction.mask === undefined ? undefined : get(instruction.mask);
        return this.add({ op: "bound", type: "i32", x: get(instruction.x), limit: get(instruction.limit), mask });
      }
      default:
        // What is left only passes its operand on: a broadcast, or a read that is being copied.
        return get(blockOperands(instruction)[0]);
    }
  }

  private project(ref: Ref, at: Placement): Placement {
    const { shape } = this.stager.body[ref];
    return shape.map((size, axis) => (size === 1 ? -1 : at[axis + at.length - shape.length]));
  }

  private extent(offset: Extent): Ref {
    return this.add({ op: "index", type: "i32", index: { offset, strides: this.axes.map(() => 0) } });
  }

  /** Takes an index apart as far as its steps are constants: a step of 1 along the last axis is a vector access. */
  private affine(ref: Ref, outer: Placement): Affine {
    const { body, extents } = this.stager;
    const instruction = body[ref];
    const at = this.project(ref, outer);
    const constantOf = (operand: Ref): number | undefined => {
      const source = body[operand];
      const value = source.op === "size" ? extents.sizes[source.slot] : source.op === "constant" && source.value;
      return typeof value === "number" ? value : undefined;
    };
    if (instruction.op === "arange") {
      return { strides: this.cellIndex(instruction.shape, at).strides as number[], rest: this.extent(0) };
    }
    if (instruction.op === "expand") return this.affine(instruction.x, at.toSpliced(instruction.axis, 1));
    if (instruction.op === "transpose") return this.affine(instruction.x, at.toReversed());
    if (instruction.op === "broadcast") return this.affine(instruction.x, at);
    if (instruction.op === "binary" && ["add", "sub", "mul"].includes(instruction.fn)) {
      const { fn } = instruction;
      const [left, right] = [constantOf(instruction.x), constantOf(instruction.y)];
      if (fn !== "mul" || left !== undefined || right !== undefined) {
        const [x, y] = [this.affine(instruction.x, at), this.affine(instruction.y, at)];
        const step = (a: number, b: number): number =>
          fn === "mul" ? Math.imul(a, right ?? 0) + Math.imul(b, left ?? 0) : fn === "add" ? a + b : a - b;
        const rest = this.add({ op: "binary", type: "i32", fn, x: x.rest, y: y.rest });
        return { strides: x.strides.map((stride, axis) => step(stride, y.strides[axis]) | 0), rest };
      }
    }
    return { strides: this.axes.map(() => 0), rest: this.operand(ref, at) };
  }
}

const COSTLY = new Set(["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "pow", "atan2"]);

class Stager {
  readonly body: readonly BlockInstruction[];
  readonly cells: Cell[] = [];
  readonly idCells: number[];
  /** The cell of each value that has one. */
  readonly homes = new Map<Ref, number>();
  scratchBytes = 0;
  private readonly ends: Map<Ref, Ref>;
  private readonly users: Ref[][];

  constructor(
    private readonly program: BlockProgram,
    readonly extents: BlockExtents,
  ) {
    const body = (this.body = program.body);
    this.ends = bodyEnds(body);
    this.users = body.map(() => []);
    body.forEach((instruction, ref) => blockOperands(instruction).forEach((operand) => this.users[operand].push(ref)));
    this.idCells = [0, 1, 2].map(() => this.allocate("int32", []));
  }

  run(start: Ref, end: Ref): Stage[] {
    const stages: Stage[] = [];
    for (let ref = start; ref < end; ref++) {
      const instruction = this.body[ref];
      const cellOf = (operand: Ref): number => this.homes.get(operand) ?? this.keep(stages, operand);
      if (instruction.op === "for") {
        const [from, to, step] = [instruction.start, instruction.end, instruction.step].map((bound) =>
          this.keep(stages, bound),
        );
        const cells = [this.home(ref), from, to, step] as const;
        stages.push({ kind: "for", cells, body: this.run(ref + 1, (ref = this.ends.get(ref) as Ref)) });
      } else if (instruction.op === "if") {
        const middle = this.ends.get(ref) as Ref;
        const cell = cellOf(instruction.condition);
        const body = this.run(ref + 1, middle);
        stages.push({
          kind: "if",
          cell,
          body,
          otherwise: this.run(middle + 1, (ref = this.ends.get(middle) ?? middle)),
        });
      } else if (instruction.op === "dot") {
        const cells = [
          cellOf(instruction.x),
          cellOf(instruction.y),
          this.keep(stages, instruction.accumulator),
        ] as const;
        const [rows, columns] = instruction.shape;
        stages.push({ kind: "product", cells, sizes: [rows, columns, this.body[instruction.x].shape[1]] });
        this.homes.set(ref, cells[2]);
      } else {
        this.step(stages, instruction, ref);
      }
    }
    return stages;
  }

  private step(stages: Stage[], instruction: BlockInstruction, ref: Ref): void {
    const { shape } = instruction;
    if (instruction.op === "program_id") {
      this.homes.set(ref, this.idCells[instruction.axis]);
    } else if (instruction.op === "store") {
      this.pointwise(stages, this.body[instruction.index].shape, (writer, at) => {
        const x = writer.operand(instruction.x, at);
        writer.add({ op: "store", ...writer.access(instruction, at), x, combiner: instruction.combiner });
      });
    } else if (instruction.op === "assign") {
      const { variable, x } = instruction;
      this.fill(stages, this.homes.get(variable) as number, this.body[variable].shape, (writer, at) =>
        writer.operand(x, at),
      );
    } else if (instruction.op === "reduce") {
      stages.push(this.reduction(instruction, ref));
    } else if (instruction.op === "read" && !this.outlivesAssignment(ref, instruction.variable)) {
      this.homes.set(ref, this.homes.get(instruction.variable) as number);
    } else if (instruction.op === "read" || this.needsCell(ref)) {
      const cell = this.allocate(DTYPE_OF_TYPE[instruction.type], shape);
      this.fill(stages, cell, shape, (writer, at) => writer.compute(ref, at));
      this.homes.set(ref, cell);
    }
  }

  /** It cannot be computed later, a product reads it from memory, or it is too costly to compute twice. */
  private needsCell(ref: Ref): boolean {
    const instruction = this.body[ref];
    const users = this.users[ref].map((user) => this.body[user]);
    if (["variable", "reduce", "dot"].includes(instruction.op)) return true;
    if (instruction.op === "load" && this.program.buffers[instruction.buffer].access !== "read") return true;
    if (users.some((user) => user.op === "dot" && (user.x === ref || user.y === ref))) return true;
    return "fn" in instruction && COSTLY.has(instruction.fn) && users.length > 1;
  }

  /** Whether the variable may change before the last loop that computes something from this read of it. */
  private outlivesAssignment(read: Ref, variable: Ref): boolean {
    const derived = new Set([read]);
    let last = read;
    for (const ref of derived) {
      if (this.body[ref].op === "transpose") return true;
      for (const user of this.users[ref]) {
        last = Math.max(last, user);
        if (!this.needsCell(user) && this.body[user].op !== "for") derived.add(user);
      }
    }
    for (const [start, end] of this.ends) if (start > read && start < last && end > last) last = end;
    return this.users[variable].some((user) => this.body[user].op === "assign" && user > read && user < last);
  }

  private reduction({ x, axis, combiner, type, shape }: BlockInstructionOf<"reduce">, ref: Ref): Stage {
    const sizes = this.body[x].shape;
    const rows = shape.filter((size) => size > 1).map((extent): Axis => ({ extent, role: "parallel" }));
    const writer = new StageWriter(this, [...rows, { extent: sizes[axis], role: "reduce" }]);
    const at = sizes.map((size, each) => (each === axis ? rows.length : size > 1 ? 0 : -1));
    const total = writer.add({ op: "reduce", type, combiner, x: writer.operand(x, at) });
    writer.add({
      op: "store",
      buffer: this.home(ref),
      index: writer.cellIndex(shape, at.toSpliced(axis, 1)),
      x: total,
    });
    return { kind: "loop", loop: writer.loop };
  }

  private pointwise(stages: Stage[], shape: BlockShape, write: (writer: StageWriter, at: Placement) => void): void {
    const axes: Axis[] = [];
    const at = shape.map((extent) => (extent === 1 ? -1 : axes.push({ extent, role: "parallel" }) - 1));
    const writer = new StageWriter(this, axes);
    write(writer, at);
    stages.push({ kind: "loop", loop: writer.loop });
  }

  private fill(
    stages: Stage[],
    buffer: number,
    shape: BlockShape,
    value: (writer: StageWriter, at: Placement) => Ref,
  ): void {
    this.pointwise(stages, shape, (writer, at) =>
      writer.add({ op: "store", buffer, index: writer.cellIndex(shape, at), x: value(writer, at) }),
    );
  }

  /** Copies a value to a new cell. */
  private keep(stages: Stage[], ref: Ref): number {
    const { type, shape } = this.body[ref];
    const cell = this.allocate(DTYPE_OF_TYPE[type], shape);
    this.fill(stages, cell, shape, (writer, at) => writer.operand(ref, at));
    return cell;
  }

  private home(ref: Ref): number {
    const { type, shape } = this.body[ref];
    const cell = this.allocate(DTYPE_OF_TYPE[type], shape);
    this.homes.set(ref, cell);
    return cell;
  }

  private allocate(dtype: DType, shape: BlockShape): number {
    this.cells.push({ dtype, address: this.scratchBytes });
    this.scratchBytes += Math.ceil((elementCount(shape) * ELEMENT_BYTES[dtype]) / 16) * 16;
    return this.program.buffers.length + this.cells.length - 1;
  }
}

export function stageBlockProgram(program: BlockProgram, extents: BlockExtents): StagedProgram {
  const stager = new Stager(program, extents);
  const stages = stager.run(0, program.body.length);
  const { cells, idCells, scratchBytes } = stager;
  return { stages, cells, idCells, scratchBytes };
}
