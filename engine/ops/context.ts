/** What a decomposition may ask of the call that is being traced. */
import { canCast, setDefaultFloat } from "../core/dtype.ts";
import { check, invariant } from "../core/errors.ts";
import type { DeviceName, Settings } from "../core/settings.ts";
import { bind, scalarPrimitive, type Value } from "./prims/index.ts";
import * as S from "../core/size.ts";

export interface Write {
  readonly target: Value;
  readonly value: Value;
  /** Whether autograd sees it. */
  readonly tracked: boolean;
}

export interface CallContext {
  readonly device: DeviceName;
  readonly prefersChannelsLast?: boolean;
  readonly settings: Settings;
  readonly writes: Write[];
  /** Choices worth telling the user, such as which implementation ran. */
  readonly remarks: string[];
  /** The next free scalar slot. */
  slot: number;
  draws: number;
}

let active: CallContext | undefined;

export function callContext(): CallContext {
  invariant(active, "an operator was decomposed outside a call");
  return active;
}

export function withCallContext<T>(context: CallContext, body: () => T): T {
  const outer = active;
  const outerFloat = setDefaultFloat(context.settings.float ?? "float32");
  active = context;
  try {
    return body();
  } finally {
    active = outer;
    setDefaultFloat(outerFloat);
  }
}

/** The state for one stream of random numbers: pass it to `uniform`. Each draw advances the generator. */
export function drawRandomState(): Value[] {
  const context = callContext();
  context.draws++;
  return [0, 1, 2].map(() => bind(scalarPrimitive, [], { slot: context.slot++, dtype: "int32" }));
}

/**
 * Writes `value` into an argument, as it was before promotion, when the call ends. Returning `target` then returns
 * that same tensor. An untracked write, such as that of a running mean, is hidden from autograd.
 */
export function mutate(target: Value, value: Value, { tracked = true } = {}): Value {
  const argument = beforePromotion(target);
  check(
    canCast(value.dtype, argument.dtype),
    () => `result type ${value.dtype} can't be cast to the desired output type ${argument.dtype}`,
  );
  check(
    S.allEqual(value.sizes, argument.sizes),
    () => `a result of shape ${S.show(value.sizes)} does not fit the output's shape ${S.show(argument.sizes)}`,
  );
  callContext().writes.push({ target: argument, value: value.to(argument.dtype), tracked });
  return argument;
}

export const beforePromotion = (value: Value): Value =>
  value.node.op === "cast" && promoted.has(value) ? value.node.inputs[0] : value;

/** The casts that promotion made of arguments. */
export const promoted = new WeakSet<Value>();
