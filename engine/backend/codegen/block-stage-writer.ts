import {
  type BlockInstruction,
  type BlockInstructionOf,
  type BlockShape,
  blockOperands,
  elementCount,
} from "../../ir/block.ts";
import {
  type Axis,
  type BinaryOp,
  type Extent,
  type Index,
  type Instruction,
  type Loop,
  type Ref,
  type ScalarType,
  unaryResult,
} from "../../ir/loop.ts";

/** The values of the program's sizes and of its grid, and where each of its buffers begins and how long it is. */
export interface BlockExtents {
  readonly sizes: readonly Extent[];
  readonly grid: readonly Extent[];
  readonly windows: readonly { readonly offset: Extent; readonly length: Extent }[];
}

/** For each axis of a block, the axis of the loop that runs along it; -1 where it stays at 0. */
export type Placement = readonly number[];

/** `Σ strides[a] · axis a + rest`. */
interface Affine {
  readonly strides: readonly number[];
  readonly rest: Ref;
}

export interface StageContext {
  readonly body: readonly BlockInstruction[];
  readonly extents: BlockExtents;
  /** The cell of each value that has one. */
  readonly homes: ReadonlyMap<Ref, number>;
}

export type Access = BlockInstructionOf<"load" | "store">;

/** The least and the greatest element of a block of integers, as `i64`s. */
type Interval = readonly [low: Ref, high: Ref];

/** Builds the body of one loop of a staged block program. */
export class StageWriter {
  /** The accesses that it has written. */
  readonly accesses = new Set<Access>();
  private readonly body: Instruction[] = [];
  private readonly known = new Map<string, Ref>();

