/** What a program imports as "brazier/export": a zip with the model as Python, its weights, and a training script for `torchrun`. */
import { check } from "../core/errors.ts";
import { leavesOf } from "../core/tree.ts";
import { Module } from "../torch/nn/module.ts";
import { lr_scheduler, Optimizer } from "../torch/optim/index.ts";
import { rateOf } from "../torch/optim/rate.ts";
import { describeValue, isTensor, keywords } from "../torch/tensor/index.ts";
import type { Subject } from "./axes.ts";
import type { Clipping, Update } from "./optimizer.ts";
import { writeProject } from "./project.ts";

type Scheduler = lr_scheduler.LRScheduler;

export interface PyTorchOptions<A extends readonly unknown[]> {
  /** Calls the model, and gives the loss or an object with a `loss`. The example arguments are then its own, not the model's. */
  step?: (...args: A) => unknown;
  /** It is exported with its state. AdamW by default. */
  optimizer?: Optimizer;
  /** Those that the loop steps. Null keeps a scheduled optimizer at the rate that it has now. */
  scheduler?: Scheduler | readonly Scheduler[] | null;
  /** How many of the optimizer's steps make one epoch of the scheduler. 1 by default. */
  scheduler_interval?: number;
  /** Clips the gradients before each step, as `clip_grad_norm_` does with this `max_norm`. */
  clip_grad_norm?: number | { max_norm: number; norm_type?: number | "inf" };
  /** The same for `clip_grad_value_`. It comes first if both are given. */
  clip_grad_value?: number;
  /** How many batches' gradients add up for each step. 1 by default. */
  accumulation_steps?: number;
  /** Arguments like the example's, which the script trains on. By default, just the example. */
  batches?: readonly Readonly<A>[];
}

const OPTIONS = [
  "step",
  "optimizer",
  "batches",
  "scheduler",
  "scheduler_interval",
  "clip_grad_norm",
  "clip_grad_value",
  "accumulation_steps",
] as const;

function checked(name: string, value: unknown, expected: string, accepts: (value: number) => boolean): number {
  check(
    typeof value === "number" && accepts(value),
    () => `to_pytorch: ${name} must be ${expected}, but is ${describeValue(value)}`,
  );
  return value;
}

const countOf = (name: string, value: unknown = 1): number =>
  checked(name, value, "a whole number above 0", (count) => Number.isInteger(count) && count > 0);
const limitOf = (name: string, value: unknown): number =>
  checked(name, value, "a number of at least 0", (limit) => limit >= 0);

function clippingsOf({ clip_grad_norm: norm, clip_grad_value: value }: PyTorchOptions<never>): Clipping[] {
  const clippings: Clipping[] = value === undefined ? [] : [{ limit: limitOf("clip_grad_value", value) }];
  if (norm === undefined) return clippings;
  const { max_norm, norm_type = 2 } = keywords<Extract<typeof norm, object>>(
    "to_pytorch's clip_grad_norm",
    ["max_norm", "norm_type"],
    [norm],
  );
  const order = norm_type === "inf" ? Infinity : checked("norm_type", norm_type, "a number other than 0", Boolean);
  return [...clippings, { limit: limitOf("clip_grad_norm", max_norm), order }];
}

function updateOf(options: PyTorchOptions<never>): Update {
  const schedulers = [options.scheduler ?? []].flat();
  for (const scheduler of schedulers)
    check(
      scheduler instanceof lr_scheduler.LRScheduler,
      () => `to_pytorch: expected a scheduler, but got ${describeValue(scheduler)}`,
    );
  const optimizer = options.optimizer ?? schedulers.at(0)?.optimizer;
  check(
    !optimizer || optimizer instanceof Optimizer,
    () => `to_pytorch: expected an optimizer, but got ${describeValue(optimizer)}`,
  );
  check(
    schedulers.every((scheduler) => scheduler.optimizer === optimizer),
    "to_pytorch: the scheduler belongs to another optimizer",
  );
  check(
    options.scheduler !== undefined || optimizer?.param_groups[0].initial_lr === undefined,
    () =>
      `to_pytorch: a scheduler sets this optimizer's rate, which is now ${rateOf(optimizer?.param_groups[0].lr ?? 0)}. ` +
      "Pass it as `scheduler`, or pass `scheduler: null` to stay at that rate",
  );
  const interval = countOf("scheduler_interval", options.scheduler_interval);
  return {
    optimizer,
    schedules: schedulers.map((scheduler) => ({ scheduler, interval, taken: 0 })),
    clippings: clippingsOf(options),
    accumulation: countOf("accumulation_steps", options.accumulation_steps),
  };
}

/**
 * The bytes of a zip: `model.py` with the same module tree and parameter names, the weights, and `train.py`, which
 * shards the model as it is sharded here, and goes on training it. The model does not change; await the result before you change it.
 */
export function to_pytorch<A extends readonly unknown[]>(
  model: Module,
  args: Readonly<A>,
  options: PyTorchOptions<A> = {},
): Promise<Uint8Array<ArrayBuffer>> {
  check(
    model instanceof Module && Array.isArray(args),
    () =>
      `to_pytorch: expected a module and an array of example arguments, but got ${describeValue(model)} and ${describeValue(args)}`,
  );
  const given = keywords<PyTorchOptions<A>>("to_pytorch", OPTIONS, [options]);
  const { step, batches = [args] } = given;
  const countIn = (batch: unknown): number => leavesOf(batch).filter(isTensor).length;
  check(
    batches.length > 0 && batches.every((batch) => countIn(batch) === countIn(args)),
    () => `to_pytorch: there must be batches, each with ${countIn(args)} tensors as the example has`,
  );
  const update = updateOf({ ...given, scheduler: options.scheduler } as PyTorchOptions<never>);
  return writeProject({ model, args, step: step as Subject["step"] | undefined, batches, update });
}
