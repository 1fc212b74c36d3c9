import { invariant } from "../../../core/errors.ts";
import { type BlockShape, broadcastBlocks } from "../../../ir/block.ts";
import type { BlockBuilder } from "../../../ir/block-builder.ts";
import { type Extent, type Index, type Loop, type Ref, type Store, axisMasks, operandsOf } from "../../../ir/loop.ts";
import type { Side } from "./tiling.ts";

/** A side of the loop's domain, with the positions that the current block has along it. */
export interface PlacedSide {
  readonly axes: readonly number[];
  readonly positions: Ref;
  /** Absent where all positions are inside the domain. */
  readonly mask?: Ref;
}

const sameExtent = (a: Extent, b: Extent): boolean =>
  typeof a === "number" || typeof b === "number" ? a === b : a.slot === b.slot;

/** Writes the instructions of a loop body as block instructions, on demand, at the positions of its sides. */
export class LoopTranslator {
  /** For each instruction, the axes that it varies along. */
  readonly masks: number[];
  sides: readonly PlacedSide[] = [];
  private readonly values = new Map<Ref, Ref>();

  /** `origins` gives, for each instruction, the one to name in listings. */
  constructor(
    readonly builder: BlockBuilder,
    readonly loop: Loop,
    readonly origins: readonly number[],
  ) {
    this.masks = axisMasks(loop);
  }

  extent(extent: Extent): Ref {
    return typeof extent === "number" ? this.builder.int(extent) : this.builder.value({ op: "size", ...extent }, "i32");
  }

  points(axes: readonly number[]): Ref {
    const { builder } = this;
    return axes.reduce(
      (count, axis) => builder.binary("mul", count, this.extent(this.loop.axes[axis].extent)),
      builder.int(1),
    );
  }

  blocks({ axes, block }: Side): Ref {
    const { builder } = this;
    return builder.binary("div", builder.binary("add", this.points(axes), builder.int(block - 1)), builder.int(block));
  }

  /** The block of a side from `start`. With `spare`, it gets an axis of size 1 there. */
  place(name: string, side: Side, start: Ref, spare?: number): PlacedSide {
    const { builder } = this;
    const { axes, block } = side;
    if (block === 1) return { axes, positions: builder.named(name, start) };
    const range = builder.binary("add", start, builder.arange(block));
    const positions = builder.named(name, spare === undefined ? range : builder.expand(range, spare));
    const points = this.points(axes);
    if ((builder.valueOf(points) ?? NaN) % block === 0) return { axes, positions };
    return { axes, positions, mask: builder.named(`${name}_mask`, builder.binary("lt", positions, points)) };
  }

  /** The value of a `reduce`, which the translator cannot work out itself. */
  supply(ref: Ref, value: Ref): void {
    this.values.set(ref, this.builder.named(`v${this.origins[ref]}`, value));
  }

  value(ref: Ref): Ref {
    const known = this.values.get(ref);
    if (known !== undefined && this.builder.isInScope(known)) return known;
    for (const operand of operandsOf(this.loop.body[ref])) this.value(operand);
    const value = this.from(ref, () => this.translate(ref));
    this.values.set(ref, value);
    return value;
  }

  /** Emits stores over the given sides, after all that they read. */
  store(refs: readonly Ref[], sides: readonly PlacedSide[]): void {
    const { builder } = this;
    for (const ref of refs) for (const operand of operandsOf(this.loop.body[ref])) this.value(operand);
    for (const ref of refs) {
      const { buffer, index, x, mask: own, combiner } = this.loop.body[ref] as Store;
      this.from(ref, () => {
        const mask = builder.all([...sides.map((side) => side.mask), own === undefined ? undefined : this.value(own)]);
        const offsets = this.offsets(index);
        const shape = this.shapeOf([offsets, this.value(x), mask, ...sides.map(({ positions }) => positions)]);
        const contended = index.dynamic !== undefined && this.loop.axes.some(({ extent }) => extent !== 1);
        const whole = builder.broadcast(offsets, shape);
        return builder.effect({ op: "store", buffer, index: whole, x: this.value(x), mask, combiner, contended });
      });
    }
  }

