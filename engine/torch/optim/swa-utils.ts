/** `torch.optim.swa_utils`: averages of a model's weights over its training. */
import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { deepcopy } from "../nn/deepcopy.ts";
import { Module } from "../nn/module.ts";
import { _BatchNorm } from "../nn/normalization.ts";
import * as torch from "../tensor/generated/torch.ts";
import { checkChoice, type DeviceLike, no_grad, scope, type Tensor } from "../tensor/index.ts";
import type { Optimizer } from "./optimizer.ts";
import { rateOf } from "./rate.ts";
import { LRScheduler } from "./scheduler.ts";

/** Gives the new average, from the old one, the model's tensor, and how many went into the old one. */
export type Average = (averaged: Tensor, current: Tensor, num_averaged: Tensor) => Tensor;
/** The same for lists, which it changes in place. */
export type MultiAverage = (averaged: Tensor[], current: Tensor[], num_averaged: Tensor) => void;

export const get_swa_avg_fn = (): Average => (averaged, current, count) =>
  averaged.add(current.sub(averaged).div(count.add(1)));

export function get_ema_avg_fn(decay = 0.999): Average {
  check(decay >= 0 && decay <= 1, `decay must be from 0 to 1, but is ${decay}`, "ValueError");
  return (averaged, current) => averaged.mul(decay).add(current.mul(1 - decay));
}

const forLists =
  (average: Average): MultiAverage =>
  (averaged, current, count) =>
    no_grad(() => averaged.forEach((each, at) => each.copy_(average(each, current[at], count))));

export const get_swa_multi_avg_fn = (): MultiAverage => forLists(get_swa_avg_fn());
export const get_ema_multi_avg_fn = (decay = 0.999): MultiAverage => forLists(get_ema_avg_fn(decay));

const averaging = defineSignature(
  (
    device: DeviceLike | null = null,
    avg_fn: Average | null = null,
    multi_avg_fn: MultiAverage | null = null,
    use_buffers = false,
  ) => ({
    device,
    avg_fn,
    multi_avg_fn,
    use_buffers,
  }),
);

/** A copy of a model that holds the average of the weights that `update_parameters` was shown. */
export class AveragedModel<M extends Module = Module> extends Module {
  readonly module: M;
  readonly n_averaged: Tensor;
  readonly multi_avg_fn: MultiAverage;
  readonly use_buffers: boolean;

  constructor(model: M, ...args: Call<typeof averaging>) {
    super();
    const { device, avg_fn, multi_avg_fn, use_buffers } = bindCall("AveragedModel", averaging, args);
    check(!avg_fn || !multi_avg_fn, "AveragedModel takes avg_fn or multi_avg_fn, but not both");
    this.module = device ? deepcopy(model).to(device) : deepcopy(model);
    const count = torch.zeros([], { dtype: "int64", device: this.module.parameters()[0]?.device });
    this.n_averaged = this.register_buffer("n_averaged", count);
    this.multi_avg_fn = multi_avg_fn ?? forLists(avg_fn ?? get_swa_avg_fn());
    this.use_buffers = use_buffers;
  }

  override forward(...args: Parameters<M["forward"]>): ReturnType<M["forward"]> {
    return (this.module as Module)(...args) as ReturnType<M["forward"]>;
  }

  update_parameters(model: M): void {
    const tensorsOf = (module: Module): Tensor[] => [
      ...module.parameters(),
      ...(this.use_buffers ? module.buffers() : []),
    ];
    const update = (): void => {
      const averaged = tensorsOf(this.module).map((tensor) => tensor.detach());
      const current = tensorsOf(model).map((tensor, at) => tensor.detach().to(averaged[at].device));
      this.multi_avg_fn(averaged, current, this.n_averaged);
      // Only the device knows whether this was the first, which is copied.
      const isFirst = this.n_averaged.eq(0);
      averaged.forEach((tensor, at) => tensor.copy_(torch.where(isFirst, current[at], tensor)));
      const buffers = this.use_buffers ? [] : model.buffers();
      this.module.buffers().forEach((buffer, at) => buffers[at] && buffer.copy_(buffers[at].to(buffer.device)));
      this.n_averaged.add_(1);
    };
    scope(() => no_grad(update));
  }
}

/** Computes the running statistics of every batch norm anew, from one pass over the data. */
export function update_bn(loader: Iterable<unknown>, model: Module, device: DeviceLike | null = null): void {
  const norms = model.modules().filter((module) => module instanceof _BatchNorm);
  if (norms.length === 0) return;
  const [momenta, wasTraining] = [norms.map(({ momentum }) => momentum), model.training];
  try {
    for (const norm of norms) {
      norm.reset_running_stats();
      norm.momentum = null;
    }
    model.train();
    for (const batch of loader) {
      const input = (Array.isArray(batch) ? batch[0] : batch) as Tensor;
      scope(() => no_grad(() => void model(device ? input.to(device) : input)));
    }
  } finally {
    norms.forEach((norm, at) => (norm.momentum = momenta[at]));
    model.train(wasTraining);
  }
}

const annealing = defineSignature(
  (
    swa_lr: number | readonly number[],
    anneal_epochs = 10,
    anneal_strategy: "cos" | "linear" = "cos",
    last_epoch = -1,
  ) => ({
    swa_lr,
    anneal_epochs,
    anneal_strategy,
    last_epoch,
  }),
);

/** Moves the rate to `swa_lr` over `anneal_epochs`, and keeps it there. */
export class SWALR extends LRScheduler {
  declare anneal_epochs: number;
  declare _anneal_strategy: "cos" | "linear";

  constructor(optimizer: Optimizer, ...args: Call<typeof annealing>) {
    const { swa_lr, anneal_epochs, anneal_strategy, last_epoch } = bindCall("SWALR", annealing, args);
    checkChoice("SWALR: anneal_strategy", anneal_strategy, ["cos", "linear"], "ValueError");
    check(
      Number.isInteger(anneal_epochs) && anneal_epochs >= 0,
      "SWALR: anneal_epochs must be a whole number",
      "ValueError",
    );
    const rates = optimizer.param_groups.map((_, at) => (typeof swa_lr === "number" ? swa_lr : swa_lr[at]));
    check(rates.every(Number.isFinite), "SWALR: swa_lr must be one rate, or one for each group", "ValueError");
    optimizer.param_groups.forEach((group, at) => (group.swa_lr = rates[at]));
    super(optimizer, last_epoch, { anneal_epochs, _anneal_strategy: anneal_strategy });
  }

  get_lr(): number[] {
    const [before, now] = [2, 1].map((behind) => {
      const share = Math.max(0, Math.min(1, (this._step_count - behind) / this.anneal_epochs));
      return this._anneal_strategy === "cos" ? (1 - Math.cos(Math.PI * share)) / 2 : share;
    });
    // What is left of the way from the present rate shrinks, so that other schedulers' changes carry on.
    const left = before < 1 && this.anneal_epochs > 0 ? (1 - now) / (1 - before) : 0;
    return this.groups.map(({ lr, swa_lr }) => Number(swa_lr) + (rateOf(lr) - Number(swa_lr)) * left);
  }
}
