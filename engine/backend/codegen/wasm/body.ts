import { ELEMENT_BYTES } from "../../../core/dtype.ts";
import { invariant } from "../../../core/errors.ts";
import {
  type Extent,
  type Index,
  type Instruction,
  type Loop,
  mapInstruction,
  operandsOf,
  type Ref,
  SCALAR_TYPES,
  type Store,
} from "../../../ir/loop.ts";
import { type Arguments, type Bindings, FAULT_ADDRESS } from "./abi.ts";
import { binary, bothOf, cast, choose, combine, unary } from "./arithmetic.ts";
import { type FunctionBuilder } from "./builder.ts";
import {
  type Address,
  isCompactStride,
  laneStorer,
  loadCompact,
  loadElement,
  loadScattered,
  narrow,
  storeContiguous,
  storeElement,
} from "./elements.ts";
import { access, add, type Int, multiply, op, select } from "./expression.ts";
import { randomBits } from "./philox.ts";
import { constantValue, isWide, LANE_INDICES, laneOf, type Value, valueOf, varies } from "./value.ts";
import type { Scope } from "./walk.ts";

type Of<Op extends Instruction["op"]> = Extract<Instruction<Int>, { op: Op }>;

/** A kernel's loop with its slots read from the arguments. */
export function bindSizes(loop: Loop, args: Arguments): Loop<Int> {
  const size = (extent: Extent): Int => args.size(extent);
  const bindIndex = ({ offset, strides }: Index): Index<Int> => ({ offset: size(offset), strides: strides.map(size) });
  return {
    axes: loop.axes.map(({ extent, role }) => ({ extent: size(extent), role })),
    body: loop.body.map((instruction) => mapInstruction(instruction, (ref) => ref, bindIndex)),
  };
}

/** Where an access goes: lane 0's address, and each lane's. `stride` is in elements, if the lanes have one. */
interface Location {
  readonly first: Address;
  readonly stride?: Int;
  lane(lane: number): Address;
  /** Every lane's address, as a vector. */
  all(): Value;
}

const flatten = ({ base, offset }: Address): Int => add(base, offset);

/** Emits a loop's instructions on demand, each once, in the outermost scope that has all that it depends on. */
export class BodyEmitter {
  readonly f: FunctionBuilder;
  readonly loop: Loop<Int>;
  readonly extents: readonly Int[];
  private readonly bindings: Bindings;
  private readonly originOf: (ref: Ref) => number;

  /** `originOf` numbers the instructions for listings. */
  constructor(f: FunctionBuilder, loop: Loop<Int>, bindings: Bindings, originOf = (ref: Ref): number => ref) {
    this.f = f;
    this.loop = loop;
    this.extents = loop.axes.map((axis) => axis.extent);
    this.bindings = bindings;
    this.originOf = originOf;
  }

  value(scope: Scope, ref: Ref): Value {
    return this.place(scope, ref).values.get(ref)!;
  }

  /** Where a load's first lane lies. */
  addressOf(scope: Scope, ref: Ref): Address {
    return this.locate(scope, this.loop.body[ref] as Of<"load">).first;
  }

  /** Supplies a value that is computed elsewhere, such as a reduction's. It must not change afterwards. */
  define(scope: Scope, ref: Ref, value: Value): void {
    value.home ??= scope.block;
    scope.values.set(ref, value);
  }

  /** Attributes the code that `build` emits to an instruction. */
  on<T>(ref: Ref, build: () => T): T {
    const outer = this.f.origin;
    this.f.origin = this.originOf(ref);
    const result = build();
    this.f.origin = outer;
    return result;
  }

  /** Evaluates all that the stores need. Do so for every store of a point before the first one is emitted. */
  prepareStores(scope: Scope, refs: readonly Ref[]): void {
    for (const ref of refs) for (const operand of operandsOf(this.loop.body[ref])) this.place(scope, operand);
  }

  stores(scopes: readonly Scope[], refs: readonly Ref[]): void {
    for (const scope of scopes) this.prepareStores(scope, refs);
    for (const scope of scopes) {
      for (const ref of refs) this.on(ref, () => this.store(scope, this.loop.body[ref] as Store<Int>));
    }
  }

  private place(scope: Scope, ref: Ref): Scope {
    for (let level: Scope | undefined = scope; level; level = level.parent) if (level.values.has(ref)) return level;
    const instruction = this.loop.body[ref];
    let depth = 0;
    for (const operand of operandsOf(instruction)) depth = Math.max(depth, this.place(scope, operand).depth);
    const strides = "index" in instruction ? instruction.index.strides : undefined;
    let home = scope;
    while (home.depth > depth && (strides?.[home.axis] ?? 0) === 0) home = home.parent!;
    const value = this.f.into(home.block, () => this.on(ref, () => this.compute(home, instruction)));
    this.define(home, ref, value);
    return home;
  }

