import { type DType, ELEMENT_BYTES } from "../../core/dtype.ts";
import { type BlockInstruction, type BlockInstructionOf, type BlockProgram, type BlockShape } from "../../ir/block.ts";
import { blockOperands, bodyEnds, elementCount } from "../../ir/block.ts";
import { type Axis, DTYPE_OF_TYPE, type Loop, type Ref } from "../../ir/loop.ts";
import { type BlockExtents, type Placement, type StageContext, StageWriter } from "./block-stage-writer.ts";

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
  | { readonly kind: "break"; readonly cell: number }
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

const COSTLY = new Set(["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "pow", "atan2"]);

/** A loop of fewer points does not repay a second version. */
const POINTS_WORTH_PROVING = 32;

class Stager implements StageContext {
  readonly body: readonly BlockInstruction[];
  readonly cells: Cell[] = [];
  readonly idCells: number[];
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
      } else if (instruction.op === "break") {
        stages.push({ kind: "break", cell: cellOf(instruction.condition) });
      } else if (instruction.op === "atomic") {
        this.atomic(stages, instruction, ref);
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
      this.reduction(stages, instruction, ref);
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
    if (["variable", "reduce", "dot", "atomic"].includes(instruction.op)) return true;
    if (instruction.op === "load" && this.program.buffers[instruction.buffer].access !== "read") return true;
    if (users.some((user) => user.op === "dot" && (user.x === ref || user.y === ref))) return true;
    if (users.some((user) => user.op === "take" && user.x === ref)) return true;
    return "fn" in instruction && COSTLY.has(instruction.fn) && users.length > 1;
  }

  /** Whether the variable may change before the last loop that computes something from this read of it. */
  private outlivesAssignment(read: Ref, variable: Ref): boolean {
    const derived = new Set([read]);
    let last = read;
    for (const ref of derived) {
      if (this.body[ref].op === "transpose" || this.body[ref].op === "take") return true;
      for (const user of this.users[ref]) {
        last = Math.max(last, user);
        if (!this.needsCell(user) && this.body[user].op !== "for") derived.add(user);
      }
    }
    for (const [start, end] of this.ends) if (start > read && start < last && end > last) last = end;
    return this.users[variable].some((user) => this.body[user].op === "assign" && user > read && user < last);
  }

  private reduction(stages: Stage[], { x, axis, combiner, type, shape }: BlockInstructionOf<"reduce">, ref: Ref): void {
    const sizes = this.body[x].shape;
    const rows = shape.filter((size) => size > 1).map((extent): Axis<number> => ({ extent, role: "parallel" }));
    let next = 0;
    const at = sizes.map((size, each) => (each === axis ? rows.length : size > 1 ? next++ : -1));
    const buffer = this.home(ref);
    this.loop(stages, [...rows, { extent: sizes[axis], role: "reduce" }], (writer) => {
      const total = writer.add({ op: "reduce", type, combiner, x: writer.operand(x, at) });
      writer.add({ op: "store", buffer, index: writer.cellIndex(shape, at.toSpliced(axis, 1)), x: total });
    });
  }

  /** One element after another, since several may be one in memory. */
  private atomic(stages: Stage[], atomic: BlockInstructionOf<"atomic">, ref: Ref): void {
    const { shape, index, x, y = x, mask } = atomic;
    const spread = (operand: Ref): number => {
      const cell = this.allocate(DTYPE_OF_TYPE[this.body[operand].type], shape);
      this.fill(stages, cell, shape, (writer, at) => writer.operand(operand, at));
      return cell;
    };
    const [counter, ...bounds] = [0, 0, elementCount(shape), 1].map((value) => {
      const cell = this.allocate("int32", []);
      this.fill(stages, cell, [], (writer) => writer.add({ op: "constant", type: "i32", value }));
      return cell;
    });
    const operands = {
      index: spread(index),
      x: spread(x),
      y: spread(y),
      mask: mask === undefined ? mask : spread(mask),
    };
    const writer = new StageWriter(this, []);
    writer.update(atomic, { ...operands, counter, result: this.home(ref) });
    stages.push({
      kind: "for",
      cells: [counter, bounds[0], bounds[1], bounds[2]],
      body: [{ kind: "loop", loop: writer.loop }],
    });
  }

  private pointwise(stages: Stage[], shape: BlockShape, write: (writer: StageWriter, at: Placement) => void): void {
    const axes: Axis<number>[] = [];
    const at = shape.map((extent) => (extent === 1 ? -1 : axes.push({ extent, role: "parallel" }) - 1));
    this.loop(stages, axes, (writer) => write(writer, at));
  }

  /** Most blocks lie wholly inside their tensors. They run a version of the loop with no masks and no checks. */
  private loop(stages: Stage[], axes: readonly Axis<number>[], write: (writer: StageWriter) => void): void {
    const stageOf = (writer: StageWriter): Stage => (write(writer), { kind: "loop", loop: writer.loop });
    const [careful, guard] = [new StageWriter(this, axes), new StageWriter(this, [])];
    const general = stageOf(careful);
    const accesses = elementCount(axes.map(({ extent }) => extent)) < POINTS_WORTH_PROVING ? [] : [...careful.accesses];
    const proofs = accesses.map((access) => guard.proof(access));
    const trusted = accesses.filter((_, i) => proofs[i] !== undefined);
    if (trusted.length === 0) return void stages.push(general);
    const cell = this.allocate("bool", []);
    const x = guard.all(proofs.filter((proof) => proof !== undefined));
    guard.add({ op: "store", buffer: cell, index: guard.cellIndex([], []), x });
    const fast = stageOf(new StageWriter(this, axes, trusted));
    stages.push({ kind: "loop", loop: guard.loop }, { kind: "if", cell, body: [fast], otherwise: [general] });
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
