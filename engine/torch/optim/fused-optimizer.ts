import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { bindCall, type Call, type Signature } from "../../core/signature.ts";
import { isThenable } from "../../core/tasks.ts";
import { aboutToChange, endStep, modes } from "../../host/index.ts";
import { withModes } from "../tensor/blocks.ts";
import { compositeOf, gradOf } from "../tensor/composite.ts";
import { hostNumbers, isOnHost } from "../tensor/host-numbers.ts";
import { describeValue, isTensor, keep, temporaries, Tensor, tensor } from "../tensor/index.ts";
import {
  type GroupSettings,
  Optimizer,
  type OptimizerState,
  type ParameterGroup,
  type Parameters,
  type ParameterState,
} from "./optimizer.ts";
import { type Rate, rateOf } from "./rate.ts";
import type { Rule } from "./rule.ts";
import * as torch from "../tensor/generated/torch.ts";

/** The settings that every optimizer takes by name. Each step is fused, whatever `foreach` and `fused` say. */
export interface Common {
  maximize: boolean;
  foreach: boolean | null;
  fused: boolean | null;
  capturable: boolean;
}

/** What a step does to the parameters of a group that have taken equally many. */
export interface Step<N extends string, F extends string> {
  /** The tensors that each parameter needs, and the value that each starts from. */
  readonly slots: Readonly<Record<string, number>>;
  /** Numbers that each parameter keeps, as they are after the step. */
  readonly counters?: Readonly<Record<string, number>>;
  readonly numbers: Readonly<Record<N, number>>;
  /** With `shrinks`, the rule applies the weight decay itself. */
  readonly flags?: Readonly<Record<F, boolean>>;
}

/** The settings, with the rate as a number. */
type Planned<S extends Signature> = ReturnType<S> & { lr: number };

export interface Algorithm<S extends Signature, N extends string, F extends string> {
  readonly signature: S;
  readonly rule: Rule<N, F>;
  /** `state` is that of one of the parameters, and is empty before its first step. */
  plan(settings: Planned<S>, state: Readonly<ParameterState>): Step<N, F>;
  /** For a rule whose slots do not all have their parameter's shape. Null where such a parameter has no such slot. */
  slotShape?(slot: string, shape: readonly number[]): readonly number[] | null;
  /** A tensor beside the state, which the rule gets as the slot `further`. */
  further?(param: Tensor): Tensor;
  /** What of the plan depends on the counters, where only the device knows them. `step` counts this step too. */
  onDevice?(settings: Planned<S>, counters: DeviceCounters): DeviceStep;
}

export type DeviceCounters = Readonly<Record<string, Tensor>>;

export interface DeviceStep {
  readonly numbers: Readonly<Record<string, Tensor>>;
  readonly flags?: Readonly<Record<string, boolean>>;
  /** Those beside `step`, as they are after it. */
  readonly counters?: DeviceCounters;
}

/** What the counters are before the first step. */
const COUNTERS: Readonly<Record<string, number>> = { step: 0, mu_product: 1 };

const COMMON: Common = { maximize: false, foreach: null, fused: null, capturable: false };

function checkSettings(name: string, defaults: object, group: object): void {
  for (const setting of Object.keys(defaults)) {
    const value: unknown = Reflect.get(group, setting);
    if (setting === "betas") {
      check(
        Array.isArray(value) && value.length === 2 && value.every((beta) => beta >= 0 && beta < 1),
        () => `${name}: betas must be two numbers from 0 to below 1, but are ${value}`,
      );
    } else if (setting === "lr" && value instanceof Tensor) {
      check(
        value.numel() === 1 && value.is_floating_point(),
        () => `${name}: a tensor lr must be one float, but is ${describeValue(value)}`,
      );
      check(!isOnHost(value) || rateOf(value) >= 0, () => `${name}: lr must be at least 0, but is ${rateOf(value)}`);
      keep(value);
    } else if (setting === "lr" || typeof Reflect.get(defaults, setting) === "number") {
      check(
        typeof value === "number" && (value >= 0 || Reflect.get(defaults, setting) < 0),
        () => `${name}: ${setting} must be a number of at least 0, but is ${value}`,
      );
    }
  }
}