  private compute(scope: Scope, instruction: Instruction<Int>): Value {
    const { f } = this;
    const value = (ref: Ref): Value => this.value(scope, ref);
    switch (instruction.op) {
      case "constant":
        return constantValue(instruction.type, instruction.value);
      case "scalar":
        return valueOf(f, instruction.type, this.bindings.scalar(instruction.slot, instruction.type));
      case "index":
        return this.indexValue(scope, instruction.index);
      case "load":
        return cast(f, instruction.type, this.load(scope, instruction));
      case "unary":
        return unary(f, instruction.fn, value(instruction.x));
      case "binary":
        return binary(f, instruction.fn, value(instruction.x), value(instruction.y));
      case "select":
        return choose(f, value(instruction.condition), value(instruction.x), value(instruction.y));
      case "cast":
        return cast(f, instruction.type, value(instruction.x));
      case "narrow":
        return cast(f, instruction.type, narrow(f, instruction.dtype, value(instruction.x)));
      case "random": {
        const { index, seedLow, seedHigh, offset } = instruction;
        const consecutive =
          laneStride(scope, index) === 1 && (index.dynamic === undefined || !varies(value(index.dynamic)));
        const stream = [seedLow, seedHigh, offset].map((ref) => value(ref).parts[0]);
        return randomBits(f, this.indexValue(scope, index), consecutive, stream);
      }
      case "bound":
        return this.bound(scope, instruction);
      default:
        return invariant(false, `a ${instruction.op} has no value here`) as never;
    }
  }

  /** `base + scale · index` at lane 0, but for the dynamic part and the shifts. Each level adds its own term. */
  private affine(scope: Scope, index: Index<Int>, scale: number, base: Int): Int {
    const { f } = this;
    const { parent, axis, coordinate, offsets } = scope;
    if (parent && index.strides[axis] === 0) return this.affine(parent, index, scale, base);
    let sum = offsets.get(index);
    if (sum === undefined) {
      const outer = parent ? this.affine(parent, index, scale, base) : base;
      const term = parent ? multiply(coordinate, multiply(index.strides[axis], scale)) : multiply(index.offset, scale);
      offsets.set(index, (sum = f.into(scope.block, () => f.let(add(outer, term)))));
    }
    return sum;
  }

  private indexValue(scope: Scope, index: Index<Int>): Value {
    const { f } = this;
    const stride = laneStride(scope, index);
    let value = valueOf(f, "i32", add(this.affine(scope, index, 1, 0), shiftOf(scope, index)));
    if (stride !== 0) value = binary(f, "add", value, this.laneSteps(scope, stride));
    return index.dynamic === undefined ? value : binary(f, "add", value, this.value(scope, index.dynamic));
  }

  /** 0 to 3 times a stride, computed outside all loops. */
  private laneSteps(scope: Scope, stride: Int): Value {
    const { f } = this;
    if (typeof stride === "number")
      return valueOf(
        f,
        "i32",
        f.vector(
          "i32",
          LANE_INDICES.map((lane) => lane * stride),
        ),
      );
    if (scope.parent) return this.laneSteps(scope.parent, stride);
    const steps = op("i32x4.mul", op("i32x4.splat", stride), f.vector("i32", LANE_INDICES));
    return f.into(scope.block, () => valueOf(f, "i32", steps));
  }

  private locate(scope: Scope, { buffer, index, mask }: Of<"load" | "store">): Location {
    const { f } = this;
    const { dtype, address } = this.bindings.buffer(buffer);
    const bytes = ELEMENT_BYTES[dtype];
    const stride = laneStride(scope, index);
    const dynamic = index.dynamic === undefined ? undefined : this.value(scope, index.dynamic);
    const scattered = dynamic !== undefined && varies(dynamic);
    let base = this.affine(scope, index, bytes, address);
    if (dynamic && !scattered) base = f.let(add(base, multiply(dynamic.parts[0], bytes)));
    // An offset in the instruction does not wrap, so it needs a base that is a real address.
    const real = mask === undefined && !scattered;
    const at = (elements: Int): Address =>
      real && typeof elements === "number" && elements >= 0
        ? { base, offset: elements * bytes }
        : { base: add(base, multiply(elements, bytes)), offset: 0 };
    const shift = shiftOf(scope, index);
    const lane = (position: number): Address =>
      at(add(add(shift, multiply(stride, position)), scattered ? laneOf(f, dynamic, position).parts[0] : 0));
    const all = (): Value => {
      const affine = binary(
        f,
        "add",
        valueOf(f, "i32", flatten(at(shift))),
        this.laneSteps(scope, multiply(stride, bytes)),
      );
      return scattered
        ? binary(f, "add", affine, binary(f, "shl", dynamic, constantValue("i32", Math.log2(bytes))))
        : affine;
    };
    return { first: at(shift), stride: scattered ? undefined : stride, lane, all };
  }

