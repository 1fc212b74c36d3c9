/** Optimizers whose state starts from the learning rate, and Adam for the rows of an embedding that were used. */
import { check } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { type Value, where } from "../../ops/prims/index.ts";
import { compositeOf } from "../tensor/composite.ts";
import * as torch from "../tensor/generated/torch.ts";
import { fusedOptimizer } from "./fused-optimizer.ts";
import type { Rate } from "./rate.ts";
import { average, defineRule, nextStep } from "./rule.ts";

type Pair = readonly number[];

/** Gradient descent with a falling rate. From step `t0` on, the state's `ax` is the mean of the parameter's values. */
export class ASGD extends fusedOptimizer({
  signature: (lr: Rate = 1e-2, lambd = 1e-4, alpha = 0.75, t0 = 1e6, weight_decay = 0) => ({
    lr,
    lambd,
    alpha,
    t0,
    weight_decay,
  }),
  rule: defineRule({
    name: "asgd_step",
    numbers: ["lr", "lambd", "alpha", "t0", "step"],
    hasOwnShapes: true,
    update: ({ param, grad, slots }, { lr, lambd, alpha, t0, step }): Value => {
      const eta = where(step.eq(1), lr, slots.eta);
      const next = param.mul(lambd.mul(eta).rsub(1)).sub(grad.mul(eta));
      slots.ax = average(slots.ax, next, slots.mu);
      slots.eta = lr.div(lambd.mul(lr).mul(step).add(1).pow(alpha));
      slots.mu = step.sub(t0).maximum(1).rdiv(1);
      return next;
    },
  }),
  slotShape: (slot, shape) => (slot === "ax" ? shape : []),
  plan: ({ lr, lambd, alpha, t0 }, state) => ({
    slots: { eta: 0, mu: 1, ax: 0 },
    counters: { step: nextStep(state) },
    numbers: { lr, lambd, alpha, t0, step: nextStep(state) },
  }),
  onDevice: (_, { step }) => ({ numbers: { step } }),
}) {}

/** Uses only the gradient's sign. Each element's step grows while that stays, and shrinks when it turns. */
export class Rprop extends fusedOptimizer({
  signature: (lr: Rate = 1e-2, etas: Pair = [0.5, 1.2], step_sizes: Pair = [1e-6, 50]) => ({ lr, etas, step_sizes }),
  rule: defineRule({
    name: "rprop_step",
    numbers: ["lr", "down", "up", "least", "most", "step"],
    update: ({ param, grad, slots }, { lr, down, up, least, most, step }): Value => {
      const turn = grad.mul(slots.prev);
      const factor = where(turn.gt(0), up, where(turn.lt(0), down, 1));
      slots.step_size = where(step.eq(1), lr, slots.step_size).mul(factor).maximum(least).minimum(most);
      slots.prev = where(turn.lt(0), 0, grad);
      return param.sub(where(slots.prev.gt(0), slots.step_size, where(slots.prev.lt(0), slots.step_size.neg(), 0)));
    },
  }),
  plan: ({ lr, etas: [down, up], step_sizes: [least, most] }, state) => {
    check(
      0 < down && down < 1 && 1 < up,
      `Rprop: etas must lie on either side of 1, but are ${down} and ${up}`,
      "ValueError",
    );
    const step = nextStep(state);
    return { slots: { prev: 0, step_size: 0 }, counters: { step }, numbers: { lr, down, up, least, most, step } };
  },
  onDevice: (_, { step }) => ({ numbers: { step } }),
}) {}

/** Adam that leaves a row and its state alone unless it was looked up with `sparse`, or has a gradient. */
export class SparseAdam extends fusedOptimizer({
  signature: (lr: Rate = 1e-3, betas: Pair = [0.9, 0.999], eps = 1e-8) => ({ lr, betas, eps }),
  rule: defineRule({
    name: "sparse_adam_step",
    hasOwnShapes: true,
    numbers: ["lr", "beta1", "beta2", "eps", "step"],
    update: ({ param, grad, slots }, { lr, beta1, beta2, eps, step }): Value => {
      const hasGradient = grad.ne(0).amax(range(grad.ndim).slice(1), true);
      const isUsed = hasGradient.or(slots.further.gt(0).reshape(hasGradient.sizes));
      slots.exp_avg = where(isUsed, average(slots.exp_avg, grad, beta1.rsub(1)), slots.exp_avg);
      slots.exp_avg_sq = where(isUsed, average(slots.exp_avg_sq, grad.square(), beta2.rsub(1)), slots.exp_avg_sq);
      const size = lr.mul(beta2.pow(step).rsub(1).sqrt()).div(beta1.pow(step).rsub(1));
      return where(isUsed, param.sub(slots.exp_avg.mul(size).div(slots.exp_avg_sq.sqrt().add(eps))), param);
    },
  }),
  plan: ({ lr, betas: [beta1, beta2], eps }, state) => ({
    slots: { exp_avg: 0, exp_avg_sq: 0 },
    counters: { step: nextStep(state) },
    numbers: { lr, beta1, beta2, eps, step: nextStep(state) },
  }),
  onDevice: (_, { step }) => ({ numbers: { step } }),
  further(param) {
    check(!compositeOf(param), "SparseAdam takes no distributed parameter: use Adam");
    return param.storage.lookups?.accumulated ?? torch.zeros(param.shape.slice(0, 1), { device: param.device });
  },
}) {}
