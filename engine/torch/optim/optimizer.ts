import { memoize } from "../../core/cache.ts";
import { ArgumentError, check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { modes } from "../../host/index.ts";
import { compositeOf } from "../tensor/composite.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { keep, no_grad, Tensor } from "../tensor/index.ts";
import { copyRate } from "./rate.ts";

declare module "../../host/index.ts" {
  interface Observer {
    noteOptimizer(optimizer: Optimizer): void;
    /** The optimizer is about to move its parameters. */
    noteStep(optimizer: Optimizer): void;
  }
}

export interface ParameterGroup {
  params: Tensor[];
  /** A tensor, if one was given. */
  lr: number;
  /** Set by a scheduler. */
  initial_lr?: number;
  [setting: string]: unknown;
}

type Named = readonly [name: string, parameter: Tensor];

/** Parameters with settings of their own, such as `lr` or `weight_decay`. */
export interface GroupSettings {
  params: Tensor | Iterable<Tensor> | Iterable<Named>;
  [setting: string]: unknown;
}

export type Parameters = Iterable<Tensor> | Iterable<Named> | Iterable<GroupSettings>;

/** What an optimizer keeps for one parameter: tensors of its shape, and plain numbers such as `step`. */
export type ParameterState = Record<string, Tensor | number>;

export interface OptimizerState {
  /** By the numbers that stand for the parameters in `param_groups`. */
  state: Record<number, ParameterState>;
  param_groups: (Record<string, unknown> & { params: number[] })[];
}

/** The parameters that each optimizer was given, so that adding a group does not go through all the others. */
const listed = new WeakMap<object, WeakSet<Tensor>>();

/** The base class of optimizers. A subclass passes its settings as `defaults`, and defines `step`. */
export abstract class Optimizer<Settings extends object = object> {
  param_groups: (ParameterGroup & Settings)[] = [];
  state = new Map<Tensor, ParameterState>();

  constructor(
    params: Parameters,
    readonly defaults: Settings,
  ) {
    check(
      !(params instanceof Tensor) && Symbol.iterator in Object(params) && typeof params !== "function",
      () => `${new.target.name}: the first argument must be a list of parameters, such as model.parameters()`,
    );
    modes().observer?.noteOptimizer(this);
    const given = [...params];
    check(given.length > 0, () => `${new.target.name} got an empty list of parameters`);
    for (const group of isPlainObject(given[0]) ? given : [{ params: given }])
      this.add_param_group(group as GroupSettings);
  }

  /** Moves the parameters by their gradients. `closure` computes the loss and the gradients first. */
  step(closure?: () => unknown): unknown;
  step(): never {
    throw new ArgumentError(`${this.constructor.name} does not define step()`);
  }

  add_param_group(param_group: GroupSettings): void {
    check(isPlainObject(param_group) && param_group.params, "a parameter group must be an object that has `params`");
    const entries = param_group.params instanceof Tensor ? [param_group.params] : [...param_group.params];
    const params = entries.map((entry) => (entry instanceof Tensor ? entry : entry[1]));
    const [seen, earlier] = [new Set<Tensor>(), memoize(listed, this, () => new WeakSet<Tensor>())];
    // Its group may have been taken out since.
    const isListed = (param: Tensor): boolean =>
      earlier.has(param) && this.param_groups.some((group) => group.params.includes(param));
    for (const param of params) {
      check(param instanceof Tensor, "an optimizer can only optimize tensors");
      check(param.is_leaf, "an optimizer cannot optimize a tensor that is computed from others: it must be a leaf");
      check(!seen.has(param) && !isListed(param), "a parameter is listed twice");
      seen.add(param);
      earlier.add(param);
    }
    const names = entries.flatMap((entry) => (entry instanceof Tensor ? [] : [entry[0]]));
    const group = { ...this.defaults, ...param_group, params, ...(names.length > 0 && { param_names: names }) };
    this.param_groups.push(group as ParameterGroup & Settings);
  }

  /** Drops the gradients, or with `set_to_none` false fills them with zeros. */
  zero_grad(set_to_none: boolean | { set_to_none?: boolean } = true): void {
    const drops = typeof set_to_none === "boolean" ? set_to_none : (set_to_none.set_to_none ?? true);
    for (const { params } of this.param_groups)
      for (const param of params) param.grad = drops || !param.grad ? null : param.grad.detach().zero_();
  }

  /** The tensors in it are the optimizer's own, not copies. */
  state_dict(): OptimizerState {
    const state: OptimizerState["state"] = {};
    let count = 0;
    const numberOf = (param: Tensor): number => {
      const own = this.state.get(param);
      if (own) state[count] = { ...own };
      return count++;
    };
    return {
      state,
      param_groups: this.param_groups.map((group) => ({ ...group, params: group.params.map(numberOf) })),
    };
  }

  /** Copies the state to the parameters' devices. If it does not fit, nothing is changed. */
  load_state_dict(state_dict: OptimizerState): void {
    const { state: saved, param_groups: groups } = Object(state_dict) as OptimizerState;
    check(saved && Array.isArray(groups), "expected an optimizer's state_dict, which has `state` and `param_groups`");
    const counts = (all: readonly { params: unknown[] }[]): string =>
      all.map((group) => group.params.length).join(", ");
    check(
      counts(groups) === counts(this.param_groups),
      () =>
        `the state has groups of [${counts(groups)}] parameters, but the optimizer has [${counts(this.param_groups)}]`,
    );
    const state = new Map<Tensor, ParameterState>();
    const numbers = groups.flatMap((group) => group.params);
    for (const [at, param] of this.param_groups.flatMap((group) => group.params).entries()) {
      const own: ParameterState | undefined = saved instanceof Map ? saved.get(numbers[at]) : saved[numbers[at]];
      const restored = Object.entries(own ?? {}).map(([name, value]) => [name, this.restore(name, value, param)]);
      if (own) state.set(param, Object.fromEntries(restored));
    }
    this.state = state;
    this.param_groups = this.param_groups.map((group, index) => {
      const loaded = { ...this.defaults, ...groups[index], params: group.params } as typeof group;
      return "lr" in groups[index] ? { ...loaded, lr: copyRate(loaded.lr) } : loaded;
    });
  }

  /** One entry of a parameter's state, as this optimizer keeps it. */
  protected restore(name: string, value: Tensor | number, param: Tensor): Tensor | number {
    if (!(value instanceof Tensor)) return value;
    // PyTorch holds the count of steps in a tensor.
    if (name === "step") return hostNumbers(value, "the state's step")[0];
    if (compositeOf(param) && value.shape.join() === param.shape.join())
      return keep(no_grad(() => param.clone().copy_(value)));
    const dtype = value.is_floating_point() ? param.dtype : value.dtype;
    return keep(value.detach().to(param.device).to(dtype).clone());
  }
}