  private load(scope: Scope, instruction: Of<"load">): Value {
    const { f } = this;
    const { dtype } = this.bindings.buffer(instruction.buffer);
    const { first, stride, lane, all } = this.locate(scope, instruction);
    const mask = instruction.mask === undefined ? undefined : this.value(scope, instruction.mask);
    const guard = (address: Address, wanted: Value | undefined): Address => {
      if (!wanted) return address;
      const condition = varies(wanted) ? op("v128.any_true", wanted.parts[0]) : wanted.parts[0];
      return { base: f.let(select(condition, flatten(address), 0)), offset: 0 };
    };
    const active = scope.lanes?.active;
    let value: Value;
    if (stride === 0 || (stride !== undefined && isCompactStride(dtype, stride))) {
      // If any lane is wanted, the others lie within the margin that every buffer has.
      const address = guard(first, mask && varies(mask) ? bothOf(f, mask, active) : mask);
      value = stride === 0 ? loadElement(f, dtype, address) : loadCompact(f, dtype, address, stride);
    } else {
      const wanted = bothOf(f, mask, active);
      const guarded = wanted && choose(f, wanted, all(), constantValue("i32", 0));
      const addressOf = (position: number): Address =>
        guarded ? { base: laneOf(f, guarded, position).parts[0], offset: 0 } : lane(position);
      value = loadScattered(f, dtype, LANE_INDICES.map(addressOf));
    }
    return mask ? choose(f, mask, value, constantValue(value.type, 0)) : value;
  }

  private store(scope: Scope, instruction: Of<"store">): void {
    const { f } = this;
    const { combiner } = instruction;
    const { dtype } = this.bindings.buffer(instruction.buffer);
    const { first, stride, lane } = this.locate(scope, instruction);
    const x = cast(f, SCALAR_TYPES[dtype], this.value(scope, instruction.x));
    const mask = bothOf(
      f,
      instruction.mask === undefined ? undefined : this.value(scope, instruction.mask),
      scope.lanes?.active,
    );
    const when = (condition: Value | undefined, build: () => void): void =>
      condition ? f.if(condition.parts[0], build) : build();
    const storeOne = (address: Address, value: Value): void =>
      storeElement(f, dtype, address, combiner ? combine(f, combiner, loadElement(f, dtype, address), value) : value);
    if (!scope.lanes) return when(mask, () => storeOne(first, x));

    const storeAll = (): void =>
      storeContiguous(f, dtype, first, combiner ? combine(f, combiner, loadCompact(f, dtype, first, 1), x) : x);
    const storeEach = (): void => {
      const storeLane = laneStorer(f, dtype, x);
      for (const position of LANE_INDICES) {
        when(mask && laneOf(f, mask, position), () =>
          combiner ? storeOne(lane(position), laneOf(f, x, position)) : storeLane(position, lane(position)),
        );
      }
    };
    if (stride !== 1) storeEach();
    else if (mask && varies(mask)) f.if(op("i32x4.all_true", mask.parts[0]), storeAll, storeEach);
    else when(mask, storeAll);
  }

  private bound(scope: Scope, instruction: Of<"bound">): Value {
    const { f } = this;
    const operands = [instruction.x, instruction.limit].map((ref) => this.value(scope, ref));
    const type = operands.some((operand) => isWide(operand.type)) ? "i64" : "i32";
    const [x, limit] = operands.map((operand) => cast(f, type, operand));
    const inside = binary(f, "and", binary(f, "le", constantValue(type, 0), x), binary(f, "lt", x, limit));
    const mask = instruction.mask === undefined ? undefined : this.value(scope, instruction.mask);
    let fault = bothOf(f, unary(f, "not", inside), mask)!;
    if (varies(fault)) fault = bothOf(f, fault, scope.lanes?.active)!;
    const report = f.module.define("report_index", { params: ["i32", "i64", "i64"] }, (g, wrong, index, size) =>
      g.if(op("i32.gt_u", wrong, access("i32.load", 0, FAULT_ADDRESS)), () => {
        g.do(access("i32.store", 0, FAULT_ADDRESS, 1));
        g.do(access("i64.store", 0, FAULT_ADDRESS + 8, index));
        g.do(access("i64.store", 0, FAULT_ADDRESS + 16, size));
      }),
    );
    f.if(varies(fault) ? op("v128.any_true", fault.parts[0]) : fault.parts[0], () => {
      for (const lane of varies(fault) ? LANE_INDICES : [0]) {
        const [index, size] = [x, limit].map((value) => cast(f, "i64", laneOf(f, value, lane)).parts[0]);
        f.do(report(laneOf(f, fault, lane).parts[0], index, size));
      }
    });
    return choose(f, inside, cast(f, "i32", x), constantValue("i32", 0));
  }
}

const laneStride = ({ lanes }: Scope, index: Index<Int>): Int => (lanes ? index.strides[lanes.axis] : 0);

/** What the unrolled copies around a scope add to an index. */
function shiftOf(scope: Scope, index: Index<Int>): Int {
  return scope.parent ? add(shiftOf(scope.parent, index), multiply(index.strides[scope.axis], scope.shift)) : 0;
}
