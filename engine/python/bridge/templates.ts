/**
 * Calls that have been seen before. Python knows what such a call gives, so it queues a few numbers and goes on, and
 * the call is not bound again.
 */
import type { Arguments } from "../../core/signature.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { bindOperator, type BoundCall, dispatch, type Form, modes, signatureOf, Tensor } from "../../host/index.ts";
import { drawOnHost, drawsOnHost } from "./cpu-random.ts";
import { type Handles, isMadeOfOthers, typeOf } from "./values.ts";

/** The numbers below this are commands. */
export const FIRST_TEMPLATE = 8;
/** As in PyTorch, the CPU has done a call on this many elements when it returns, so that a clock can time it. */
const TIMEABLE_ELEMENTS = 16_384;
const CHECKING_PRIMITIVES = new Set(["gather", "scatter", "require", "bounded", "block_kernel"]);

interface Template {
  /** Without tensors, which it would keep from the collector. */
  readonly bound: BoundCall;
  /** For each of its tensors, the place among those that Python sends. */
  readonly order: readonly number[];
  /** For each float that Python sends, the place among its scalars. */
  readonly slots: readonly number[];
  /** For each result, whether it is a new tensor. */
  readonly fresh: readonly boolean[];
  readonly draws: boolean;
  /** Under a capture, a constant may have to become a scalar: then the call is bound again. */
  readonly rebind?: (tensors: readonly Tensor[]) => BoundCall;
}

export const runBound = (bound: BoundCall): unknown => (drawsOnHost(bound) ? drawOnHost(bound) : dispatch(bound));

const withTensors = (args: Arguments, tensors: readonly Tensor[]): Arguments => {
  let next = 0;
  return mapLeaves(args, (leaf) => (leaf instanceof Tensor ? tensors[next++] : leaf)) as Arguments;
};

/** The scalar that each float becomes, and `withInts` each int, if other values would make the same call. */
function floatSlots(
  forms: readonly Form[],
  args: Arguments,
  bound: BoundCall,
  withInts: boolean,
): number[] | undefined {
  const probes: number[] = [];
  const next = (start: number): number => probes[probes.push(start + probes.length) - 1];
  const probe = (leaf: unknown): unknown =>
    typeof leaf === "number" ? next(0.123456) : withInts && typeof leaf === "bigint" ? BigInt(next(77)) : leaf;
  const probing = mapLeaves(args, probe) as Arguments;
  if (probes.length === 0) return [];
  if (bound.form.parameters.some(({ constants }) => constants?.some((value) => value !== 1))) return undefined;
  try {
    const other = bindOperator(forms, probing);
    return other.key === bound.key ? probes.map((value) => other.scalars.indexOf(value)) : undefined;
  } catch {
    return undefined;
  }
}

/** Whether the call may fail for another reason than its arguments' types, or takes long. Python then waits for it. */
function needsWaiting(bound: BoundCall, results: readonly Tensor[]): boolean {
  const { tensors, form } = bound;
  const { device } = (results[0] ?? tensors[0]).storage;
  const signature = signatureOf(bound, device, []);
  const { grad, capture } = modes();
  // Autograd does not see what a user's kernel writes, and so never refuses it.
  if (form.record.checkNumbers || (signature.mutates && grad && form.record.name !== "_block_kernel")) return true;
  if (device.name !== "cpu" || capture) return false;
  if ([...tensors, ...results].some(({ geometry }) => geometry.numel >= TIMEABLE_ELEMENTS) && signature.computes)
    return true;
  return signature.program.graph.nodes.some(({ op }) => CHECKING_PRIMITIVES.has(op));
}

export class Templates {
  private readonly known = new Map<number, Template>();
  private next = FIRST_TEMPLATE;

  constructor(private readonly handles: Handles) {}

  clear(): void {
    this.known.clear();
  }

  /** Remembers a call that has just given `result`, and describes it to Python. Null if it may give another next time. */
  learn(forms: readonly Form[], args: Arguments, result: unknown, withInts: boolean): unknown[] | null {
    const given = leavesOf(args).filter((leaf) => leaf instanceof Tensor);
    const results: unknown[] = result === null ? [] : Array.isArray(result) ? result : [result];
    if (!results.every((each) => each instanceof Tensor) || results.length + given.length === 0) return null;
    if (new Set(results).size < results.length || [...given, ...results].some(isMadeOfOthers)) return null;
    // A tensor that was given twice hides which of the two is handed back, or viewed.
    const sourcesOf = (tensor: Tensor): Tensor[] => given.filter(({ storage }) => storage === tensor.storage);
    if (results.some((each) => sourcesOf(each).length > 1)) return null;

    const standIns = given.map((tensor) => Object.create(tensor) as Tensor);
    const bound = bindOperator(forms, withTensors(args, standIns));
    if (bound.isComplex) return null;
    const { device } = (results[0] ?? given[0]).storage;
    const places = new Map(standIns.map((standIn, place) => [standIn, place]));
    const slots = floatSlots(forms, args, bound, withInts);
    const hasOne = bound.args.some((arg, at) => arg === 1 && bound.form.parameters[at].constants);
    const outline =
      hasOne &&
      withTensors(
        args,
        given.map(() => Object.create(Tensor.prototype) as Tensor),
      );
    const draws = drawsOnHost(bound);
    const waits =
      draws || given.some(({ storage }) => storage.device !== device) || needsWaiting(bound, results as Tensor[]);
    const isOpen = slots !== undefined && !(outline && slots.length > 0);
    this.known.set(this.next, {
      bound: { ...bound, tensors: [] },
      order: bound.tensors.map((standIn) => places.get(standIn) as number),
      slots: isOpen ? slots : [],
      fresh: results.map((each) => !given.includes(each)),
      draws,
      rebind: outline ? (tensors) => bindOperator(forms, withTensors(outline, tensors)) : undefined,
    });
    const described = results.map((each) => [
      given.includes(each) ? null : typeOf(each),
      given.findIndex(({ storage }) => storage === each.storage),
    ]);
    return [this.next++, waits, isOpen, described];
  }

  /** How many numbers follow a template's own: its site, its first new handle, its tensors and its floats. */
  lengthOf(id: number): number {
    const { order, slots } = this.known.get(id) as Template;
    return 2 + order.length + slots.length;
  }

  /** Runs the call whose first new handle is at `at`. */
  run(id: number, numbers: Float64Array, at: number): void {
    const { handles } = this;
    const { bound, order, slots, fresh, draws, rebind } = this.known.get(id) as Template;
    const tensors = new Array<Tensor>(order.length);
    for (let index = 0; index < order.length; index++)
      tensors[index] = handles.get(numbers[at + 1 + order[index]]) as Tensor;
    let call: BoundCall;
    if (rebind && modes().capture) {
      call = rebind(order.map((_, place) => handles.get(numbers[at + 1 + place]) as Tensor));
    } else {
      const scalars = bound.scalars.slice();
      for (let index = 0; index < slots.length; index++) scalars[slots[index]] = numbers[at + 1 + order.length + index];
      call = { ...bound, tensors, scalars };
    }
    const result = draws ? drawOnHost(call) : dispatch(call);
    let handle = numbers[at];
    if (result instanceof Tensor) {
      if (fresh[0]) handles.put(handle, result);
      return;
    }
    for (let index = 0; index < fresh.length; index++)
      if (fresh[index]) handles.put((handle += 2) - 2, (result as Tensor[])[index]);
  }
}
