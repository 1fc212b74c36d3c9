/** Finds which numbers of a trace follow the batch size, the sequence length or the training mode, by tracing again. */
import { BrazierError } from "../core/errors.ts";
import { leavesOf, mapLeaves } from "../core/tree.ts";
import {
  constantKey,
  firstDifference,
  keyOf,
  mergeNumbers,
  recordNearby,
  type Step,
} from "../torch/graph/generalize.ts";
import type { Module } from "../torch/nn/module.ts";
import { isTensor, type Tensor } from "../torch/tensor/index.ts";
import { type CallTree, trace, Value, valuesIn } from "./trace.ts";
import * as torch from "../torch/tensor/generated/torch.ts";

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

export interface General extends CallTree {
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

function traceAt({ model, args, step }: Subject, axes: readonly Axis[], sizes: readonly number[]): CallTree {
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

function stepsOf({ steps, top, recording }: CallTree): Step[] {
  const inputs = valuesIn(top.args);
  const identify = (leaf: unknown): unknown => {
    if (!(leaf instanceof Value)) return undefined;
    const isConstant = leaf.born < 0 && !inputs.includes(leaf);
    return `${leaf.id} ${leaf.shape.length} ${isConstant ? constantKey(leaf.tensor, recording) : ""}`;
  };
  return steps.map((step) => {
    const name = step.kind === "operation" ? step.record.name : step.module.constructor.name;
    const { grad, autocast } = step.context;
    return { name, key: keyOf([name, String(grad), autocast, step.args, step.result], identify), args: step.args };
  });
}

function traceFlipped(subject: Subject): CallTree | undefined {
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

/** Throws `FixedSize` if the step does other work at other sizes of `axes`. */
export function traceAlong(subject: Subject, axes: readonly Axis[]): General {
  const main = traceAt(subject, [], []);
  const steps = stepsOf(main);
  let nearby: { sizes: number[]; recording: CallTree }[];
  try {
    const ranges = axes.map(({ size }) => ({ example: size, min: 0, max: Infinity }));
    nearby = recordNearby(ranges, (sizes) => traceAt(subject, axes, sizes));
  } catch (error) {
    throw new FixedSize(`it fails at another size: ${error instanceof Error ? error.message : String(error)}`);
  }
  const resized = nearby.map(({ recording }) => stepsOf(recording));
  const difference = resized.map((other) => firstDifference(steps, other)).find(Boolean);
  if (difference)
    throw new FixedSize(
      `it calls other operators at other sizes, or makes a tensor on the host from a size: see ${difference.name}`,
    );
  const flipped = [traceFlipped(subject)]
    .flatMap((other) => (other ? [stepsOf(other)] : []))
    .filter((other) => !firstDifference(steps, other));

  mergeNumbers(steps, [...flipped, ...resized], (all) => {
    const series = all.slice(flipped.length);
    const own = series[series.length - 1];
    if (series.every((other) => Object.is(other, own))) return Object.is(all[0], own) ? own : new ByMode(own, all[0]);
    if (!series.every(Number.isInteger)) throw new FixedSize("it computes a fraction or a flag from a size");
    return new Varying(series as number[]);
  });
  main.steps.forEach((step, at) => (step.args = steps[at].args as never));
  return {
    ...main,
    axes: axes.map((axis, at) => ({ ...axis, series: [...nearby.map(({ sizes }) => sizes[at]), axis.size] })),
    seriesOf: ({ id }, dim) =>
      [...nearby.map(({ recording }) => recording), main].map(({ values }) => values[id].shape[dim]),
  };
}
