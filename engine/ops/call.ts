/** Traces one call of an operator. */
import { type DType, isFloat } from "../core/dtype.ts";
import type { DeviceName, Settings } from "../core/settings.ts";
import type { Size } from "../core/size.ts";
import { leavesOf } from "../core/tree.ts";
import { type CallContext, mutate, withCallContext } from "./context.ts";
import { type OperatorRecord, type Result, weakConstant, withArguments } from "./define.ts";
import { bind, replacePrimitive, scalarPrimitive, Value } from "./prims/index.ts";
import { castArguments } from "./promotion.ts";

/** Stands for the call's tensor number `index`. */
export class TensorSlot {
  constructor(readonly index: number) {}
}

/** Stands for the call's run-time number `index`. */
export class ScalarSlot {
  constructor(
    readonly index: number,
    readonly dtype: DType,
  ) {}
}

/** A call with its tensors and run-time numbers taken out: all that its trace depends on, but for their types. */
export interface CallTemplate {
  readonly record: OperatorRecord;
  /** One for each parameter, undefined where it was left out. */
  readonly args: readonly unknown[];
  readonly scalarCount: number;
  readonly inplace: boolean;
  readonly device: DeviceName;
  /** See `Target`. */
  readonly prefersChannelsLast?: boolean;
  readonly settings: Settings;
  /** What `measure` gave; null traces `measure` itself. */
  readonly measured: readonly number[] | null;
}

export interface TracedCall {
  readonly result: Result;
  /** What each overwritten tensor holds afterwards. */
  readonly writes: readonly { readonly input: number; readonly value: Value; readonly tracked: boolean }[];
  /** How many streams of random numbers it takes. Each has three scalars, after the arguments' own. */
  readonly draws: number;
  readonly remarks: readonly string[];
}

/** The integers among the arguments that may become symbolic, in order. */
export function sizeArguments({ record, args }: CallTemplate): number[] {
  return Object.values(record.params).flatMap(({ kind }, position) =>
    kind === "size" || kind === "sizes" ? ((args[position] ?? []) as number | number[]) : [],
  );
}

function autocast(
  { record, inplace, device, settings }: CallTemplate,
  args: Record<string, unknown>,
): Record<string, unknown> {
  const low = settings.autocast?.[device];
  const rule =
    typeof record.autocast === "object" ? record.autocast[device === "cpu" ? "cpu" : "gpu"] : record.autocast;
  if (!low || !rule || inplace || args.dtype) return args;
  const isEligible = (value: Value): boolean => isFloat(value.dtype) && value.dtype !== "float64" && !value.weak;
  const given = leavesOf(args).filter((leaf) => leaf instanceof Value && isEligible(leaf)) as Value[];
  if (rule === "widest" && given.every(({ dtype }) => dtype === given[0].dtype)) return args;
  const dtype = rule === "low" ? low : "float32";
  return castArguments(record.params, args, (value) => (isEligible(value) ? value.to(dtype) : value));
}

/** `inputs` must be distinct values. `sizes` replaces the template's `sizeArguments`. */
export function traceCall(
  call: CallTemplate,
  inputs: readonly Value[],
  firstSlot: number,
  sizes?: readonly Size[],
): TracedCall {
  const { record, device, settings, measured } = call;
  let nextSize = 0;
  const fill = (arg: unknown, kind: string): unknown => {
    if (arg instanceof TensorSlot) return inputs[arg.index];
    if (arg instanceof ScalarSlot)
      return bind(scalarPrimitive, [], { slot: firstSlot + arg.index, dtype: arg.dtype, weak: true });
    if (Array.isArray(arg) && kind !== "literal") return arg.map((entry) => fill(entry, kind));
    if (typeof arg === "number" && kind === "operands") return weakConstant(arg);
    return typeof arg === "number" && sizes && (kind === "size" || kind === "sizes") ? sizes[nextSize++] : arg;
  };
  const given = Object.fromEntries(
    Object.entries(record.params).map(([name, { kind }], position) => [name, fill(call.args[position], kind)]),
  );

  const context: CallContext = {
    device,
    prefersChannelsLast: call.prefersChannelsLast,
    settings,
    writes: [],
    remarks: [],
    slot: firstSlot + call.scalarCount,
    draws: 0,
  };
  const result = withCallContext(context, (): Result => {
    const args = autocast(call, given);
    if (!measured) return withArguments(record, args, (promoted) => [record.measure?.(promoted) ?? null]);
    const computed = withArguments(record, args, (promoted) => record.decompose(promoted, measured));
    if (!call.inplace) return computed;
    const self = (record.self ? given[record.self] : inputs[0]) as Value;
    return computed === self ? self : mutate(self, computed as Value);
  });

  const last = new Map(measured ? context.writes.map((write) => [write.target, write]) : []);
  const writes = [...last.values()].map(({ target, value, tracked }) => ({
    input: inputs.indexOf(target),
    value: tracked ? bind(replacePrimitive, [target, value], undefined) : value.detach(),
    tracked,
  }));
  return { result, writes, draws: context.draws, remarks: context.remarks };
}

export const tensorsOf = (result: Result): Value[] => leavesOf(result).filter((leaf) => leaf instanceof Value);
