import type { Signature } from "../../compiler/signature.ts";
import { memoize } from "../../core/cache.ts";
import { leavesOf } from "../../core/tree.ts";
import { TensorSlot } from "../../ops/call.ts";
import { WRITABLE } from "../../ops/writable.ts";
import type { Runnable } from "./program-node.ts";

const ALWAYS = (): boolean => true;
const known = new WeakMap<Signature, NonNullable<Runnable["mayBeWritten"]>>();

/** The tensors of a call that must survive a write, where the operator has any. */
export function writableOf(signature: Signature): Runnable["mayBeWritten"] {
  const { record, args } = signature.call;
  const names = WRITABLE.get(record.name);
  if (!names) return undefined;
  return memoize(known, signature, () => {
    const slots = Object.keys(record.params).flatMap((name, at) => (names.includes(name) ? leavesOf(args[at]) : []));
    const isListed = (index: number): boolean =>
      slots.some((slot) => slot instanceof TensorSlot && slot.index === index);
    return {
      input: signature.inputs.map((_, index) => (isListed(index) ? ALWAYS : undefined)),
      output: signature.outputs.map(() => (names.includes("result") ? ALWAYS : undefined)),
    };
  });
}
