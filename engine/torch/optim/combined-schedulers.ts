/** Schedules that are made of others, or that follow a metric. */
import { check } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import { aboutToChange } from "../../host/index.ts";
import type { Optimizer } from "./optimizer.ts";
import { rateOf } from "./rate.ts";
import { LRScheduler, scheduled, type SchedulerState } from "./scheduler.ts";

/** Lowers the rate when a metric has stopped improving for more than `patience` epochs. */
export class ReduceLROnPlateau extends scheduled(
  (
    mode: "min" | "max" = "min",
    factor = 0.1,
    patience = 10,
    threshold = 1e-4,
    threshold_mode: "rel" | "abs" = "rel",
    cooldown = 0,
    min_lr: number | readonly number[] = 0,
    eps = 1e-8,
  ) => ({ mode, factor, patience, threshold, threshold_mode, cooldown, min_lr, eps }),
) {
  best = this.mode === "min" ? Infinity : -Infinity;
  num_bad_epochs = 0;
  cooldown_counter = 0;

  protected override prepare(): void {
    check(this.factor < 1, "ReduceLROnPlateau: factor must be less than 1");
    check(["min", "max"].includes(this.mode), 'ReduceLROnPlateau: mode must be "min" or "max"');
    check(["rel", "abs"].includes(this.threshold_mode), 'ReduceLROnPlateau: threshold_mode must be "rel" or "abs"');
  }

  override start(): void {
    this.last_epoch = 0;
    this.setRates(this.groups.map((group) => rateOf(group.lr)));
  }

  get_lr(): number[] {
    return this.perGroup("min_lr", this.min_lr).map((floor, i) => {
      const lr = rateOf(this.groups[i].lr);
      const lowered = Math.max(lr * this.factor, floor);
      return this.num_bad_epochs > this.patience && lr - lowered > this.eps ? lowered : lr;
    });
  }

  override step(metrics?: number): void {
    aboutToChange(this);
    check(
      typeof metrics === "number",
      "ReduceLROnPlateau.step needs the metric as a number, such as `await loss.item()`",
    );
    this.last_epoch++;
    const margin = this.mode === "min" ? -this.threshold : this.threshold;
    const bar = this.threshold_mode === "rel" ? this.best * (1 + margin) : this.best + margin;
    if (this.mode === "min" ? metrics < bar : metrics > bar) [this.best, this.num_bad_epochs] = [metrics, 0];
    else this.num_bad_epochs++;
    if (this.cooldown_counter > 0) [this.cooldown_counter, this.num_bad_epochs] = [this.cooldown_counter - 1, 0];
    this.setRates(this.get_lr());
    if (this.num_bad_epochs > this.patience) [this.cooldown_counter, this.num_bad_epochs] = [this.cooldown, 0];
  }
}

abstract class Combination extends LRScheduler {
  declare readonly _schedulers: readonly LRScheduler[];

  protected override prepare(): void {
    const name = this.constructor.name;
    check(this._schedulers.length > 0, () => `${name} needs at least one scheduler`);
    for (const scheduler of this._schedulers) {
      check(scheduler.optimizer === this.optimizer, () => `${name}: all schedulers must belong to one optimizer`);
      check(!(scheduler instanceof ReduceLROnPlateau), () => `${name} cannot pass a metric to ReduceLROnPlateau`);
    }
  }

  get_lr(): number[] {
    return this.groups.map((group) => rateOf(group.lr));
  }

  override rewind(): void {
    super.rewind();
    for (const scheduler of this._schedulers) scheduler.rewind();
  }

  override state_dict(): SchedulerState {
    return { ...super.state_dict(), _schedulers: this._schedulers.map((scheduler) => scheduler.state_dict()) };
  }

  override load_state_dict(state_dict: SchedulerState): void {
    const states = state_dict._schedulers;
    check(Array.isArray(states) && states.length === this._schedulers.length, "the state is for other schedulers");
    super.load_state_dict(state_dict);
    this._schedulers.forEach((scheduler, i) => scheduler.load_state_dict(states[i]));
  }
}

const sequential = defineSignature(
  (schedulers: readonly LRScheduler[], milestones: readonly number[], last_epoch = -1) => ({
    schedulers,
    milestones,
    last_epoch,
  }),
);

/** Hands over from one scheduler to the next at each milestone. */
export class SequentialLR extends Combination {
  declare readonly _milestones: readonly number[];

  constructor(optimizer: Optimizer, ...args: Call<typeof sequential>) {
    const { schedulers, milestones, last_epoch } = bindCall("SequentialLR", sequential, args);
    check(milestones.length === schedulers.length - 1, "SequentialLR needs one milestone fewer than it has schedulers");
    super(optimizer, last_epoch, { _schedulers: schedulers, _milestones: milestones });
  }

  override start(): void {
    this.last_epoch++;
    this.setRates(this.base_lrs);
    for (const scheduler of this._schedulers) scheduler.rewind();
    this._schedulers[0].start();
    this.setRates(this.get_lr());
  }

  override step(): void {
    aboutToChange(this);
    const epoch = ++this.last_epoch;
    const passed = this._milestones.filter((milestone) => milestone <= epoch).length;
    this._schedulers[passed].step(this._milestones[passed - 1] === epoch ? 0 : undefined);
    this.setRates(this.get_lr());
  }
}

/** Steps all of its schedulers, so that their factors multiply. */
export class ChainedScheduler extends Combination {
  constructor(schedulers: readonly LRScheduler[], optimizer: Optimizer = schedulers[0]?.optimizer) {
    super(optimizer, -1, { _schedulers: schedulers });
  }

  override step(): void {
    // Each has taken its first step already.
    if (this.last_epoch >= 0) for (const scheduler of this._schedulers) scheduler.step();
    super.step();
  }
}
