/** Builds one loop from the graph, inlining the values that have no buffer. */
import { invariant } from "../core/errors.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import {
  type Axis,
  AXIS_ROLES,
  type AxisRole,
  type Combiner,
  type Instruction,
  type Ref,
  SCALAR_TYPES,
} from "../ir/loop.ts";
import type { Place } from "../ir/plan.ts";
import { type Body, type Coordinate, type Node, type Point, primitiveNamed, type Value } from "../ops/prims/index.ts";
import { indexKey, InstructionList, pruneBody } from "./instruction-list.ts";
import { type LoopStage, loopStage } from "./stage.ts";

export interface Memory {
  /** Where a value can be loaded from: its own buffer, or a view of another's. */
  find(value: Value): Place | undefined;
  /** The buffer that a value is written to. */
  reserve(value: Value): Place;
}

/** An axis of the loop: all of one dimension of the domain, or one factor of it. */
interface Factor extends Axis<Size> {
  readonly dimension: number;
  readonly weight: Size;
}

export class LoopBuilder implements Body {
  readonly instructions = new InstructionList();
  readonly nodes = new Set<number>();
  /** A split of one axis that would have made a division affine. */
  wantedSplit?: { axis: number; inner: Size };
  private readonly values = new Map<string, Ref>();

  constructor(
    private readonly axes: readonly Factor[],
    private readonly memory: Memory,
    private node: Node,
  ) {
    this.nodes.add(node.id);
  }

  emit(instruction: Instruction<Size>): Ref {
    const isProduct = instruction.op === "dot" && instruction.type === "f32";
    const plain = isProduct
      ? { ...instruction, x: this.unpadded(instruction.x), y: this.unpadded(instruction.y) }
      : instruction;
    return this.instructions.add(plain, this.node.id);
  }

  /** A masked load gives 0 already, so an operand that is padded with zeros is a plain load, which a product copies fastest. */
  private unpadded(ref: Ref): Ref {
    const { body } = this.instructions;
    const choice = body[ref];
    if (choice.op !== "select") return ref;
    const implies = (mask: Ref | undefined): boolean => {
      const test = body[mask ?? -1];
      const isBoth = test?.op === "binary" && test.fn === "and";
      return mask === choice.condition || (isBoth && (implies(test.x) || implies(test.y)));
    };
    const inner = this.unpadded(choice.x);
    const [x, y] = [body[inner], body[choice.y]];
    return y.op === "constant" && Object.is(y.value, 0) && x.op === "load" && implies(x.mask) ? inner : ref;
  }

  read(value: Value, at: Point): Ref {
    const key = `${value.id}|${at.coordinates.map(indexKey).join("|")}|${at.mask}`;
    let ref = this.values.get(key);
    if (ref === undefined) this.values.set(key, (ref = this.compute(value, at)));
    return ref;
  }

  private compute(value: Value, at: Point): Ref {
    const place = this.memory.find(value);
    if (place) return this.load(value, place, at);
    const { element } = primitiveNamed(value.node.op);
    invariant(element, `${value.node.op} was read before it was lowered`);
    const reader = this.node;
    this.nodes.add((this.node = value.node).id);
    const ref = element(this, value.node, at);
    this.node = reader;
    return ref;
  }

  load({ dtype }: Value, place: Place, { coordinates, mask }: Point): Ref {
    return this.emit({
      op: "load",
      type: SCALAR_TYPES[dtype],
      buffer: place.buffer,
      index: this.address(place, coordinates),
      mask,
    });
  }

  write(value: Value, coordinates: readonly Coordinate[], x: Ref, combiner?: Combiner): void {
    this.store(this.memory.reserve(value), coordinates, x, combiner);
  }

  store(place: Place, coordinates: readonly Coordinate[], x: Ref, combiner?: Combiner): void {
    this.emit({ op: "store", buffer: place.buffer, index: this.address(place, coordinates), x, combiner });
  }

  private address({ layout }: Place, coordinates: readonly Coordinate[]): Coordinate {
    return this.affine(
      layout.offset,
      ...coordinates.map((coordinate, axis) => [layout.strides[axis], coordinate] as const),
    );
  }

  affine(start: Size, ...terms: readonly (readonly [Size, Coordinate])[]): Coordinate {
    let offset = start;
    let dynamic: Ref | undefined;
    const strides = this.axes.map((): Size => 0);
    for (const [factor, term] of terms) {
      if (factor === 0) continue;
      offset = S.add(offset, S.mul(factor, term.offset));
      term.strides.forEach((stride, axis) => (strides[axis] = S.add(strides[axis], S.mul(factor, stride))));
      if (term.dynamic === undefined) continue;
      const scaled = factor === 1 ? term.dynamic : this.integer("mul", term.dynamic, this.toRef(this.affine(factor)));
      dynamic = dynamic === undefined ? scaled : this.integer("add", dynamic, scaled);
    }
    return dynamic === undefined ? { offset, strides } : { offset, strides, dynamic };
  }