  shapeOf(refs: readonly (Ref | undefined)[]): BlockShape {
    return broadcastBlocks(refs.map((ref) => (ref === undefined ? [] : this.builder.shapeOf(ref)))) as BlockShape;
  }

  /** Stamps what `build` adds as coming from an instruction. */
  from<T>(ref: Ref, build: () => T): T {
    const outer = this.builder.origin;
    this.builder.origin = this.origins[ref];
    const result = build();
    this.builder.origin = outer;
    return result;
  }

  private maskOf(ref: Ref, own: Ref | undefined): Ref | undefined {
    const used = this.sides.filter(({ axes }) => axes.some((axis) => this.masks[ref] & (1 << axis)));
    return this.builder.all([...used.map(({ mask }) => mask), own === undefined ? undefined : this.value(own)]);
  }

  /** Whether an index steps through two neighbouring axes as through one. */
  private continues({ strides }: Index, outer: number, inner: number): boolean {
    const { extent } = this.loop.axes[inner];
    const stride = strides[inner];
    if (stride === 0 || stride === 1) return sameExtent(strides[outer], stride === 0 ? 0 : extent);
    return typeof stride === "number" && typeof extent === "number" && strides[outer] === stride * extent;
  }

  private offsets(index: Index): Ref {
    const { builder } = this;
    let sum = builder.int(0);
    for (const { axes, positions } of this.sides) {
      for (let first = 0, last = 0; first < axes.length; first = ++last) {
        while (last + 1 < axes.length && this.continues(index, axes[last], axes[last + 1])) last++;
        const stride = index.strides[axes[last]];
        if (stride === 0) continue;
        const outer = builder.binary("div", positions, this.points(axes.slice(last + 1)));
        const coordinate = first === 0 ? outer : builder.binary("rem", outer, this.points(axes.slice(first, last + 1)));
        sum = builder.binary("add", sum, builder.binary("mul", coordinate, this.extent(stride)));
      }
    }
    sum = builder.binary("add", sum, this.extent(index.offset));
    return index.dynamic === undefined ? sum : builder.binary("add", sum, this.value(index.dynamic));
  }

  private translate(ref: Ref): Ref {
    const { builder } = this;
    const instruction = this.loop.body[ref];
    switch (instruction.op) {
      case "constant":
        return builder.constant(instruction.type, instruction.value);
      case "scalar":
        return builder.value({ op: "scalar", slot: instruction.slot }, instruction.type);
      case "index":
        return this.offsets(instruction.index);
      case "load": {
        const [index, mask] = [this.offsets(instruction.index), this.maskOf(ref, instruction.mask)];
        return builder.value({ op: "load", buffer: instruction.buffer, index, mask }, instruction.type);
      }
      case "unary":
        return builder.unary(instruction.fn, this.value(instruction.x));
      case "binary":
        return builder.binary(instruction.fn, this.value(instruction.x), this.value(instruction.y));
      case "select":
        return builder.select(this.value(instruction.condition), this.value(instruction.x), this.value(instruction.y));
      case "cast":
        return builder.cast(this.value(instruction.x), instruction.type);
      case "narrow":
        return builder.narrow(this.value(instruction.x), instruction.dtype);
      case "random": {
        const key = [instruction.seedLow, instruction.seedHigh, instruction.offset];
        const [seedLow, seedHigh, offset] = key.map((part) => this.value(part));
        return builder.value(
          { op: "random", seedLow, seedHigh, offset, index: this.offsets(instruction.index) },
          "i32",
        );
      }
      case "bound": {
        const [x, limit] = [this.value(instruction.x), this.value(instruction.limit)];
        return builder.value({ op: "bound", x, limit, mask: this.maskOf(ref, instruction.mask) }, "i32");
      }
      default:
        invariant(false, `the value of a ${instruction.op} was not supplied`);
    }
  }
}
