import type { Arguments, BufferBinding } from "../../engine/backend/codegen/wasm/abi.ts";
import { BodyEmitter } from "../../engine/backend/codegen/wasm/body.ts";
import type { FunctionBuilder } from "../../engine/backend/codegen/wasm/builder.ts";
import { add, type Int, multiply } from "../../engine/backend/codegen/wasm/expression.ts";
import { emitLoop, type Schedule } from "../../engine/backend/codegen/wasm/loop-nest.ts";
import { ELEMENT_BYTES } from "../../engine/core/dtype.ts";
import type { Operand } from "../../engine/ir/kernel.ts";
import {
  type Axis,
  type BinaryOp,
  type Combiner,
  type Instruction,
  type Ref,
  SCALAR_TYPES,
  type ScalarType,
  type UnaryOp,
} from "../../engine/ir/loop.ts";

/** Strided elements in memory. */
export interface View extends BufferBinding {
  readonly strides: readonly Int[];
}

export function viewOf(f: FunctionBuilder, args: Arguments, { buffer, offset, strides }: Operand): View {
  const { dtype, address } = args.buffer(buffer);
  const start = f.let(add(address, multiply(args.size(offset), ELEMENT_BYTES[dtype])));
  return { dtype, address: start, strides: strides.map((stride) => args.size(stride)) };
}

/** Starts the leading axes at `point`. */
export function shifted(f: FunctionBuilder, view: View, ...point: Int[]): View {
  const elements = point.reduce<Int>((sum, coordinate, axis) => add(sum, multiply(coordinate, view.strides[axis])), 0);
  return { ...view, address: f.let(add(view.address, multiply(elements, ELEMENT_BYTES[view.dtype]))) };
}

/** Fixes the leading axes at `point`. */
export function sliced(f: FunctionBuilder, view: View, ...point: Int[]): View {
  return { ...shifted(f, view, ...point), strides: view.strides.slice(point.length) };
}

/** Reorders a view's axes; -1 adds one along which it does not vary. */
export function permuted(view: View, ...axes: number[]): View {
  return { ...view, strides: axes.map((axis) => view.strides[axis] ?? 0) };
}

/** Writes a stage of a template in the loop IR, which brings vectors, tails and conversions with it. */
export class InlineLoop {
  readonly body: Instruction<Int>[] = [];
  readonly views: View[] = [];
  private readonly type: ScalarType;

  /** Floats are converted to `type` as they are loaded. */
  constructor(type: ScalarType) {
    this.type = type;
  }

  constant(value: number, type = this.type): Ref {
    return this.add({ op: "constant", type, value });
  }

  scalar(slot: number, type: ScalarType): Ref {
    return this.add({ op: "scalar", type, slot });
  }

  index(offset: Int, ...strides: Int[]): Ref {
    return this.add({ op: "index", type: "i32", index: { offset, strides } });
  }

  load(view: View): Ref {
    const type = SCALAR_TYPES[view.dtype];
    const loaded = this.add({
      op: "load",
      type,
      buffer: this.bufferOf(view),
      index: { offset: 0, strides: view.strides },
    });
    return type === "bool" ? loaded : this.cast(loaded);
  }

  store(view: View, x: Ref): void {
    this.add({ op: "store", buffer: this.bufferOf(view), index: { offset: 0, strides: view.strides }, x });
  }

  cast(x: Ref): Ref {
    return this.typeOf(x) === this.type ? x : this.add({ op: "cast", type: this.type, x });
  }

  unary(fn: UnaryOp, x: Ref): Ref {
    return this.add({ op: "unary", type: this.typeOf(x), fn, x });
  }

  binary(fn: BinaryOp, x: Ref, y: Ref): Ref {
    return this.add({ op: "binary", type: ["eq", "ne", "lt", "le"].includes(fn) ? "bool" : this.typeOf(x), fn, x, y });
  }

  select(condition: Ref, x: Ref, y: Ref): Ref {
    return this.add({ op: "select", type: this.typeOf(x), condition, x, y });
  }

  reduce(combiner: Combiner, x: Ref): Ref {
    return this.add({ op: "reduce", type: this.typeOf(x), combiner, x });
  }

  add(instruction: Instruction<Int>): Ref {
    return this.body.push(instruction) - 1;
  }

  private typeOf(ref: Ref): ScalarType {
    return (this.body[ref] as { type: ScalarType }).type;
  }

  bufferOf(view: View): number {
    return this.views.includes(view) ? this.views.indexOf(view) : this.views.push(view) - 1;
  }
}

/** Emits the stages of one function. */
export class Stages {
  readonly f: FunctionBuilder;
  readonly args: Arguments;
  readonly type: ScalarType;

  constructor(f: FunctionBuilder, args: Arguments, type: ScalarType) {
    this.f = f;
    this.args = args;
    this.type = type;
  }

  /** Vectors run along the last extent. */
  pointwise(extents: readonly Int[], write: (loop: InlineLoop) => void): void {
    this.emit(
      extents.map((extent) => ({ extent, role: "parallel" })),
      "parallel",
      1,
      write,
    );
  }

  copy(extents: readonly Int[], from: View, to: View): void {
    this.pointwise(extents, (loop) => loop.store(to, loop.load(from)));
  }

  /** Reduces over the second axis. */
  reduction(rows: Int, length: Int, vector: "parallel" | "reduce", write: (loop: InlineLoop) => void): void {
    const axes = [
      { extent: rows, role: "parallel" },
      { extent: length, role: "reduce" },
    ] as const;
    this.emit(axes, vector, vector === "parallel" ? 2 : 1, write);
  }

  private emit(
    axes: readonly Axis<Int>[],
    vector: Schedule["vector"],
    unroll: number,
    write: (loop: InlineLoop) => void,
  ): void {
    const loop = new InlineLoop(this.type);
    write(loop);
    const bindings = { buffer: (index: number): View => loop.views[index], scalar: this.args.scalar };
    emitLoop(new BodyEmitter(this.f, { axes, body: loop.body }, bindings, () => -1), {
      vector,
      unroll,
      blocked: false,
      keepRows: false,
    });
  }
}
