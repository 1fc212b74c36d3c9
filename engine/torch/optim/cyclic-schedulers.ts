/** Schedules under which the rate rises as well as falls. */
import { check } from "../../core/errors.ts";
import { aboutToChange } from "../../host/index.ts";
import type { ParameterGroup } from "./optimizer.ts";
import { setRate } from "./rate.ts";
import { scheduled } from "./scheduler.ts";

type PerGroup = number | readonly number[];

const cosine = (from: number, to: number, share: number): number =>
  to + ((from - to) * (1 + Math.cos(Math.PI * share))) / 2;
const line = (from: number, to: number, share: number): number => from + (to - from) * share;

/** Adam's first beta counts as its momentum. */
function setMomentum(group: ParameterGroup, momentum: number): void {
  check("momentum" in group || "betas" in group, "cycle_momentum needs an optimizer that has momentum or betas");
  if (Array.isArray(group.betas)) group.betas = [momentum, group.betas[1]];
  else group.momentum = momentum;
}

/** Cosine annealing that starts again after `T_0` epochs, with each run `T_mult` times as long as the last. */
export class CosineAnnealingWarmRestarts extends scheduled((T_0: number, T_mult = 1, eta_min = 0, last_epoch = -1) => ({
  T_0,
  T_mult,
  eta_min,
  last_epoch,
})) {
  declare T_i: number;
  declare T_cur: number;

  protected override prepare(): void {
    for (const name of ["T_0", "T_mult"] as const) {
      check(
        Number.isInteger(this[name]) && this[name] > 0,
        () => `${name} must be a positive integer, not ${this[name]}`,
      );
    }
  }

  get_lr(): number[] {
    return this.base_lrs.map((rate) => cosine(rate, this.eta_min, this.T_cur / this.T_i));
  }

  /** `epoch` may be a fraction, to step after each batch. */
  override step(epoch = this.last_epoch + 1): void {
    aboutToChange(this);
    check(epoch >= 0, () => `expected an epoch of at least 0, not ${epoch}`);
    [this.T_i, this.T_cur] = [this.T_0, this.T_mult === 1 ? epoch % this.T_0 : epoch];
    for (; this.T_cur >= this.T_i; this.T_i *= this.T_mult) this.T_cur -= this.T_i;
    super.step(Math.floor(epoch));
  }
}

/** Warms up to `max_lr` and anneals far below it, while the momentum moves the other way. Step it after each batch. */
export class OneCycleLR extends scheduled(
  (
    max_lr: PerGroup,
    total_steps: number | null = null,
    epochs: number | null = null,
    steps_per_epoch: number | null = null,
    pct_start = 0.3,
    anneal_strategy: "cos" | "linear" = "cos",
    cycle_momentum = true,
    base_momentum: PerGroup = 0.85,
    max_momentum: PerGroup = 0.95,
    div_factor = 25,
    final_div_factor = 1e4,
    three_phase = false,
    last_epoch = -1,
  ) => ({
    max_lr,
    total_steps,
    epochs,
    steps_per_epoch,
    pct_start,
    anneal_strategy,
    cycle_momentum,
    base_momentum,
    max_momentum,
    div_factor,
    final_div_factor,
    three_phase,
    last_epoch,
  }),
) {
  protected override prepare(): void {
    const total = (this.total_steps ??= (this.epochs ?? 0) * (this.steps_per_epoch ?? 0));
    check(
      Number.isInteger(total) && total > 0,
      "OneCycleLR needs a positive total_steps, or epochs and steps_per_epoch",
    );
    check(this.pct_start >= 0 && this.pct_start <= 1, "OneCycleLR: pct_start must be between 0 and 1");
    check(["cos", "linear"].includes(this.anneal_strategy), 'OneCycleLR: anneal_strategy must be "cos" or "linear"');
    if (this.last_epoch !== -1) return;
    this.perGroup("max_lr", this.max_lr).forEach((peak, i) => (this.groups[i].initial_lr = peak / this.div_factor));
  }

  /** Where a quantity stands that goes from `first` to `peak`, perhaps back to `first`, and on to `last`. */
  private along(first: number, peak: number, last: number): number {
    const [total, step] = [this.total_steps ?? 0, this.last_epoch];
    const rise = this.pct_start * total - 1;
    const steps = this.three_phase ? [0, rise, 2 * rise, total - 1] : [0, rise, total - 1];
    const levels = this.three_phase ? [first, peak, first, last] : [first, peak, last];
    const end = steps.findIndex((bound, i) => i > 0 && (step <= bound || i === steps.length - 1));
    const share = (step - steps[end - 1]) / (steps[end] - steps[end - 1]);
    return (this.anneal_strategy === "cos" ? cosine : line)(levels[end - 1], levels[end], share);
  }

  get_lr(): number[] {
    check(
      this.last_epoch <= (this.total_steps ?? 0),
      () => `OneCycleLR was stepped more than ${this.total_steps} times`,
    );
    const [low, high] = [
      this.perGroup("base_momentum", this.base_momentum),
      this.perGroup("max_momentum", this.max_momentum),
    ];
    return this.perGroup("max_lr", this.max_lr).map((peak, i) => {
      if (this.cycle_momentum) setMomentum(this.groups[i], this.along(high[i], low[i], high[i]));
      return this.along(this.base_lrs[i], peak, this.base_lrs[i] / this.final_div_factor);
    });
  }
}

/** Moves the rate up and down between `base_lr` and `max_lr`. Step it after each batch. */
export class CyclicLR extends scheduled(
  (
    base_lr: PerGroup,
    max_lr: PerGroup,
    step_size_up = 2000,
    step_size_down: number | null = null,
    mode: "triangular" | "triangular2" | "exp_range" = "triangular",
    gamma = 1,
    scale_fn: ((x: number) => number) | null = null,
    scale_mode: "cycle" | "iterations" = "cycle",
    cycle_momentum = true,
    base_momentum: PerGroup = 0.8,
    max_momentum: PerGroup = 0.9,
    last_epoch = -1,
  ) => ({
    base_lr,
    max_lr,
    step_size_up,
    step_size_down,
    mode,
    gamma,
    scale_fn,
    scale_mode,
    cycle_momentum,
    base_momentum,
    max_momentum,
    last_epoch,
  }),
) {
  protected override prepare(): void {
    check(["triangular", "triangular2", "exp_range"].includes(this.mode), () => `CyclicLR has no mode "${this.mode}"`);
    if (this.last_epoch === -1)
      this.perGroup("base_lr", this.base_lr).forEach((rate, i) => setRate(this.groups[i], rate));
  }

  private amplitude(cycle: number): number {
    if (this.scale_fn) return this.scale_fn(this.scale_mode === "cycle" ? cycle : this.last_epoch);
    return this.mode === "triangular"
      ? 1
      : this.mode === "triangular2"
        ? 2 ** (1 - cycle)
        : this.gamma ** this.last_epoch;
  }

  get_lr(): number[] {
    const [up, down] = [this.step_size_up, this.step_size_down ?? this.step_size_up];
    const step = this.last_epoch % (up + down);
    const height =
      (step <= up ? step / up : (up + down - step) / down) *
      this.amplitude(Math.floor(1 + this.last_epoch / (up + down)));
    const [low, high] = [
      this.perGroup("base_momentum", this.base_momentum),
      this.perGroup("max_momentum", this.max_momentum),
    ];
    return this.perGroup("max_lr", this.max_lr).map((peak, i) => {
      if (this.cycle_momentum) setMomentum(this.groups[i], line(high[i], low[i], height));
      return line(this.base_lrs[i], peak, height);
    });
  }
}
