/** Nearly every call is like an earlier one. Comparing the two is far cheaper than binding it and building its key. */
import type { Arguments } from "../../core/signature.ts";
import { isPlainObject } from "../../core/tree.ts";
import { type BoundCall, type Form, Tensor } from "../../host/index.ts";

/** Stands for any number of one kind that is passed at run time. */
class AnyNumber {
  constructor(
    readonly isWhole: boolean,
    readonly constants: readonly number[] | undefined,
  ) {}
}

interface KnownCall {
  readonly forms: readonly Form[];
  readonly pattern: readonly unknown[];
  readonly bound: Omit<BoundCall, "tensors" | "scalars">;
}

const SLOTS = 4096;
/** Calls that differ only in whole numbers share a slot. */
const WAYS = 6;
const [OPEN, CLOSE, NAMED] = [Symbol("open"), Symbol("close"), Symbol("named")];

const known = new Array<KnownCall[] | undefined>(SLOTS).fill(undefined);

/** The call at hand as a flat list, in which a tensor is its geometry and its dtype. */
const tokens: unknown[] = [];
let length = 0;
let hash = 0;
const NO_TENSORS: Tensor[] = [];
let tensors = NO_TENSORS;

export const isWhole = (value: number): boolean => Number.isSafeInteger(value) && !Object.is(value, -0);

/** False where a value is of no kind that can be compared. */
function flatten(values: readonly unknown[], isTop: boolean): boolean {
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    if (value instanceof Tensor) {
      tensors.push(value);
      tokens[length++] = value.geometry;
      tokens[length++] = value.storage.dtype;
      hash = (Math.imul(hash, 31) + value.geometry.id) & 0x3fffffff;
    } else if (typeof value !== "object" || value === null) {
      if (typeof value === "bigint" || typeof value === "function") return false;
      tokens[length++] = value;
    } else if (Array.isArray(value)) {
      tokens[length++] = OPEN;
      if (!flatten(value, false)) return false;
      tokens[length++] = CLOSE;
    } else if (isTop && i === values.length - 1 && isPlainObject(value)) {
      tokens[length++] = NAMED;
      for (const name in value) {
        tokens[length++] = name;
        if (!flatten([value[name]], false)) return false;
      }
    } else return false;
  }
  return true;
}

function slotOf(forms: readonly Form[], args: readonly unknown[]): number {
  length = 0;
  hash = forms[0].id;
  tensors = [];
  return flatten(args, true) ? Math.imul(hash + length, 0x9e3779b1) >>> 20 : -1;
}

function scalarsIfMatching(pattern: readonly unknown[]): number[] | undefined {
  if (pattern.length !== length) return undefined;
  const scalars: number[] = [];
  for (let i = 0; i < length; i++) {
    const [expected, token] = [pattern[i], tokens[i]];
    if (typeof token !== "number") {
      if (token !== expected) return undefined;
    } else if (expected instanceof AnyNumber) {
      const isAlike = expected.isWhole ? isWhole(token) : !Number.isInteger(token);
      if (!isAlike || expected.constants?.includes(token)) return undefined;
      scalars.push(token);
    } else if (!Object.is(token, expected)) return undefined;
  }
  return scalars;
}

/** What binding would give, if a call like this has been remembered. */
export function recall(forms: readonly Form[], args: readonly unknown[]): BoundCall | undefined {
  const slot = slotOf(forms, args);
  const own = tensors;
  // The list must not keep them from the collector.
  tensors = NO_TENSORS;
  const calls = slot < 0 ? undefined : known[slot];
  for (let way = 0; calls && way < calls.length; way++) {
    const scalars = calls[way].forms === forms && scalarsIfMatching(calls[way].pattern);
    if (!scalars) continue;
    // A spread would meet many shapes of object here, and take as long as all the rest.
    const { form, args, key, inplace, memo, movable, device, requiresGrad, isComplex } = calls[way].bound;
    return { form, args, tensors: own, scalars, key, inplace, memo, movable, device, requiresGrad, isComplex };
  }
  return undefined;
}

/** Binding takes tensors and numbers in the order of the parameters, and a pattern in that of the arguments. */
function isInOrder({ names, positions }: Form, [, named]: Arguments): boolean {
  const places = Object.keys(named ?? {}).map((name) => names.indexOf(name));
  const isRising = (list: readonly number[]): boolean => list.every((place, i) => place > (list[i - 1] ?? -1));
  const takesValues = (value: unknown): boolean => typeof value === "number" || (typeof value === "object" && !!value);
  const ordered = places.filter((_, i) => takesValues(Object.values(named ?? {})[i]));
  return isRising(positions) && isRising(ordered);
}

/** Call it before `bound` is dispatched, which may change it. */
export function remember(forms: readonly Form[], args: readonly unknown[], given: Arguments, bound: BoundCall): void {
  const slot = slotOf(forms, args);
  const count = tensors.length;
  tensors = NO_TENSORS;
  const { numbers } = bound;
  if (slot < 0 || count !== bound.tensors.length || !numbers || !isInOrder(bound.form, given)) return;
  let taken = 0;
  const pattern = tokens.slice(0, length).map((token) => {
    const parameter = typeof token === "number" && numbers[taken++];
    return parameter ? new AnyNumber(isWhole(token), parameter.constants) : token;
  });
  if (taken !== numbers.length) return;
  const calls = (known[slot] ??= []);
  const { form, key, inplace, movable, device, requiresGrad, isComplex } = bound;
  const memo = (bound.memo = { signature: undefined, key: "", settings: "" });
  const kept = { form, args: bound.args, key, inplace, memo, movable, device, requiresGrad, isComplex };
  if (calls.unshift({ forms, pattern, bound: kept }) > WAYS) calls.pop();
}
