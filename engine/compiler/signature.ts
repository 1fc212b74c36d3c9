/** An operator call at known shapes and strides: its program, and how its results lie in memory. */
import type { DType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { denseGeometry, type Geometry, geometryOf } from "../core/geometry.ts";
import { isDense, type Layout, memoryOrder, range } from "../core/layout.ts";
import { show } from "../core/size.ts";
import { mapLeaves } from "../core/tree.ts";
import { type CallTemplate, TensorSlot, tensorsOf, traceCall, type TracedCall } from "../ops/call.ts";
import { graphInput, type Node, primitiveNamed, trace, Value } from "../ops/prims/index.ts";
import type { OutputSpec } from "./lower.ts";
import { isView } from "./materialize.ts";
import { Program } from "./program.ts";

export interface InputType {
  readonly dtype: DType;
  readonly geometry: Geometry;
}

export type OutputType = InputType &
  (
    | { readonly kind: "fresh"; readonly order: readonly number[] }
    /** `offset` is counted from the input's. A `detached` view has no part in the input's history. */
    | {
        readonly kind: "view";
        readonly input: number;
        readonly offset: number;
        readonly steps: readonly Node[];
        readonly detached: boolean;
      }
    | { readonly kind: "write"; readonly input: number; readonly tracked: boolean }
  );

/** Stands for the program's output number `index`. */
export class OutputSlot {
  constructor(readonly index: number) {}
}

export interface Signature {
  readonly id: number;
  readonly call: CallTemplate;
  readonly inputs: readonly InputType[];
  /** Its outputs are the results that are not simply an input, and then the writes. */
  readonly program: Program;
  readonly outputs: readonly OutputType[];
  /** For each tensor of the result, depth first: the output that it is, or the input. */
  readonly returned: readonly (OutputSlot | TensorSlot)[];
  /** The result, with those slots for its tensors. */
  readonly result: unknown;
  readonly draws: number;
  readonly remarks: readonly string[];
  /** Whether it has any work for the device, and whether it overwrites an input. */
  readonly computes: boolean;
  readonly mutates: boolean;
}

/** The view primitives that lead to `value` from one of `sources`, if nothing else does. */
export function viewSteps(value: Value, sources: readonly Value[]): { input: number; steps: Node[] } | undefined {
  const steps: Node[] = [];
  for (let current = value; ; current = current.node.inputs[0]) {
    const input = sources.indexOf(current);
    if (input >= 0) return { input, steps: steps.reverse() };
    if (!isView(current.node)) return undefined;
    steps.push(current.node);
  }
}

function orderOf(call: CallTemplate, inputs: readonly InputType[], rank: number): number[] {
  const format = call.args[Object.keys(call.record.params).indexOf("memory_format")];
  if (format === "channels_last" || format === "channels_last_3d") {
    const needed = format === "channels_last" ? 4 : 5;
    check(rank === needed, () => `${format} needs a tensor with ${needed} dimensions, not ${rank}`);
    return [0, ...range(rank - 2, 2), 1];
  }
  if (!call.record.keepsOrder || format === "contiguous_format") return range(rank);
  const spans = ({ sizes, strides }: Geometry): number =>
    sizes.filter((size, axis) => size > 1 && strides[axis] !== 0).length;
  const models = inputs.map(({ geometry }) => geometry).filter(({ sizes }) => sizes.length === rank);
  return models.length === 0 ? range(rank) : memoryOrder(models.reduce((a, b) => (spans(b) > spans(a) ? b : a)));
}

/** Null where the result is the input itself. */
function describeResult(
  call: CallTemplate,
  inputs: readonly InputType[],
  sources: readonly Value[],
  value: Value,
): OutputType | null {
  const { aliasing, keepsOrder } = call.record;
  const { dtype, shape } = value;
  const order = orderOf(call, inputs, shape.length);
  const route = aliasing && viewSteps(value, sources);
  if (route) {
    const { input, steps } = route;
    const { geometry } = inputs[input];
    const asksForOrder =
      call.record.params.memory_format && (!keepsOrder || order.join() !== memoryOrder(geometry).join());
    if (aliasing === "self" && steps.length === 0 && (!asksForOrder || isDense(geometry, order))) return null;
    let layout: Layout | null | undefined = { ...geometry, offset: 0 };
    for (const { op, attrs } of steps) layout = layout && primitiveNamed(op).restride?.(layout, attrs);
    if (layout && (aliasing !== "self" || steps.length > 0)) {
      const known = layout as Layout<number>;
      const detached = steps.some(({ op }) => op === "detach");
      return { kind: "view", dtype, geometry: geometryOf(known), input, offset: known.offset, steps, detached };
    }
    check(
      aliasing !== "view",
      () =>
        `shape ${show(shape)} is no view of shape ${show(geometry.sizes)} with strides ${show(geometry.strides)}: use reshape, or call contiguous() first`,
    );
  }
  return { kind: "fresh", dtype, geometry: denseGeometry(shape, order), order };
}

function describeWrite({ input, tracked }: TracedCall["writes"][number], inputs: readonly InputType[]): OutputType {
  const { sizes, strides, numel } = inputs[input].geometry;
  check(
    numel === 0 || sizes.every((size, axis) => size === 1 || strides[axis] !== 0),
    "more than one element of the written tensor refers to a single memory location: clone() it first",
  );
  return { kind: "write", dtype: inputs[input].dtype, geometry: inputs[input].geometry, input, tracked };
}

let signatures = 0;

export function buildSignature(call: CallTemplate, inputs: readonly InputType[]): Signature {
  const outputs: OutputType[] = [];
  const returned: (OutputSlot | TensorSlot)[] = [];
  let traced!: TracedCall;
  const graph = trace(() => {
    const sources = inputs.map(({ dtype, geometry }) => graphInput({ dtype, sizes: geometry.sizes }));
    traced = traceCall(call, sources, 0);
    const values: Value[] = [];
    for (const value of tensorsOf(traced.result)) {
      const input = sources.indexOf(value);
      const isWritten = traced.writes.some((write) => write.input === input) || (call.inplace && input >= 0);
      const type = isWritten ? null : describeResult(call, inputs, sources, value);
      returned.push(type ? new OutputSlot(outputs.push(type) - 1) : new TensorSlot(input));
      if (type) values.push(value);
    }
    for (const write of traced.writes) outputs.push(describeWrite(write, inputs));
    return [...values, ...traced.writes.map((write) => write.value)];
  });
  let next = 0;
  const specs: readonly OutputSpec[] = outputs;
  return {
    id: signatures++,
    call,
    inputs,
    program: new Program(graph, specs, { mode: "eager", phase: "forward", fuse: true }),
    outputs,
    returned,
    result: mapLeaves(traced.result, (leaf) => (leaf instanceof Value ? returned[next++] : leaf)),
    draws: traced.draws,
    remarks: traced.remarks,
    computes: outputs.some(({ kind }) => kind !== "view"),
    mutates: traced.writes.length > 0,
  };
}
