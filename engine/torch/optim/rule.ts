/** An optimizer's arithmetic, as one operator over lists of tensors, which the compiler bundles into a few kernels. */
import { mathType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import { mutate } from "../../ops/context.ts";
import { defineOp } from "../../ops/define.ts";
import * as p from "../../ops/parameters.ts";
import { type Value, where } from "../../ops/prims/index.ts";
import { operator, type Tensor } from "../tensor/index.ts";

/** Tensors shaped like one parameter, under their names in its state. */
export type Slots = Record<string, Value>;

/** Gives the new parameter, and puts the new state in `slots`. `grad` has its weight decay. `numbers` are read at run time. */
export type Update<N extends string, F extends string> = (
  tensors: { param: Value; grad: Value; slots: Slots },
  numbers: Readonly<Record<N, Value>>,
  flags: Readonly<Record<F, boolean>>,
) => Value;

interface Definition<N extends string, F extends string> {
  readonly name: string;
  readonly numbers: readonly N[];
  readonly flags?: readonly F[];
  /** Further settings that decide the graph, as flags do. */
  readonly counts?: readonly string[];
  /** Whether a slot may have another shape than its parameter. */
  readonly hasOwnShapes?: boolean;
  readonly update: Update<N, F>;
}

export type Rule<N extends string, F extends string> = (
  params: readonly Tensor[],
  grads: readonly Tensor[],
  state: readonly Tensor[],
  slots: readonly string[],
  settings: Record<N | "weight_decay", number | Tensor> &
    Record<F | "maximize" | "decays", boolean> & { skip?: Tensor; scale?: Tensor },
) => void;

/** The numbers that are in proportion to lr. No other may depend on it. */
const PROPORTIONAL = new Set(["lr", "size", "gradSize", "shrink"]);

export function defineRule<const N extends string, const F extends string = never>(rule: Definition<N, F>): Rule<N, F> {
  const settingTypes = {
    maximize: p.bool,
    weight_decay: p.scalar,
    /** Whether the weight decay is added to the gradient. */
    decays: p.bool,
    /** Where it is not 0, nothing changes. */
    skip: p.optional(p.tensor),
    /** An lr that is a tensor. The numbers are then those for an lr of 1. */
    scale: p.optional(p.tensor),
    ...Object.fromEntries(rule.numbers.map((name) => [name, p.scalar])),
    ...Object.fromEntries((rule.flags ?? []).map((name) => [name, p.bool])),
    ...Object.fromEntries((rule.counts ?? []).map((name) => [name, p.int])),
  };
  defineOp({
    name: rule.name,
    doc: "One step of an optimizer, for all the parameters that share its settings.",
    params: {
      params: p.tensors,
      grads: p.tensors,
      /** For each parameter in turn, one tensor for each of `slots`. */
      state: p.tensors,
      slots: p.literal<readonly string[]>("string[]"),
      ...settingTypes,
    },
    only: "internal",
    decompose: ({ params, grads, state, slots: names, maximize, weight_decay, decays, skip, scale, ...rest }) => {
      const write = (target: Value, value: Value): Value => mutate(target, skip ? where(skip, target, value) : value);
      const settings = rest as Record<N, Value> & Record<F, boolean>;
      params.forEach((param, index) => {
        const dtype = mathType(param.dtype);
        const own = state.slice(index * names.length, (index + 1) * names.length);
        check(
          rule.hasOwnShapes || own.every((tensor) => S.allEqual(tensor.sizes, param.sizes)),
          () => `the optimizer's state does not fit a parameter of shape ${S.show(param.sizes)}`,
        );
        const slots = Object.fromEntries(names.map((name, slot) => [name, own[slot].to(dtype)]));
        const numberOf = (name: N): Value =>
          scale && PROPORTIONAL.has(name) ? settings[name].to(dtype).mul(scale.to(dtype)) : settings[name].to(dtype);
        const numbers = Object.fromEntries(rule.numbers.map((name) => [name, numberOf(name)]));
        const value = param.to(dtype);
        // With `skip` at the start of the arithmetic, no part of that is computed and stored before `skip` is known.
        const grad = (skip ? where(skip, 0, grads[index]) : grads[index]).to(dtype);
        const slope = maximize ? grad.neg() : grad;
        const tensors = { param: value, grad: decays ? slope.add(value.mul(weight_decay.to(dtype))) : slope, slots };
        write(param, rule.update(tensors, numbers as Record<N, Value>, settings));
        names.forEach((name, slot) => write(own[slot], slots[name]));
      });
      return null;
    },
  });
  const [call, order] = [operator(rule.name), Object.keys(settingTypes)];
  // In the parameters' order, each call is recognized as a repeat of the last, and is not bound again.
  return (params, grads, state, slots, settings) =>
    void call(params, grads, state, slots, ...order.map((name) => Reflect.get(settings, name)));
}

/** Moves a running mean the share `rate` of the way to `value`. */
export const average = (mean: Value, value: Value, rate: Value): Value => mean.mul(rate.rsub(1)).add(value.mul(rate));

export const nextStep = (state: { readonly step?: unknown }): number => Number(state.step ?? 0) + 1;
