import { check, StateError } from "../../core/errors.ts";
import { bindCall, type Call, type Signature } from "../../core/signature.ts";
import { aboutToChange } from "../../host/index.ts";
import { Optimizer, type ParameterGroup } from "./optimizer.ts";
import { rateOf, setRate } from "./rate.ts";

export type SchedulerState = Record<string, unknown>;

/** Sets the learning rate of each parameter group as epochs pass. */
export abstract class LRScheduler {
  readonly optimizer: Optimizer;
  base_lrs: number[];
  last_epoch: number;
  _step_count = 0;
  _last_lr: number[] = [];

  /** The first step runs before a subclass's fields exist, so those that `get_lr` needs are passed as `settings`. */
  constructor(optimizer: Optimizer, last_epoch = -1, settings: object = {}) {
    check(optimizer instanceof Optimizer, () => `${new.target.name}: the first argument must be an optimizer`);
    Object.assign(this, settings);
    this.optimizer = optimizer;
    this.last_epoch = last_epoch;
    this.prepare?.();
    this.base_lrs = optimizer.param_groups.map((group) => {
      if (last_epoch === -1) group.initial_lr ??= rateOf(group.lr);
      check(group.initial_lr !== undefined, "to resume from last_epoch, first load the optimizer's state_dict");
      return rateOf(group.initial_lr);
    });
    this.start();
  }

  /** Checks the settings, before anything depends on them. */
  protected prepare?(): void;

  /** The rate of each group for `last_epoch`, which may build on the rate that the group has now. */
  abstract get_lr(): number[];

  /** The same from `base_lrs` alone, for a jump to a given epoch. */
  protected _get_closed_form_lr?(): number[];

  /** Takes the step that sets the first rates. */
  start(): void {
    this._step_count = 0;
    this.step();
  }

  /** Takes back `start`, for a scheduler whose turn comes later. */
  rewind(): void {
    this.last_epoch--;
  }

  step(epoch?: number): void {
    aboutToChange(this);
    this._step_count++;
    this.last_epoch = epoch ?? this.last_epoch + 1;
    this.setRates(epoch !== undefined && this._get_closed_form_lr ? this._get_closed_form_lr() : this.get_lr());
  }

  protected get groups(): ParameterGroup[] {
    return this.optimizer.param_groups;
  }

  protected setRates(rates: readonly number[]): void {
    if (rates.length !== this.groups.length) {
      throw new StateError(
        `${this.constructor.name} has ${rates.length} rates for ${this.groups.length} parameter groups`,
      );
    }
    check(rates.every(Number.isFinite), () => `${this.constructor.name} gave the learning rates [${rates.join(", ")}]`);
    this.groups.forEach((group, index) => setRate(group, rates[index]));
    this._last_lr = [...rates];
  }

  /** One value for each group, from one for all or a list. */
  protected perGroup<T>(name: string, value: T | readonly T[]): T[] {
    if (!Array.isArray(value)) return this.groups.map(() => value as T);
    check(
      value.length === this.groups.length,
      () => `expected ${this.groups.length} values for ${name}, not ${value.length}`,
    );
    return [...value];
  }

  get_last_lr(): number[] {
    return this._last_lr;
  }

  /** Everything but the optimizer and functions. */
  state_dict(): SchedulerState {
    const isData = (value: unknown): boolean =>
      Array.isArray(value) ? value.every(isData) : value === null || !["function", "object"].includes(typeof value);
    return structuredClone(Object.fromEntries(Object.entries(this).filter(([, value]) => isData(value))));
  }

  load_state_dict(state_dict: SchedulerState): void {
    check(
      "last_epoch" in Object(state_dict) || "_schedulers" in Object(state_dict),
      "expected a scheduler's state_dict, which has `last_epoch`",
    );
    for (const name of Object.keys(this.state_dict())) {
      if (name in state_dict && name !== "_schedulers") Reflect.set(this, name, structuredClone(state_dict[name]));
    }
  }
}

type Scheduled<S extends Signature> = abstract new (
  optimizer: Optimizer,
  ...args: Call<S>
) => LRScheduler & ReturnType<S>;

/** The base class of a scheduler whose arguments, after the optimizer, become its fields. */
export function scheduled<S extends Signature>(signature: S): Scheduled<S> {
  abstract class Bound extends LRScheduler {
    constructor(optimizer: Optimizer, ...args: unknown[]) {
      const settings: { last_epoch?: number } = bindCall(new.target.name, signature, args);
      super(optimizer, settings.last_epoch, settings);
    }
  }
  return Bound as unknown as Scheduled<S>;
}