  private integer(fn: "add" | "mul" | "div" | "rem", x: Ref, y: Ref): Ref {
    return this.emit({ op: "binary", type: "i32", fn, x, y });
  }

  fromRef(ref: Ref): Coordinate {
    return { ...this.affine(0), dynamic: ref };
  }

  toRef(index: Coordinate): Ref {
    const isBare = index.offset === 0 && index.strides.every((stride) => stride === 0);
    if (isBare) return index.dynamic ?? this.emit({ op: "constant", type: "i32", value: 0 });
    return this.emit({ op: "index", type: "i32", index });
  }

  divMod(coordinate: Coordinate, divisor: Size): [Coordinate, Coordinate] {
    if (divisor === 1) return [coordinate, this.affine(0)];
    const exact = coordinate.dynamic === undefined ? this.divideAffine(coordinate, divisor) : undefined;
    if (exact) return exact;
    const [x, y] = [this.toRef(coordinate), this.toRef(this.affine(divisor))];
    return [this.fromRef(this.integer("div", x, y)), this.fromRef(this.integer("rem", x, y))];
  }

  /** Succeeds where the terms that are no multiples of the divisor provably stay inside [0, divisor). */
  private divideAffine({ offset, strides }: Coordinate, divisor: Size): [Coordinate, Coordinate] | undefined {
    const isPlain = typeof offset === "number" && typeof divisor === "number";
    const whole = isPlain ? Math.floor(offset / divisor) : (S.exactDiv(offset, divisor) ?? 0);
    const quotients = strides.map((stride) => S.exactDiv(stride, divisor));
    const rest = {
      offset: S.sub(offset, S.mul(whole, divisor)),
      strides: strides.map((stride, axis) => (quotients[axis] === undefined ? stride : 0)),
    };
    let [lowest, highest, isBounded] = [rest.offset, rest.offset, true];
    rest.strides.forEach((stride, axis) => {
      const { extent } = this.axes[axis];
      const reach = S.mul(stride, S.sub(extent, 1));
      if (S.provablyAtMost(0, stride)) highest = S.add(highest, reach);
      else if (S.provablyAtMost(stride, 0)) lowest = S.add(lowest, reach);
      else isBounded = false;
      const inner = S.hint(stride) > 0 ? S.exactDiv(divisor, stride) : undefined;
      if (inner !== undefined && inner !== extent && S.exactDiv(extent, inner) !== undefined)
        this.wantedSplit ??= { axis, inner };
    });
    const fits = isBounded && S.provablyAtMost(0, lowest) && S.provablyAtMost(S.add(highest, 1), divisor);
    return fits ? [{ offset: whole, strides: quotients.map((quotient) => quotient ?? 0) }, rest] : undefined;
  }
}

const MAX_AXES = 24;

/** Dimensions without a role are parallel. An axis that a reshape cuts in two is split, and the body built again. */
export function buildLoop(
  sizes: readonly Size[],
  roles: readonly AxisRole[],
  context: { readonly memory: Memory; readonly node: Node },
  build: (body: LoopBuilder, at: Coordinate[]) => void,
): LoopStage {
  let axes = sizes
    .map((extent, dimension): Factor => ({ extent, role: roles[dimension] ?? "parallel", dimension, weight: 1 }))
    .filter(({ extent }) => extent !== 1)
    .sort((a, b) => AXIS_ROLES.indexOf(a.role) - AXIS_ROLES.indexOf(b.role));
  for (;;) {
    const builder = new LoopBuilder(axes, context.memory, context.node);
    const strideIn = (dimension: number): Size[] =>
      axes.map((axis) => (axis.dimension === dimension ? axis.weight : 0));
    build(
      builder,
      sizes.map((_, dimension) => ({ offset: 0, strides: strideIn(dimension) })),
    );
    if (!builder.wantedSplit || axes.length >= MAX_AXES) {
      const plain = axes.map(({ extent, role }) => ({ extent, role }));
      return loopStage(
        plain,
        pruneBody(builder.instructions, () => true),
        [...builder.nodes],
      );
    }
    const { axis, inner } = builder.wantedSplit;
    const whole = axes[axis];
    const outer = { ...whole, extent: S.floorDiv(whole.extent, inner), weight: S.mul(whole.weight, inner) };
    axes = axes.toSpliced(axis, 1, outer, { ...whole, extent: inner });
  }
}
