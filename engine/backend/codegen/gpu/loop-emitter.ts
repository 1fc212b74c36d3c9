import { invariant } from "../../../core/errors.ts";
import { bufferName, type Kernel } from "../../../ir/kernel.ts";
import { type Extent, type Index, type Instruction, type Loop, type Ref, operandsOf } from "../../../ir/loop.ts";
import type { Expr } from "../../../ir/thread.ts";
import { ThreadBuilder } from "../../../ir/thread-builder.ts";
import * as e from "../../../ir/thread-expressions.ts";
import { loadLanes, storeLanes } from "./memory.ts";
import {
  binaryOperation,
  boundOperation,
  castOperation,
  constantOf,
  narrowOperation,
  randomOperation,
  unaryOperation,
} from "./operations.ts";
import { type SizeClass, sizeUniform } from "./size-classes.ts";

/** A `ThreadBuilder` for a template: the kernel's buffers are its first bindings, and its sizes and scalars uniforms. */
export class KernelBuilder extends ThreadBuilder {
  constructor(
    threads: number,
    private readonly kernel: Pick<Kernel, "buffers" | "scalars">,
    private readonly classes: readonly SizeClass[],
  ) {
    super(threads);
    kernel.buffers.forEach(({ dtype, access }, at) => this.buffer(bufferName(access, at), dtype, access !== "read"));
  }

  /** The binding of one of the kernel's buffers. */
  bind(position: number): number {
    return position;
  }

  extent(extent: Extent): Expr {
    return typeof extent === "number" ? e.int(extent) : sizeUniform(this, extent.slot, this.classes);
  }

  scalar(slot: number): Expr {
    return this.uniform(`scalar${slot}`, { kind: "scalar", slot, type: this.kernel.scalars[slot] });
  }

  /** `offset + Σ strides[a] · coordinates[a]`. A coordinate may be missing where its stride is 0. */
  address(index: Pick<Index, "offset" | "strides">, coordinates: readonly (Expr | undefined)[]): Expr {
    const terms = index.strides.flatMap((stride, axis) => {
      if (stride === 0) return [];
      const coordinate = coordinates[axis];
      invariant(coordinate, `an index needs axis ${axis}, which has no coordinate here`);
      return [e.mul(coordinate, this.extent(stride))];
    });
    return e.add(0, ...terms, this.extent(index.offset));
  }

  /**
   * A point of a loop, or four. At most one coordinate is a vector: `ramp(x)`, where `x` is known to be a multiple
   * of 4 (see `factsOf`), gives vector accesses wherever strides and `mask` allow.
   */
  point(loop: Loop, coordinates: readonly (Expr | undefined)[], options: PointOptions = {}): LoopPoint {
    return new LoopPoint(this, loop, coordinates, options);
  }
}

export interface PointOptions {
  /** False outside the loop's domain. There, nothing is read, written or reported. */
  readonly mask?: Expr;
  /** Values that are known already, such as the accumulator for a `dot`. */
  readonly values?: ReadonlyMap<Ref, Expr>;
}

/** Emits the instructions of a loop body on demand, each once, into the builder's current scope. */
export class LoopPoint {
  private readonly values: Map<Ref, Expr>;
  private readonly mask: Expr;

  constructor(
    private readonly builder: KernelBuilder,
    private readonly loop: Loop,
    private readonly coordinates: readonly (Expr | undefined)[],
    options: PointOptions,
  ) {
    this.values = new Map(options.values);
    this.mask = builder.let("inside", options.mask ?? e.TRUE);
  }

  /** A scalar if it is the same in all lanes. Where the mask is false it may be anything. */
  value(ref: Ref): Expr {
    let value = this.values.get(ref);
    if (value === undefined) {
      const instruction = this.loop.body[ref];
      for (const operand of operandsOf(instruction)) this.value(operand);
      value = this.builder.withOrigin(ref, () => this.builder.let(`v${ref}`, this.evaluate(instruction)));
      this.values.set(ref, value);
    }
    return value;
  }

  /** The value, but 0 where the mask is false, as a matrix product needs at a ragged edge. */
  valueOrZero(ref: Ref): Expr {
    const value = this.value(ref);
    return this.loop.body[ref].op === "load" ? value : e.select(this.mask, value, 0);
  }

  /** Emits the loads that the stores need beside `pending`, so that they are in flight while that is computed. */
  loadAhead(...pending: Ref[]): void {
    const { body } = this.loop;
    const waits: boolean[] = [];
    body.forEach(
      (instruction, ref) => (waits[ref] = pending.includes(ref) || operandsOf(instruction).some((x) => waits[x])),
    );
    const needed = new Set<Ref>();
    for (let ref = body.length - 1; ref >= 0; ref--) {
      if (pending.includes(ref) || !(needed.has(ref) || body[ref].op === "store")) continue;
      for (const operand of operandsOf(body[ref])) needed.add(operand);
    }
    body.forEach(({ op }, ref) => op === "load" && needed.has(ref) && !waits[ref] && this.value(ref));
  }

  give(ref: Ref, value: Expr): void {
    this.values.set(ref, value);
  }

  /** Emits every store of the body, after all that they read. */
  runStores(): void {
    const stores = [...this.loop.body.entries()].filter(([, instruction]) => instruction.op === "store");
    for (const [, store] of stores) for (const operand of operandsOf(store)) this.value(operand);
    for (const [ref, store] of stores) {
      if (store.op !== "store") continue;
      this.builder.withOrigin(ref, () =>
        storeLanes(this.builder, this.builder.bind(store.buffer), this.address(store.index), this.value(store.x), {
          mask: this.maskWith(store.mask),
          combiner: store.combiner,
          contended: store.index.dynamic !== undefined,
        }),
      );
    }
  }

  private maskWith(own: Ref | undefined): Expr {
    return own === undefined ? this.mask : this.builder.let("enabled", e.and(this.mask, this.value(own)));
  }

  private address(index: Index): Expr {
    const affine = this.builder.address(index, this.coordinates);
    return index.dynamic === undefined ? affine : e.add(affine, this.value(index.dynamic));
  }

  private evaluate(instruction: Instruction): Expr {
    const { builder } = this;
    switch (instruction.op) {
      case "constant":
        return constantOf(instruction.type, instruction.value);
      case "scalar":
        return builder.scalar(instruction.slot);
      case "index":
        return this.address(instruction.index);
      case "load":
        return loadLanes(
          builder,
          builder.bind(instruction.buffer),
          this.address(instruction.index),
          this.maskWith(instruction.mask),
        );
      case "unary":
        return unaryOperation(instruction.fn, this.value(instruction.x));
      case "binary":
        return binaryOperation(instruction.fn, this.value(instruction.x), this.value(instruction.y));
      case "select":
        return e.select(this.value(instruction.condition), this.value(instruction.x), this.value(instruction.y));
      case "cast":
        return castOperation(this.value(instruction.x), instruction.type);
      case "narrow":
        return narrowOperation(this.value(instruction.x), instruction.dtype);
      case "random":
        return randomOperation(builder, this.address(instruction.index), {
          seedLow: this.value(instruction.seedLow),
          seedHigh: this.value(instruction.seedHigh),
          offset: this.value(instruction.offset),
        });
      case "bound":
        return boundOperation(
          this.value(instruction.x),
          this.value(instruction.limit),
          this.maskWith(instruction.mask),
        );
      default:
        invariant(false, `the value of a ${instruction.op} must be given to the point`);
    }
  }
}