export abstract class FusedOptimizer<Settings extends object> extends Optimizer<Settings & Common> {
  /** Set on the prototype, since the base class adds the groups before any field exists. */
  declare protected readonly algorithm: Algorithm<() => Settings, string, string>;

  /** Whether the step in progress is skipped. */
  private skip: Tensor | undefined;
  /** The copies of the counters that are being loaded, so that those that were shared still are. */
  private restored = new WeakMap<Tensor, Tensor>();

  /** @internal Steps unless `skip`, a 0-dim tensor, is 1. */
  stepUnless(skip: Tensor): void {
    this.skip = skip;
    try {
      this.step();
    } finally {
      this.skip = undefined;
    }
  }

  private shapeOf(slot: string, { shape }: Tensor): readonly number[] | null {
    return this.algorithm.slotShape ? this.algorithm.slotShape(slot, shape) : shape;
  }

  /** A batch's counters as tensors, which its parameters share with no others. */
  private countersOf(
    names: readonly string[],
    states: readonly ParameterState[],
    { device }: Tensor,
    sharers: ReadonlyMap<unknown, number>,
  ): DeviceCounters {
    const [first] = states;
    if (sharers.get(first.step) !== states.length) {
      for (const name of names) {
        // A buffer that has no count beside it has taken a step.
        const value = first[name] ?? (first.momentum_buffer ? 1 : COUNTERS[name]);
        const counter = keep(tensor(value, { dtype: "float32", device }));
        for (const state of states) state[name] = counter;
      }
    }
    return Object.fromEntries(names.map((name) => [name, first[name] as Tensor]));
  }

  /** Counts the step unless it is skipped. */
  private advance(settings: Settings & { lr: number }, counters: DeviceCounters): DeviceStep | undefined {
    const { skip, algorithm } = this;
    const step = counters.step.to(counters.step.device === "cpu" ? "float64" : "float32").add(1);
    const planned = algorithm.onDevice?.(settings, { ...counters, step });
    for (const [name, value] of Object.entries({ ...planned?.counters, step }))
      counters[name].copy_(skip ? torch.where(skip.bool(), counters[name], value) : value);
    return planned;
  }

  override add_param_group(param_group: GroupSettings): void {
    const settings = { ...this.defaults, ...param_group };
    checkSettings(this.constructor.name, this.algorithm.signature(), settings);
    // Raises now what the first step would raise.
    this.algorithm.plan({ ...settings, lr: 1 }, {});
    super.add_param_group(param_group);
    for (const { storage } of this.param_groups[this.param_groups.length - 1].params) storage.half ??= {};
  }

  override step<T = undefined>(closure?: () => T): T {
    const loss = closure && withModes({ grad: true }, closure);
    check(!isThenable(loss), "step: the closure cannot be async. Return the loss, and read it afterwards");
    modes().observer?.noteStep(this);
    // How many parameters have each count that is a tensor.
    const sharers = new Map<unknown, number>();
    for (const { step } of this.state.values()) if (isTensor(step)) sharers.set(step, (sharers.get(step) ?? 0) + 1);
    for (const group of this.param_groups) {
      check(
        isTensor(group.lr) || Number.isFinite(group.lr),
        () => `${this.constructor.name}: lr must be a number, but is ${group.lr}`,
      );
      const batches = new Map<string, Tensor[]>();
      for (const param of group.params) {
        if (!gradOf(param)) continue;
        const state = this.state.get(param);
        const count = state?.step instanceof Tensor ? `#${state.step.storage.serial}` : state?.step;
        const key = `${param.device} ${this.algorithm.slotShape && param.ndim} ${state ? (count ?? "") : "new"}`;
        const batch = batches.get(key);
        if (batch) batch.push(param);
        else batches.set(key, [param]);
      }
      for (const params of batches.values())
        withModes({ grad: false, step: "joins" }, () => this.update(params, group, sharers));
    }
    // A scaler's update is yet to come.
    if (!this.skip && !modes().capture)
      for (const { params } of this.param_groups) if (params[0]) endStep(params[0].storage.device);
    return loss as T;
  }