  constructor(
    private readonly context: StageContext,
    private readonly axes: readonly Axis[],
    /** Accesses that are known to be inside their tensors, with a mask that is true everywhere. */
    private readonly trusted: readonly Access[] = [],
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
      const { type, shape } = this.context.body[ref];
      const buffer = this.context.homes.get(ref);
      value =
        buffer === undefined
          ? this.compute(ref, own)
          : this.add({ op: "load", type, buffer, index: this.cellIndex(shape, own) });
      this.known.set(key, value);
    }
    return value;
  }

  /** Where an access goes. It is dropped, and reported, if it is outside its tensor. */
  access(access: Access, at: Placement): { buffer: number; index: Index; mask?: Ref } {
    const { offset, length } = this.context.extents.windows[access.buffer];
    const { strides, rest } = this.affine(access.index, at);
    const index = { offset, strides, dynamic: rest };
    this.accesses.add(access);
    if (this.trusted.includes(access)) return { buffer: access.buffer, index };
    const position = this.add({ op: "index", type: "i32", index: { offset: 0, strides, dynamic: rest } });
    const wanted = access.mask === undefined ? undefined : this.operand(access.mask, at);
    return { buffer: access.buffer, index, mask: this.guard(position, length, wanted, access.op === "store") };
  }

  /** In a loop of no axes: the update of the element that the cell `counter` names. The other cells hold whole blocks. */
  update(
    { fn, buffer, type }: BlockInstructionOf<"atomic">,
    cells: Record<"index" | "x" | "y" | "counter" | "result", number> & { mask?: number },
  ): void {
    const scalar = { offset: 0, strides: [] };
    const own = { ...scalar, dynamic: this.add({ op: "load", type: "i32", buffer: cells.counter, index: scalar }) };
    const read = (cell: number, as: ScalarType): Ref => this.add({ op: "load", type: as, buffer: cell, index: own });
    const [position, x] = [read(cells.index, "i32"), read(cells.x, type)];
    const { offset, length } = this.context.extents.windows[buffer];
    const mask = this.guard(position, length, cells.mask === undefined ? undefined : read(cells.mask, "bool"), true);
    const index = { offset, strides: [], dynamic: position };
    const old = this.add({ op: "load", type, buffer, index, mask });
    const bits = (value: Ref): Ref =>
      type[0] === "f"
        ? this.add({ op: "unary", type: unaryResult("reinterpret", type), fn: "reinterpret", x: value })
        : value;
    let next = fn === "xchg" || fn === "cas" ? x : this.binary(fn, old, x);
    if (fn === "cas")
      next = this.add({
        op: "select",
        type,
        condition: this.binary("eq", bits(old), bits(read(cells.y, type))),
        x,
        y: old,
      });
    this.add({ op: "store", buffer: cells.result, index: own, x: old });
    this.add({ op: "store", buffer, index, x: next, mask });
  }

  /** Whether an access that is `wanted` is inside its tensor. If not, that is reported. */
  private guard(position: Ref, length: Extent, wanted: Ref | undefined, writes: boolean): Ref {
    const limit = this.extent(length);
    const checked = this.add({ op: "bound", type: "i32", x: position, limit, mask: wanted });
    const conditions = [this.binary("eq", checked, position)];
    if (wanted !== undefined) conditions.push(wanted);
    // A bad index becomes 0, which is outside an empty tensor too.
    if (writes) conditions.push(this.add({ op: "cast", type: "bool", x: limit }));
    return this.all(conditions);
  }

  compute(ref: Ref, at: Placement): Ref {
    const instruction = this.context.body[ref];
    const { type } = instruction;
    const get = (operand: Ref): Ref => this.operand(operand, at);
    switch (instruction.op) {
      case "constant":
        return this.constant(type, instruction.value);
      case "scalar":
        return this.add({ op: "scalar", type, slot: instruction.slot });
      case "size":
        return this.extent(this.context.extents.sizes[instruction.slot]);
      case "num_programs":
        return this.extent(this.context.extents.grid[instruction.axis] ?? 1);
      case "arange":
        return this.add({ op: "index", type: "i32", index: this.cellIndex(instruction.shape, at) });
      case "expand":
        return this.operand(instruction.x, at.toSpliced(instruction.axis, 1));
      case "transpose":
        return this.operand(instruction.x, at.toReversed());
      case "load":
        return this.add({ op: "load", type, ...this.access(instruction, at) });
      case "take": {
        const { strides, rest } = this.affine(instruction.index, at);
        const buffer = this.context.homes.get(instruction.x) as number;
        return this.add({ op: "load", type, buffer, index: { offset: 0, strides, dynamic: rest } });
      }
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

  /** In a loop of no axes: a value that is true only if the access can be trusted. Undefined if that cannot be told. */
  proof(access: Access): Ref | undefined {
    const interval = this.interval(access.index);
    const unmasked = access.mask === undefined ? this.constant("bool", 1) : this.everywhere(access.mask);
    if (!interval || unmasked === undefined) return undefined;
    const length = this.add({
      op: "cast",
      type: "i64",
      x: this.extent(this.context.extents.windows[access.buffer].length),
    });
    return this.all([
      unmasked,
      this.binary("le", this.constant("i64", 0), interval[0]),
      this.binary("lt", interval[1], length),
    ]);
  }

  all(conditions: readonly Ref[]): Ref {
    return conditions.reduce((x, y) => this.binary("and", x, y));
  }

  private constant(type: ScalarType, value: number): Ref {
    return this.add({ op: "constant", type, value });
  }

  private binary(fn: BinaryOp, x: Ref, y: Ref): Ref {
    const type = ["eq", "lt", "le"].includes(fn) ? "bool" : (this.body[x] as { type: ScalarType }).type;
    return this.add({ op: "binary", type, fn, x, y });
  }

  /** A value that is true only if all of a mask is. */
  private everywhere(ref: Ref): Ref | undefined {
    const mask = this.context.body[ref];
    if (mask.shape.length === 0) return this.operand(ref, []);
    if (mask.op === "expand" || mask.op === "broadcast" || mask.op === "transpose") return this.everywhere(mask.x);
    if (mask.op !== "binary") return undefined;
    if (mask.fn === "and") {
      const [x, y] = [this.everywhere(mask.x), this.everywhere(mask.y)];
      return x === undefined || y === undefined ? undefined : this.all([x, y]);
    }
    const [x, y] = mask.fn === "lt" || mask.fn === "le" ? [this.interval(mask.x), this.interval(mask.y)] : [];
    if (!x || !y) return undefined;
    // The blocks themselves wrap at 32 bits.
    const fits = [
      this.binary("le", this.constant("i64", -(2 ** 31)), x[0]),
      this.binary("lt", y[1], this.constant("i64", 2 ** 31)),
    ];
    return this.all([...fits, this.binary(mask.fn, x[1], y[0])]);
  }

  private interval(ref: Ref): Interval | undefined {
    const value = this.context.body[ref];
    if (value.type !== "i32") return undefined;
    if (value.shape.length === 0) {
      const scalar = this.add({ op: "cast", type: "i64", x: this.operand(ref, []) });
      return [scalar, scalar];
    }
    if (value.op === "arange") return [this.constant("i64", 0), this.constant("i64", value.shape[0] - 1)];
    if (value.op === "expand" || value.op === "broadcast" || value.op === "transpose") return this.interval(value.x);
    if (value.op !== "binary" || !["add", "sub", "mul"].includes(value.fn)) return undefined;
    const [x, y] = [this.interval(value.x), this.interval(value.y)];
    if (!x || !y) return undefined;
    const corners = x.flatMap((a) => y.map((b) => this.binary(value.fn, a, b)));
    return [corners.reduce((a, b) => this.binary("min", a, b)), corners.reduce((a, b) => this.binary("max", a, b))];
  }

  private project(ref: Ref, at: Placement): Placement {
    const { shape } = this.context.body[ref];
    return shape.map((size, axis) => (size === 1 ? -1 : at[axis + at.length - shape.length]));
  }

  private extent(offset: Extent): Ref {
    return this.add({ op: "index", type: "i32", index: { offset, strides: this.axes.map(() => 0) } });
  }

  /** Takes an index apart as far as its steps are constants: a step of 1 along the last axis is a vector access. */
  private affine(ref: Ref, outer: Placement): Affine {
    const { body, extents } = this.context;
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
