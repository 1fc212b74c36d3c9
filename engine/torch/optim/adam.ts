/** Adam and its variants. What depends on the count of steps is worked out on the host, unless a GradScaler may skip some. */
import type { Value } from "../../ops/prims/index.ts";
import * as torch from "../tensor/generated/torch.ts";
import type { Tensor } from "../tensor/index.ts";
import { type DeviceCounters, type DeviceStep, fusedOptimizer, type Step } from "./fused-optimizer.ts";
import type { ParameterState } from "./optimizer.ts";
import type { Rate } from "./rate.ts";
import { average, defineRule, nextStep } from "./rule.ts";

type Betas = readonly number[];

const NUMBERS = ["shrink", "rate1", "rate2", "eps", "size", "gradSize", "correction"] as const;
const FLAGS = ["shrinks", "looksAhead", "adapts"] as const;

/** `param -= (size · exp_avg + gradSize · grad) / (√exp_avg_sq / correction + eps)`. */
const rule = defineRule({
  name: "adam_step",
  numbers: NUMBERS,
  flags: FLAGS,
  update: ({ param, grad, slots }, numbers, flags): Value => {
    slots.exp_avg = average(slots.exp_avg, grad, numbers.rate1);
    slots.exp_avg_sq = average(slots.exp_avg_sq, grad.square(), numbers.rate2);
    if (slots.max_exp_avg_sq) slots.max_exp_avg_sq = slots.max_exp_avg_sq.maximum(slots.exp_avg_sq);
    let change = slots.exp_avg.mul(numbers.size);
    if (flags.looksAhead) change = change.add(grad.mul(numbers.gradSize));
    const spread = (slots.max_exp_avg_sq ?? slots.exp_avg_sq).sqrt().div(numbers.correction).add(numbers.eps);
    return (flags.shrinks ? param.mul(numbers.shrink.rsub(1)) : param).sub(flags.adapts ? change.div(spread) : change);
  },
});

interface Settings {
  lr: number;
  betas: Betas;
  eps: number;
  weight_decay: number;
  amsgrad?: boolean;
  decoupled_weight_decay?: boolean;
}

type AdamStep = Required<Step<(typeof NUMBERS)[number], (typeof FLAGS)[number]>>;

function planAdam(settings: Settings, state: ParameterState): AdamStep {
  const { lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay: decoupled = false } = settings;
  const step = nextStep(state);
  return {
    slots: { exp_avg: 0, exp_avg_sq: 0, ...(amsgrad && { max_exp_avg_sq: 0 }) },
    counters: { step },
    numbers: {
      shrink: lr * weight_decay,
      rate1: 1 - betas[0],
      rate2: 1 - betas[1],
      eps,
      size: lr / (1 - betas[0] ** step),
      gradSize: 0,
      correction: Math.sqrt(1 - betas[1] ** step),
    },
    flags: { shrinks: weight_decay !== 0 && decoupled, looksAhead: false, adapts: true },
  };
}

/** `1 - beta ** step`, without cancellation. */
const filled = (beta: number, step: Tensor): Tensor => step.mul(Math.log(beta)).expm1().neg();
const over = (numerator: number, denominator: Tensor): Tensor => denominator.reciprocal().mul(numerator);

function correctBias({ lr, betas }: Settings, { step }: DeviceCounters): DeviceStep {
  return { numbers: { size: over(lr, filled(betas[0], step)), correction: filled(betas[1], step).sqrt() } };
}

/** RAdam's plan. Until it adapts, the divisor is made 1. */
function rectify(settings: Settings, counters: DeviceCounters): DeviceStep {
  const { size, correction } = correctBias(settings, counters).numbers;
  const [limit, decay] = [2 / (1 - settings.betas[1]) - 1, -Math.log(settings.betas[1])];
  const x = counters.step.mul(decay);
  // 1 - x / expm1(x), by its series where float32 would cancel.
  const series = x.div(2).sub(x.square().div(12)).add(x.square().square().div(720));
  const share = torch.where(x.lt(0.25), series, x.div(x.expm1()).neg().add(1));
  const length = share.mul(2 / decay).add(limit - 2 / decay);
  const growth = length.sub(4).mul(length.sub(2)).div(length);
  const trust = growth.mul(limit / ((limit - 4) * (limit - 2))).sqrt();
  const [adapts, one] = [length.gt(5), torch.ones_like(x)];
  return {
    numbers: {
      size: torch.where(adapts, size.mul(trust).mul(correction), size),
      correction: torch.where(adapts, one, 2 ** 100),
      eps: torch.where(adapts, settings.eps, one),
    },
    flags: { adapts: true },
  };
}

/** Steps along the running mean of the gradient, divided by the root of its running mean square. */
export class Adam extends fusedOptimizer({
  signature: (
    lr: Rate = 1e-3,
    betas: Betas = [0.9, 0.999],
    eps = 1e-8,
    weight_decay = 0,
    amsgrad = false,
    decoupled_weight_decay = false,
  ) => ({ lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay }),
  rule,
  plan: planAdam,
  onDevice: correctBias,
}) {}

