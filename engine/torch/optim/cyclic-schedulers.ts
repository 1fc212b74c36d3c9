/** Schedules under which the rate rises as well as falls. */
import { check } from "../../core/errors.ts";
import { signatureOfFields } from "../../core/signature.ts";
import { aboutToChange } from "../../host/index.ts";
import { checkCount } from "../tensor/index.ts";
import type { ParameterGroup } from "./optimizer.ts";
import { setRate } from "./rate.ts";
import { scheduled, type SchedulerState } from "./scheduler.ts";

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

/** PyTorch keeps these in the optimizer's groups. A state that Brazier 0.1 saved lacks them, and gets them anew. */
function keepInGroups(groups: ParameterGroup[], name: string, values: readonly number[], replaces: boolean): void {
  groups.forEach((group, index) => (replaces || group[name] === undefined) && (group[name] = values[index]));
}

/** The momentum that goes with each rate. */
const MOMENTA = { initial_lr: "max_momentum", max_lr: "base_momentum", min_lr: "max_momentum" };

/** A stretch of OneCycleLR, between settings of a group. */
interface Phase {
  end_step: number;
  start_lr: string;
  end_lr: string;
  start_momentum: string;
  end_momentum: string;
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
    for (const name of ["T_0", "T_mult"] as const) checkCount(name, this[name]);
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

class OneCycleSettings {
  constructor(
    public max_lr: PerGroup,
    public total_steps: number | null = null,
    public epochs: number | null = null,
    public steps_per_epoch: number | null = null,
    public pct_start = 0.3,
    public anneal_strategy: "cos" | "linear" = "cos",
    public cycle_momentum = true,
    public base_momentum: PerGroup = 0.85,
    public max_momentum: PerGroup = 0.95,
    public div_factor = 25,
    public final_div_factor = 1e4,
    public three_phase = false,
    public last_epoch = -1,
  ) {}
}

/** Warms up to `max_lr` and anneals far below it, while the momentum moves the other way. Step it after each batch. */
export class OneCycleLR extends scheduled(signatureOfFields(OneCycleSettings)) {
  declare _schedule_phases: Phase[];
  declare _anneal_func_type: "cos" | "linear";

  protected override prepare(): void {
    const total = (this.total_steps ??= (this.epochs ?? 0) * (this.steps_per_epoch ?? 0));
    check(
      Number.isInteger(total) && total > 0,
      "OneCycleLR needs a positive total_steps, or epochs and steps_per_epoch",
    );
    check(this.pct_start >= 0 && this.pct_start <= 1, "OneCycleLR: pct_start must be between 0 and 1");
    check(["cos", "linear"].includes(this.anneal_strategy), 'OneCycleLR: anneal_strategy must be "cos" or "linear"');
    this.derivePhases();
    if (this.last_epoch !== -1) return;
    this.perGroup("max_lr", this.max_lr).forEach((peak, i) => (this.groups[i].initial_lr = peak / this.div_factor));
    this.fillGroups(true);
  }

  private derivePhases(): void {
    const total = this.total_steps ?? 0;
    const rise = this.pct_start * total - 1;
    const phase = (end_step: number, from: keyof typeof MOMENTA, to: keyof typeof MOMENTA): Phase => ({
      end_step,
      start_lr: from,
      end_lr: to,
      start_momentum: MOMENTA[from],
      end_momentum: MOMENTA[to],
    });
    const fall = this.three_phase
      ? [phase(2 * rise, "max_lr", "initial_lr"), phase(total - 1, "initial_lr", "min_lr")]
      : [phase(total - 1, "max_lr", "min_lr")];
    this._anneal_func_type = this.anneal_strategy;
    this._schedule_phases = [phase(rise, "initial_lr", "max_lr"), ...fall];
  }

  private fillGroups(replaces: boolean): void {
    const { groups } = this;
    const names = ["max_lr", ...(this.cycle_momentum ? (["max_momentum", "base_momentum"] as const) : [])] as const;
    for (const name of names) keepInGroups(groups, name, this.perGroup(name, this[name]), replaces);
    const floors = groups.map(({ initial_lr }) => Number(initial_lr) / this.final_div_factor);
    keepInGroups(groups, "min_lr", floors, replaces);
  }

