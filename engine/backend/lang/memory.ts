import { ELEMENT_BYTES } from "../../core/dtype.ts";
import { type Combiner, type Ref, SCALAR_TYPES } from "../../ir/loop.ts";
import { Block, type BlockLike, Pointer, boolRef, checkBroadcast, checkFits, checkOperand } from "./block.ts";
import { commonType, isFloatType, refOf } from "./block.ts";
import { where } from "./math.ts";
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
    const [index, x] = [offsets.ref, refOf(value, SCALAR_TYPES[dtype])];
    const mask = maskRef(optionsOf(fn, options, ["mask"]).mask);
    checkFits(`the value of ${fn}`, x, offsets.shape);
    if (mask !== undefined) checkFits(`the mask of ${fn}`, mask, offsets.shape);
    currentBuilder().effect({ op: "store", buffer, index, x, mask, combiner, contended: true });
  };

/** Converts the value to the tensor's dtype. Where several lanes write one element, any of them wins. */
export const store = writer("store");
/** Programs and lanes may all add to one element. */
export const atomic_add = writer("atomic_add", "sum");
export const atomic_mul = writer("atomic_mul", "prod");
export const atomic_min = writer("atomic_min", "min");
export const atomic_max = writer("atomic_max", "max");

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