/** Adam, with a weight decay that shrinks the parameters and stays out of the running means. */
export class AdamW extends fusedOptimizer({
  signature: (lr: Rate = 1e-3, betas: Betas = [0.9, 0.999], eps = 1e-8, weight_decay = 1e-2, amsgrad = false) => ({
    lr,
    betas,
    eps,
    weight_decay,
    amsgrad,
  }),
  rule,
  // A state that Adam saved says otherwise.
  plan: (settings, state) => planAdam({ ...settings, decoupled_weight_decay: true }, state),
  onDevice: correctBias,
}) {}

/** Adam with Nesterov momentum. */
export class NAdam extends fusedOptimizer({
  signature: (
    lr: Rate = 2e-3,
    betas: Betas = [0.9, 0.999],
    eps = 1e-8,
    weight_decay = 0,
    momentum_decay = 4e-3,
    decoupled_weight_decay = false,
  ) => ({ lr, betas, eps, weight_decay, momentum_decay, decoupled_weight_decay }),
  rule,
  plan: (settings, state): AdamStep => {
    const { slots, numbers, flags } = planAdam(settings, state);
    const step = nextStep(state);
    const [now, next] = [step, step + 1].map(
      (at) => settings.betas[0] * (1 - 0.5 * 0.96 ** (at * settings.momentum_decay)),
    );
    const product = Number(state.mu_product ?? 1) * now;
    const sizes = {
      size: (settings.lr * next) / (1 - product * next),
      gradSize: (settings.lr * (1 - now)) / (1 - product),
    };
    return {
      slots,
      counters: { step, mu_product: product },
      numbers: { ...numbers, ...sizes },
      flags: { ...flags, looksAhead: true },
    };
  },
  onDevice: ({ lr, betas, momentum_decay }, { step, mu_product }) => {
    const [rate, half] = [momentum_decay * Math.log(0.96), -0.5 * betas[0]];
    const [now, next] = [step, step.add(1)].map((at) => at.mul(rate).exp().mul(half).add(betas[0]));
    const product = now.mul(mu_product);
    const rest = (share: Tensor): Tensor => share.neg().add(1);
    return {
      numbers: {
        size: next.mul(lr).div(rest(product.mul(next))),
        gradSize: rest(now).mul(lr).div(rest(product)),
        correction: filled(betas[1], step).sqrt(),
      },
      counters: { mu_product: product },
    };
  },
}) {}

/** Adam that starts as SGD with momentum, until the mean square is known well enough. */
export class RAdam extends fusedOptimizer({
  signature: (
    lr: Rate = 1e-3,
    betas: Betas = [0.9, 0.999],
    eps = 1e-8,
    weight_decay = 0,
    decoupled_weight_decay = false,
  ) => ({ lr, betas, eps, weight_decay, decoupled_weight_decay }),
  rule,
  plan: (settings, state): AdamStep => {
    const plan = planAdam(settings, state);
    const [step, beta] = [nextStep(state), settings.betas[1]];
    const limit = 2 / (1 - beta) - 1;
    const length = limit - (2 * step * beta ** step) / (1 - beta ** step);
    if (length <= 5) return { ...plan, flags: { ...plan.flags, adapts: false } };
    const trust = Math.sqrt(((length - 4) * (length - 2) * limit) / ((limit - 4) * (limit - 2) * length));
    const size = plan.numbers.size * trust * plan.numbers.correction;
    return { ...plan, numbers: { ...plan.numbers, size, correction: 1 } };
  },
  onDevice: rectify,
}) {}

/** Adam with a decaying maximum of the gradient in place of its root mean square. */
export class Adamax extends fusedOptimizer({
  signature: (lr: Rate = 2e-3, betas: Betas = [0.9, 0.999], eps = 1e-8, weight_decay = 0) => ({
    lr,
    betas,
    eps,
    weight_decay,
  }),
  rule: defineRule({
    name: "adamax_step",
    numbers: ["rate1", "beta2", "eps", "size"],
    update: ({ param, grad, slots }, numbers): Value => {
      slots.exp_avg = average(slots.exp_avg, grad, numbers.rate1);
      slots.exp_inf = slots.exp_inf.mul(numbers.beta2).maximum(grad.abs().add(numbers.eps));
      return param.sub(slots.exp_avg.mul(numbers.size).div(slots.exp_inf));
    },
  }),
  plan: ({ lr, betas, eps }, state) => ({
    slots: { exp_avg: 0, exp_inf: 0 },
    counters: { step: nextStep(state) },
    numbers: { rate1: 1 - betas[0], beta2: betas[1], eps, size: lr / (1 - betas[0] ** nextStep(state)) },
  }),
  onDevice: ({ lr, betas }, { step }) => ({ numbers: { size: over(lr, filled(betas[0], step)) } }),
}) {}
