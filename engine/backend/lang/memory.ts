import { ELEMENT_BYTES } from "../../core/dtype.ts";
import type { AtomicOp, BlockShape } from "../../ir/block.ts";
import { type Combiner, type Ref, SCALAR_TYPES } from "../../ir/loop.ts";
import { Block, type BlockLike, Pointer, boolRef, checkBroadcast, checkFits, checkOperand } from "./block.ts";
import { commonType, isFloatType, refOf } from "./block.ts";
import { where } from "./math.ts";
import { coordinates } from "./shapes.ts";
import { currentBuilder, demand, describe, optionsOf } from "./trace.ts";

export interface MaskOptions {
  /** Lanes where it is false touch no memory, and may point anywhere. */
  readonly mask?: BlockLike;
}

export interface LoadOptions extends MaskOptions {
  /** What masked lanes hold: 0 by default. */
  readonly other?: BlockLike;
}

function checkPointer(fn: string, pointer: unknown): void {
  demand(
    pointer instanceof Pointer,
    () => `${fn} takes a pointer first, as in x.add(offsets) for a tl.pointer x, but got ${describe(pointer)}`,
  );
}

const maskRef = (mask: BlockLike | undefined): Ref | undefined =>
  mask === undefined ? undefined : boolRef("a mask", mask);

/** A lane outside the tensor that is not masked is an `IndexError`. */
export function load(pointer: Pointer, options?: LoadOptions): Block {
  checkPointer("load", pointer);
  const { mask: enabled, other } = optionsOf("load", options, ["mask", "other"]);
  demand(other === undefined || enabled !== undefined, () => "load's option other needs a mask");
  const { buffer, dtype, offsets } = pointer;
  const [index, mask] = [offsets.ref, maskRef(enabled)];
  if (mask !== undefined) checkBroadcast("load", [index, mask]);
  const loaded = new Block(currentBuilder().value({ op: "load", buffer, index, mask }, SCALAR_TYPES[dtype]));
  if (mask === undefined || other === undefined || Object.is(other, 0)) return loaded;
  checkOperand("load's option other", other);
  return where(new Block(mask), loaded, new Block(refOf(other, loaded.type)));
}

const writer =
  (fn: string, combiner?: Combiner) =>
  (pointer: Pointer, value: BlockLike, options?: MaskOptions): void => {
    checkPointer(fn, pointer);
    checkOperand(fn, value);
    const { buffer, dtype, offsets } = pointer;
    demand(!combiner || ELEMENT_BYTES[dtype] >= 4, () => `${fn} needs a dtype of 32 bits or more, but got ${dtype}`);
    const converted = refOf(value, SCALAR_TYPES[dtype]);
    const source = currentBuilder().body[converted];
    // The store itself rounds, which need not happen twice.
    const [index, x] = [offsets.ref, source.op === "narrow" && source.dtype === dtype ? source.x : converted];
    const mask = maskRef(optionsOf(fn, options, ["mask"]).mask);
    checkFits(`the value of ${fn}`, x, offsets.shape);
    if (mask !== undefined) checkFits(`the mask of ${fn}`, mask, offsets.shape);
    currentBuilder().effect({ op: "store", buffer, index, x, mask, combiner, contended: true });
  };

/** Converts the value to the tensor's dtype. Where several lanes write one element, any of them wins. */
export const store = writer("store");
export const atomic_mul = writer("atomic_mul", "prod");

function update(fn: AtomicOp, pointer: Pointer, values: readonly BlockLike[], options?: MaskOptions): Block {
  const name = `atomic_${fn}`;
  checkPointer(name, pointer);
  const { buffer, dtype, offsets } = pointer;
  const type = SCALAR_TYPES[dtype];
  demand(ELEMENT_BYTES[dtype] >= 4, () => `${name} needs a dtype of 32 bits or more, but got ${dtype}`);
  demand(!["and", "or", "xor"].includes(fn) || !isFloatType(type), () => `${name} needs integers, but got ${dtype}`);
  const [x, y] = values.map((value) => (checkOperand(name, value), refOf(value, type)));
  const mask = maskRef(optionsOf(name, options, ["mask"]).mask);
  for (const value of y === undefined ? [x] : [x, y]) checkFits(`the value of ${name}`, value, offsets.shape);
  if (mask !== undefined) checkFits(`the mask of ${name}`, mask, offsets.shape);
  return new Block(currentBuilder().value({ op: "atomic", fn, buffer, index: offsets.ref, x, y, mask }, type));
}

const updater =
  (fn: AtomicOp) =>
  (pointer: Pointer, value: BlockLike, options?: MaskOptions): Block =>
    update(fn, pointer, [value], options);

/** Programs and lanes may all add to one element. Like the other atomics, it gives what the element held. */
export const atomic_add = updater("add");
export const atomic_min = updater("min");
export const atomic_max = updater("max");
export const atomic_and = updater("and");
export const atomic_or = updater("or");
export const atomic_xor = updater("xor");
export const atomic_xchg = updater("xchg");

/** Writes `value` where the element is `expected`. */
export const atomic_cas = (pointer: Pointer, expected: BlockLike, value: BlockLike, options?: MaskOptions): Block =>
  update("cas", pointer, [value, expected], options);

/** Blocks of a strided tensor, by the coordinates of their first element. Outside `shape`, loads give 0 and stores do nothing. */
export interface TensorDescriptor {
  load(offsets: readonly BlockLike[]): Block;
  store(offsets: readonly BlockLike[], value: BlockLike): void;
}

export function make_tensor_descriptor(
  base: Pointer,
  shape: readonly BlockLike[],
  strides: readonly BlockLike[],
  block_shape: BlockShape,
): TensorDescriptor {
  checkPointer("make_tensor_descriptor", base);
  const locate = (offsets: readonly BlockLike[]): [Pointer, MaskOptions] => {
    const fits = [shape, strides, offsets].every(({ length }) => length === block_shape.length);
    demand(fits, () => "a descriptor's shape, strides, block shape and offsets must have one length");
    const places = coordinates(block_shape).map((along, axis) => along.add(offsets[axis]));
    const mask = places.map((at, axis) => at.ge(0).and(at.lt(shape[axis]))).reduce((all, each) => all.and(each));
    return [places.reduce((pointer, at, axis) => pointer.add(at.mul(strides[axis])), base), { mask }];
  };
  return {
    load: (offsets) => load(...locate(offsets)),
    store(offsets, value) {
      const [pointers, options] = locate(offsets);
      store(pointers, value, options);
    },
  };
}

/** The index as an int32 if `0 <= index < limit`. Otherwise it is 0 and, unless masked, an `IndexError`. */
export function check_index(index: BlockLike, limit: BlockLike, options?: MaskOptions): Block {
  const [x, end] = [index, limit].map((value) => {
    const type = commonType("check_index", [value], "i32");
    demand(!isFloatType(type), () => "check_index takes integers");
    return refOf(value, type);
  });
  const mask = maskRef(optionsOf("check_index", options, ["mask"]).mask);
  checkBroadcast("check_index", mask === undefined ? [x, end] : [x, end, mask]);
  return new Block(currentBuilder().value({ op: "bound", x, limit: end, mask }, "i32"));
}
