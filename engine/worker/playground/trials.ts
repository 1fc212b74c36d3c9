/** The inputs that `benchmark` gives a variant, and the outputs that it holds against the baseline's. */
import {
  type Agreement,
  compareOutputs,
  type Output,
  perturb,
  poisonFor,
  toleranceFor,
  withTrial,
} from "../../core/compare.ts";
import { type DType, isFloat } from "../../core/dtype.ts";
import { empty, full, scope, Tensor, tensor } from "../../index.ts";
import type { DeviceName } from "../../protocol/index.ts";

/** Sparse, quantized and distributed tensors are passed as they are. */
const isDense = (value: unknown): value is Tensor =>
  value instanceof Tensor && !["is_sparse", "is_quantized", "placements"].some((key) => Reflect.get(value, key));
const isRecord = (value: unknown): value is object =>
  typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;

/** Goes into arrays and plain objects. A tensor that is given twice stays one tensor. */
async function mapTensors(inputs: readonly unknown[], change: (input: Tensor) => Promise<Tensor>): Promise<unknown[]> {
  const changed = new Map<Tensor, Promise<Tensor>>();
  const visit = async (value: unknown): Promise<unknown> => {
    if (isDense(value)) return changed.get(value) ?? changed.set(value, change(value)).get(value);
    if (leavesOf(value).every((leaf) => !isDense(leaf))) return value;
    if (Array.isArray(value)) return Promise.all(value.map(visit));
    const entries = Object.entries(value as object).map(async ([key, item]) => [key, await visit(item)]);
    return Object.fromEntries(await Promise.all(entries));
  };
  return Promise.all(inputs.map(visit));
}

function leavesOf(value: unknown, enters = isRecord, seen = new Set<unknown>()): (Tensor | number)[] {
  if (value instanceof Tensor || typeof value === "number") return [value];
  if (seen.has(value) || !(Array.isArray(value) || enters(value))) return [];
  return Object.values(value).flatMap((item) => leavesOf(item, enters, seen.add(value)));
}

/** New memory with the strides of `input`, which decide its speed, and the values that `remake` gives for its own. */
async function rebuild(input: Tensor, remake: (values: Tensor) => Promise<Tensor>): Promise<Tensor> {
  const strides = input.stride();
  const shape = input.shape.map((size, dim) => (strides[dim] === 0 ? Math.min(size, 1) : size));
  const values = await remake(shape.reduce((part, size, dim) => part.narrow(dim, 0, size), input.detach()));
  const span = input.numel() && shape.reduce((last, size, dim) => last + (size - 1) * strides[dim], 1);
  const memory = empty([span], { dtype: values.dtype, device: values.device });
  const copy = memory.as_strided(shape, strides).copy_(values).expand(input.shape).detach();
  if (!input.requires_grad) return copy;
  return input.is_leaf ? copy.requires_grad_(true) : copy.requires_grad_(true).clone();
}

/** Copies that a variant may write into, with its device and its float dtype if it has them. */
export function copyInputs(inputs: readonly unknown[], device?: DeviceName, dtype?: DType): Promise<unknown[]> {
  return mapTensors(inputs, (input) =>
    rebuild(input, async (values) => {
      const copy = device && device !== input.device ? (await values.cpu()).to(device) : values;
      return dtype && isFloat(input.dtype) ? copy.to(dtype) : copy;
    }),
  );
}

export function perturbInputs(inputs: readonly unknown[]): Promise<unknown[]> {
  let seed = 0;
  return mapTensors(inputs, (input) =>
    rebuild(input, async (values) => {
      const { dtype, device } = input;
      return tensor(perturb(await values.array(), dtype, seed++), { dtype, device }).view(values.shape);
    }),
  );
}

/** What one call gave. */
export interface Outcome {
  readonly outputs: readonly Output[];
  readonly shapes: string;
  /** They stay allocated, or the next variant's `empty` could be handed memory that holds the right answer. */
  readonly held: readonly (Tensor | number)[];
}

/** A call that returns nothing is judged by what it did to its arguments and their gradients. */
export async function readOutcome(result: unknown, args: readonly unknown[]): Promise<Outcome> {
  let held = leavesOf(result, (value): value is object => typeof value === "object" && value !== null);
  if (held.length === 0) {
    const tensors = leavesOf(args).filter(isDense);
    held = tensors.flatMap((arg) => (arg.requires_grad && arg.is_leaf && arg.grad ? [arg, arg.grad] : [arg]));
  }
  const read = async (leaf: Tensor | number): Promise<Output> =>
    leaf instanceof Tensor ? { dtype: leaf.dtype, values: await leaf.array() } : { dtype: "float64", values: [leaf] };
  const shapes = JSON.stringify(held.flatMap((leaf) => (leaf instanceof Tensor ? [leaf.shape] : [])));
  return { outputs: await Promise.all(held.map(read)), shapes, held };
}

/** Fills the free memory that a call's outputs are likely to get. */
export function poisonFreeMemory(like: Outcome | undefined, device: DeviceName): void {
  scope(() => {
    for (const { dtype, values } of like?.outputs ?? []) {
      if (dtype === "float64" && device !== "cpu") continue;
      for (const round of [0, 1]) full([values.length], poisonFor(dtype, round), { dtype, device });
    }
  });
}

export function compareOutcomes(expected: Outcome, actual: Outcome | undefined, tolerance?: number): Agreement {
  if (expected.shapes !== actual?.shapes) return { agrees: false, error: null };
  const dtypes = [...expected.outputs, ...actual.outputs].map(({ dtype }) => dtype);
  return compareOutputs(expected.outputs, actual.outputs, tolerance ?? toleranceFor(dtypes));
}

/** The first call, a second on the same arguments, and one on perturbed inputs, which the baseline may refuse. */
export type Outcomes = readonly [Outcome, Outcome, Outcome | undefined];

export function judge(baseline: Outcomes, outcomes: Outcomes, tolerance: number | undefined): Agreement | null {
  if (baseline[0].outputs.length === 0) return null;
  const compare = (expected: Outcome, actual?: Outcome): Agreement => compareOutcomes(expected, actual, tolerance);
  const twice = withTrial(compare(baseline[0], outcomes[0]), "a later call", compare(baseline[1], outcomes[1]));
  return baseline[2] ? withTrial(twice, "perturbed inputs", compare(baseline[2], outcomes[2])) : twice;
}