  private update(
    params: Tensor[],
    group: ParameterGroup & Settings & Common,
    sharers: ReadonlyMap<unknown, number>,
  ): void {
    const { algorithm, skip } = this;
    const lr = group.lr as Rate;
    const settings = isTensor(lr) ? { ...group, lr: 1 } : group;
    const states = params.map((param) => this.state.get(param) ?? {});
    for (const holder of [this.state, ...states]) aboutToChange(holder);
    // The host cannot know which steps were skipped, so from the first that may be, the device does the counting.
    const countsOnDevice = skip !== undefined || states[0].step instanceof Tensor;
    const step = algorithm.plan(settings, countsOnDevice ? { step: 0 } : states[0]);
    const slots = Object.keys(step.slots).filter((slot) => this.shapeOf(slot, params[0]));
    const names = Object.keys(step.counters ?? {});
    const counters =
      countsOnDevice && names.length > 0 ? this.countersOf(names, states, params[0], sharers) : undefined;
    // Made outside any capture, so that the first step is the same graph as the rest.
    const start = (param: Tensor, slot: string): Tensor => {
      const { dtype, device } = param;
      const shape = [...(this.shapeOf(slot, param) ?? [])];
      const value = step.slots[slot];
      const fill = (): Tensor =>
        compositeOf(param) ? torch.full_like(param, value) : torch.full(shape, value, { dtype, device });
      return keep(withModes({ capture: undefined, step: undefined }, fill));
    };
    const state = params.flatMap((param, index) =>
      slots
        .map((slot) => (states[index][slot] ??= start(param, slot)) as Tensor)
        .concat(algorithm.further?.(param) ?? []),
    );
    if (algorithm.further) slots.push("further");
    const grads = params.map((param) => gradOf(param) as Tensor);
    temporaries(() => {
      const late = counters && this.advance(settings, counters);
      const given = { ...step.numbers, ...late?.numbers, ...step.flags, ...late?.flags };
      const { maximize, weight_decay = 0 } = settings;
      const decays = weight_decay !== 0 && !step.flags?.shrinks;
      const { device } = params[0];
      const scale = isTensor(lr) ? lr.reshape([]).to(device, device === "cpu" ? lr.dtype : "float32") : undefined;
      algorithm.rule(params, grads, state, slots, { ...given, skip, scale, maximize, weight_decay, decays } as never);
    });
    if (slots.length === 0 && !step.counters) return;
    params.forEach((param, index) => this.state.set(param, Object.assign(states[index], counters ?? step.counters)));
  }

  override load_state_dict(state_dict: OptimizerState): void {
    // Flags may be absent, since PyTorch has added some over time.
    const settings = Object.entries(this.algorithm.signature()).filter(
      ([, usual]) => usual !== null && typeof usual !== "boolean",
    );
    for (const group of [state_dict?.param_groups ?? []].flat()) {
      for (const [name] of settings)
        check(name in group, () => `${this.constructor.name}: the state has no ${name}, so it is another optimizer's`);
    }
    this.restored = new WeakMap();
    super.load_state_dict(state_dict);
  }

  protected override restore(name: string, value: Tensor | number, param: Tensor): Tensor | number {
    if (typeof value === "number" || value === null) return value;
    if (name in COUNTERS) {
      if (isOnHost(value)) return hostNumbers(value, `the state's ${name}`)[0];
      return memoize(this.restored, value, () => keep(value.to({ device: param.device, copy: true })));
    }
    check(
      value.shape.join() === this.shapeOf(name, param)?.join(),
      () => `the state's ${name} has shape [${value.shape}], but its parameter has [${param.shape}]`,
    );
    return super.restore(name, value, param);
  }
}

export type OptimizerClass<S extends Signature> = new (
  params: Parameters,
  ...args: Call<S, Common>
) => FusedOptimizer<Planned<S>>;

/** The base class of an optimizer that follows `algorithm`. */
export function fusedOptimizer<S extends Signature, N extends string, F extends string>(
  algorithm: Algorithm<S, N, F>,
): OptimizerClass<S> {
  class Bound extends FusedOptimizer<Planned<S>> {
    constructor(params: Parameters, ...args: unknown[]) {
      super(params, bindCall(new.target.name, algorithm.signature, args, COMMON) as Planned<S> & Common);
    }
  }
  Reflect.set(Bound.prototype, "algorithm", algorithm);
  return Bound;
}