  get_lr(): number[] {
    const { last_epoch: step, _schedule_phases: phases } = this;
    check(step <= (this.total_steps ?? 0), () => `OneCycleLR was stepped more than ${this.total_steps} times`);
    this.fillGroups(false);
    const at = phases.findIndex(({ end_step }, index) => step <= end_step || index === phases.length - 1);
    const [phase, start] = [phases[at], phases[at - 1]?.end_step ?? 0];
    const share = (step - start) / (phase.end_step - start);
    const anneal = this._anneal_func_type === "cos" ? cosine : line;
    return this.groups.map((group) => {
      const between = (from: string, to: string): number => anneal(Number(group[from]), Number(group[to]), share);
      if (this.cycle_momentum) setMomentum(group, between(phase.start_momentum, phase.end_momentum));
      return between(phase.start_lr, phase.end_lr);
    });
  }

  override state_dict(): SchedulerState {
    return { ...super.state_dict(), _schedule_phases: structuredClone(this._schedule_phases) };
  }

  override load_state_dict(state_dict: SchedulerState): void {
    super.load_state_dict(state_dict);
    if (!("_schedule_phases" in state_dict)) this.derivePhases();
  }
}

class CyclicSettings {
  constructor(
    public base_lr: PerGroup,
    public max_lr: PerGroup,
    public step_size_up = 2000,
    public step_size_down: number | null = null,
    public mode: "triangular" | "triangular2" | "exp_range" = "triangular",
    public gamma = 1,
    public scale_fn: ((x: number) => number) | null = null,
    public scale_mode: "cycle" | "iterations" = "cycle",
    public cycle_momentum = true,
    public base_momentum: PerGroup = 0.8,
    public max_momentum: PerGroup = 0.9,
    public last_epoch = -1,
  ) {}
}

/** Moves the rate up and down between `base_lr` and `max_lr`. Step it after each batch. */
export class CyclicLR extends scheduled(signatureOfFields(CyclicSettings)) {
  declare max_lrs: number[];
  declare base_momentums: number[];
  declare max_momentums: number[];
  declare total_size: number;
  declare step_ratio: number;

  protected override prepare(): void {
    check(["triangular", "triangular2", "exp_range"].includes(this.mode), () => `CyclicLR has no mode "${this.mode}"`);
    if (this.last_epoch === -1)
      this.perGroup("base_lr", this.base_lr).forEach((rate, i) => setRate(this.groups[i], rate));
    this.deriveCycle();
  }

  private deriveCycle(): void {
    this.max_lrs = this.perGroup("max_lr", this.max_lr);
    this.base_momentums = this.perGroup("base_momentum", this.base_momentum);
    this.max_momentums = this.perGroup("max_momentum", this.max_momentum);
    this.total_size = this.step_size_up + (this.step_size_down ?? this.step_size_up);
    this.step_ratio = this.step_size_up / this.total_size;
  }

  private amplitude(cycle: number): number {
    if (this.scale_fn) return this.scale_fn(this.scale_mode === "cycle" ? cycle : this.last_epoch);
    return { triangular: 1, triangular2: 2 ** (1 - cycle), exp_range: this.gamma ** this.last_epoch }[this.mode];
  }

  get_lr(): number[] {
    const { last_epoch, total_size, step_ratio } = this;
    const share = (last_epoch % total_size) / total_size;
    const height =
      (share <= step_ratio ? share / step_ratio : (1 - share) / (1 - step_ratio)) *
      this.amplitude(Math.floor(1 + last_epoch / total_size));
    return this.max_lrs.map((peak, i) => {
      if (this.cycle_momentum) setMomentum(this.groups[i], line(this.max_momentums[i], this.base_momentums[i], height));
      return line(this.base_lrs[i], peak, height);
    });
  }

  /** PyTorch looks for the state of its scaling function, and a plain function has none. */
  override state_dict(): SchedulerState {
    const { scale_fn: _function, ...state } = super.state_dict();
    return { ...state, _scale_fn_custom: null };
  }

  override load_state_dict(state_dict: SchedulerState): void {
    super.load_state_dict(state_dict);
    if (!("total_size" in state_dict)) this.deriveCycle();
  }
}
