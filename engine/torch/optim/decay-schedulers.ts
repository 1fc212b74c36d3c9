/** Schedules that scale the current rate, so that several can act on one optimizer. */
import { check } from "../../core/errors.ts";
import { defineSignature } from "../../core/signature.ts";
import { rateOf } from "./rate.ts";
import { type LRScheduler, scheduled, type SchedulerState } from "./scheduler.ts";

const scaled = ({ optimizer }: LRScheduler, factor: number): number[] =>
  optimizer.param_groups.map((group) => rateOf(group.lr) * factor);
const fromBase = ({ base_lrs }: LRScheduler, factor: number): number[] => base_lrs.map((rate) => rate * factor);

type Factor = (epoch: number) => number;
const lambdas = defineSignature((lr_lambda: Factor | readonly Factor[], last_epoch = -1) => ({
  lr_lambda,
  last_epoch,
}));

/** The initial rate times a function of the epoch. */
export class LambdaLR extends scheduled(lambdas) {
  get_lr(): number[] {
    return this.perGroup("lr_lambda", this.lr_lambda).map((factor, i) => this.base_lrs[i] * factor(this.last_epoch));
  }
}

/** Multiplies the rate by a function of the epoch, at each epoch. */
export class MultiplicativeLR extends scheduled(lambdas) {
  get_lr(): number[] {
    if (this._step_count === 1) return scaled(this, 1);
    return this.perGroup("lr_lambda", this.lr_lambda).map(
      (factor, i) => rateOf(this.groups[i].lr) * factor(this.last_epoch),
    );
  }
}

/** Multiplies the rate by `gamma` every `step_size` epochs. */
export class StepLR extends scheduled((step_size: number, gamma = 0.1, last_epoch = -1) => ({
  step_size,
  gamma,
  last_epoch,
})) {
  get_lr(): number[] {
    return scaled(this, this.last_epoch > 0 && this.last_epoch % this.step_size === 0 ? this.gamma : 1);
  }

  protected override _get_closed_form_lr(): number[] {
    return fromBase(this, this.gamma ** Math.floor(this.last_epoch / this.step_size));
  }
}

/** Multiplies the rate by `gamma` at each milestone. */
export class MultiStepLR extends scheduled((milestones: readonly number[], gamma = 0.1, last_epoch = -1) => ({
  milestones,
  gamma,
  last_epoch,
})) {
  /** PyTorch saves the milestones as a Counter. */
  override state_dict(): SchedulerState {
    const counts: Record<number, number> = {};
    for (const epoch of this.milestones) counts[epoch] = (counts[epoch] ?? 0) + 1;
    return { ...super.state_dict(), milestones: counts };
  }

  override load_state_dict(state_dict: SchedulerState): void {
    super.load_state_dict(state_dict);
    if (Array.isArray(this.milestones)) return;
    const counts = Object.entries<number>(this.milestones);
    this.milestones = counts.flatMap(([epoch, count]) => Array<number>(count).fill(Number(epoch)));
  }

  get_lr(): number[] {
    return scaled(this, this.gamma ** this.milestones.filter((epoch) => epoch === this.last_epoch).length);
  }

  protected override _get_closed_form_lr(): number[] {
    return fromBase(this, this.gamma ** this.milestones.filter((epoch) => epoch <= this.last_epoch).length);
  }
}

/** Multiplies the rate by `gamma` at each epoch. */
export class ExponentialLR extends scheduled((gamma: number, last_epoch = -1) => ({ gamma, last_epoch })) {
  get_lr(): number[] {
    return scaled(this, this._step_count === 1 ? 1 : this.gamma);
  }

  protected override _get_closed_form_lr(): number[] {
    return fromBase(this, this.gamma ** this.last_epoch);
  }
}

/** Scales the rate by `factor` for the first `total_iters` epochs. */
export class ConstantLR extends scheduled((factor = 1 / 3, total_iters = 5, last_epoch = -1) => ({
  factor,
  total_iters,
  last_epoch,
})) {
  protected override prepare(): void {
    check(this.factor >= 0 && this.factor <= 1, "ConstantLR: factor must be between 0 and 1");
  }

  get_lr(): number[] {
    if (this.last_epoch === 0) return scaled(this, this.factor);
    return scaled(this, this.last_epoch === this.total_iters ? 1 / this.factor : 1);
  }

  protected override _get_closed_form_lr(): number[] {
    return fromBase(this, this.last_epoch < this.total_iters ? this.factor : 1);
  }
}

/** Scales the rate by a factor that moves in a line from `start_factor` to `end_factor`. */
export class LinearLR extends scheduled((start_factor = 1 / 3, end_factor = 1, total_iters = 5, last_epoch = -1) => ({
  start_factor,
  end_factor,
  total_iters,
  last_epoch,
})) {
  protected override prepare(): void {
    check(this.start_factor > 0 && this.start_factor <= 1, "LinearLR: start_factor must be above 0 and at most 1");
    check(this.end_factor >= 0 && this.end_factor <= 1, "LinearLR: end_factor must be between 0 and 1");
  }

  private factorAt(epoch: number): number {
    return this.start_factor + (this.end_factor - this.start_factor) * Math.min(epoch / this.total_iters, 1);
  }

  get_lr(): number[] {
    const epoch = this.last_epoch;
    if (epoch === 0) return scaled(this, this.start_factor);
    const isStill = this._step_count === 1 || epoch > this.total_iters;
    return scaled(this, isStill ? 1 : this.factorAt(epoch) / this.factorAt(epoch - 1));
  }

  protected override _get_closed_form_lr(): number[] {
    return fromBase(this, this.factorAt(this.last_epoch));
  }
}

/** Brings the rate to zero over `total_iters` epochs, along a polynomial. */
export class PolynomialLR extends scheduled((total_iters = 5, power = 1, last_epoch = -1) => ({
  total_iters,
  power,
  last_epoch,
})) {
  get_lr(): number[] {
    const left = this.total_iters - this.last_epoch;
    return scaled(this, this._step_count === 1 || left < 0 ? 1 : (left / (left + 1)) ** this.power);
  }

  protected override _get_closed_form_lr(): number[] {
    return fromBase(this, Math.max(1 - this.last_epoch / this.total_iters, 0) ** this.power);
  }
}

/** Follows half a cosine wave from the initial rate to `eta_min`, over `T_max` epochs. */
export class CosineAnnealingLR extends scheduled((T_max: number, eta_min = 0, last_epoch = -1) => ({
  T_max,
  eta_min,
  last_epoch,
})) {
  private heightAt(epoch: number): number {
    return (1 + Math.cos((Math.PI * epoch) / this.T_max)) / 2;
  }

  get_lr(): number[] {
    const { last_epoch: epoch, T_max: period, eta_min: floor } = this;
    if (this._step_count === 1) return scaled(this, 1);
    const [rates, height] = [scaled(this, 1), this.heightAt(epoch)];
    // Just past a trough there is no height to scale.
    if ((epoch - 1 - period) % (2 * period) === 0)
      return rates.map((rate, i) => rate + (this.base_lrs[i] - floor) * height);
    return rates.map((rate) => floor + ((rate - floor) * height) / this.heightAt(epoch - 1));
  }

  protected override _get_closed_form_lr(): number[] {
    return this.base_lrs.map((rate) => this.eta_min + (rate - this.eta_min) * this.heightAt(this.last_epoch));
  }
}
