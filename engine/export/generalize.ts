/** Finds which numbers of a trace follow the batch size, the sequence length or the training mode, by tracing again. */
import { BrazierError } from "../core/errors.ts";
import { isPlainObject, leavesOf, mapLeaves } from "../core/tree.ts";
import type { Module } from "../torch/nn/module.ts";
import * as torch from "../torch/tensor/generated/torch.ts";
import { isTensor, type Tensor } from "../torch/tensor/index.ts";
import { type Item, type Trace, trace, Value, valuesIn } from "./trace.ts";

/** A number at each of the traced sizes, the example's last. */
export class Varying {
  constructor(readonly series: readonly number[]) {}
}

/** An argument as it was traced, and with every module's training flag flipped. */
export class ByMode {
  constructor(
    readonly traced: unknown,
    readonly flipped: unknown,
  ) {}
}

/** Thrown where the code cannot be written for other sizes. */
export class FixedSize extends Error {}

/** A size of the arguments that may change: that of one axis, in each tensor that has it. */
export interface Axis {
  readonly name: string;
  readonly dim: number;
  readonly size: number;
}

export interface General extends Trace {
  readonly axes: readonly (Axis & { readonly series: readonly number[] })[];
  /** A value's size in each trace. */
  seriesOf(value: Value, dim: number): number[];
}

export interface Subject {
  readonly model: Module;
  readonly args: readonly unknown[];
  readonly step: (...args: unknown[]) => unknown;
}

export const hasAxis = ({ shape }: { readonly shape: readonly number[] }, { dim, size }: Axis): boolean =>
  shape[dim] === size;

/** The batch, and for tokens their length too. */
export function axesOf(args: readonly unknown[]): Axis[] {
  const first = leavesOf(args).find((leaf): leaf is Tensor => isTensor(leaf) && leaf.ndim > 0);
  if (!first) return [];
  const isTokens = first.ndim === 2 && !first.is_floating_point();
  return ["batch", ...(isTokens ? ["length"] : [])].map((name, dim) => ({ name, dim, size: first.size(dim) }));
}

function traceAt({ model, args, step }: Subject, axes: readonly Axis[], sizes: readonly number[]): Trace {
  const standIn = (tensor: Tensor): Tensor => {
    const shape = tensor.shape.map(
      (size, dim) => sizes[axes.findIndex((axis) => axis.dim === dim && hasAxis(tensor, axis))] ?? size,
    );
    return torch.empty(shape, { dtype: tensor.dtype, device: tensor.device });
  };
  const { device = "cpu" } = model.parameters()[0] ?? leavesOf(args).find(isTensor) ?? {};
  return trace(
    model,
    device,
    () => mapLeaves(args, (leaf) => (isTensor(leaf) ? standIn(leaf) : leaf)) as unknown[],
    step,
  );
}

/** Equal for steps that differ at most in their numbers and flags. */
const skeletonOf = (step: Item): string =>
  JSON.stringify([
    step.kind === "operation" ? [step.record.name, Object.keys(step.record.params)] : step.module.constructor.name,
    step.context,
    mapLeaves([step.args, step.result], (leaf) =>
      leaf instanceof Value ? [leaf.id, leaf.shape.length] : typeof leaf === "string" ? leaf : null,
    ),
  ]);

const haveOneSkeleton = (a: Trace, b: Trace): boolean =>
  a.values.length === b.values.length && a.steps.map(skeletonOf).join() === b.steps.map(skeletonOf).join();

/** Merges trees of one form, leaf by leaf. */
function zip(trees: readonly unknown[], merge: (leaves: unknown[]) => unknown): unknown {
  const [first] = trees;
  const child = (key: string | number): unknown =>
    zip(
      trees.map((tree) => Reflect.get(tree as object, key) as unknown),
      merge,
    );
  if (Array.isArray(first)) return first.map((_, at) => child(at));
  return isPlainObject(first)
    ? Object.fromEntries(Object.keys(first).map((key) => [key, child(key)]))
    : merge([...trees]);
}

function traceFlipped(subject: Subject): Trace | undefined {
  const flip = (): void => subject.model.modules().forEach((module) => (module.training = !module.training));
  flip();
  try {
    return traceAt(subject, [], []);
  } catch (error) {
    if (error instanceof BrazierError) return undefined;
    throw error;
  } finally {
    flip();
  }
}

/** Other sizes, far enough apart that no two seem related. A length shrinks where it can, since models have a longest one. */
function otherSizes(axes: readonly Axis[], round: number): number[] {
  return axes.map(({ size, name }) =>
    name === "batch" ? size + 6 * round + round * round : size > 4 ? size - round : size + round,
  );
}

async function haveSameElements(a: Tensor, b: Tensor): Promise<boolean> {
  if (a === b) return true;
  if (a.shape.join() !== b.shape.join() || !a.storage.buffer || !b.storage.buffer) return false;
  const [first, second] = await Promise.all([a.array(), b.array()]);
  return first.every((element, at) => Object.is(element, second[at]));
}

export interface Attempt {
  readonly trace: General;
  /** Whether the tensors that the step made on the host were the same at all sizes. */
  readonly isSound: Promise<boolean>;
}

/** Throws `FixedSize` if the step does other work at other sizes of `axes`. */
export function generalize(subject: Subject, axes: readonly Axis[]): Attempt {
  const main = traceAt(subject, [], []);
  const sizes = axes.length > 0 ? [1, 2, 3].map((round) => otherSizes(axes, round)) : [];
  const others = sizes.map((each) => {
    try {
      return traceAt(subject, axes, each);
    } catch (error) {
      throw new FixedSize(`it fails at another size: ${error instanceof Error ? error.message : String(error)}`);
    }
  });
  if (!others.every((other) => haveOneSkeleton(main, other)))
    throw new FixedSize("it calls other operators at other sizes");
  const flipped = [traceFlipped(subject)].filter(
    (other): other is Trace => other !== undefined && haveOneSkeleton(main, other),
  );

  main.steps.forEach((step, at) => {
    step.args = zip(
      [step, ...[...others, ...flipped].map(({ steps }) => steps[at])].map(({ args }) => args),
      ([own, ...rest]) => {
        const [resized, inOtherMode = own] = [rest.slice(0, others.length), rest[others.length]];
        if (own instanceof Value || (typeof own !== "number" && typeof own !== "boolean")) return own;
        if (resized.every((other) => Object.is(other, own)))
          return Object.is(inOtherMode, own) ? own : new ByMode(own, inOtherMode);
        if (![own, ...resized].every(Number.isInteger))
          throw new FixedSize("it computes a fraction or a flag from a size");
        return new Varying([...resized, own] as number[]);
      },
    ) as never;
  });
  const inputs = valuesIn(main.top.args);
  const outside = main.values.filter((value) => value.born < 0 && !inputs.includes(value));
  const agreements = outside.flatMap(({ id, tensor }) =>
    others.map(({ values }) => haveSameElements(tensor, values[id].tensor)),
  );
  return {
    trace: {
      ...main,
      axes: axes.map((axis, at) => ({ ...axis, series: [...sizes.map((each) => each[at]), axis.size] })),
      seriesOf: ({ id }, dim) => [...others, main].map(({ values }) => values[id].shape[dim]),
    },
    isSound: Promise.all(agreements).then((all) => all.every(Boolean)),
  };
}
