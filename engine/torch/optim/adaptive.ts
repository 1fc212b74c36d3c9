/** Optimizers that scale each element's step by the history of its squared gradient alone. */
import type { Value } from "../../ops/prims/index.ts";
import { fusedOptimizer } from "./fused-optimizer.ts";
import type { Rate } from "./rate.ts";
import { average, defineRule, nextStep } from "./rule.ts";

/** Divides the gradient by the root of its running mean square, or with `centered` of its variance. */
export class RMSprop extends fusedOptimizer({
  signature: (lr: Rate = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0, centered = false) => ({
    lr,
    alpha,
    eps,
    weight_decay,
    momentum,
    centered,
  }),
  rule: defineRule({
    name: "rmsprop_step",
    numbers: ["lr", "rate", "eps", "momentum"],
    update: ({ param, grad, slots }, numbers): Value => {
      slots.square_avg = average(slots.square_avg, grad.square(), numbers.rate);
      if (slots.grad_avg) slots.grad_avg = average(slots.grad_avg, grad, numbers.rate);
      const variance = slots.grad_avg ? slots.square_avg.sub(slots.grad_avg.square()) : slots.square_avg;
      const scaled = grad.div(variance.sqrt().add(numbers.eps));
      if (slots.momentum_buffer) slots.momentum_buffer = slots.momentum_buffer.mul(numbers.momentum).add(scaled);
      return param.sub((slots.momentum_buffer ?? scaled).mul(numbers.lr));
    },
  }),
  plan: ({ lr, alpha, eps, momentum, centered }, state) => ({
    slots: { square_avg: 0, ...(momentum > 0 && { momentum_buffer: 0 }), ...(centered && { grad_avg: 0 }) },
    counters: { step: nextStep(state) },
    numbers: { lr, rate: 1 - alpha, eps, momentum },
  }),
}) {}

/** Divides the gradient by the root of the sum of all its squares so far. */
export class Adagrad extends fusedOptimizer({
  signature: (lr: Rate = 1e-2, lr_decay = 0, weight_decay = 0, initial_accumulator_value = 0, eps = 1e-10) => ({
    lr,
    lr_decay,
    weight_decay,
    initial_accumulator_value,
    eps,
  }),
  rule: defineRule({
    name: "adagrad_step",
    numbers: ["size", "eps"],
    update: ({ param, grad, slots }, numbers): Value => {
      slots.sum = slots.sum.add(grad.square());
      return param.sub(grad.mul(numbers.size).div(slots.sum.sqrt().add(numbers.eps)));
    },
  }),
  plan: ({ lr, lr_decay, initial_accumulator_value, eps }, state) => ({
    slots: { sum: initial_accumulator_value },
    counters: { step: nextStep(state) },
    numbers: { size: lr / (1 + (nextStep(state) - 1) * lr_decay), eps },
  }),
  onDevice: ({ lr, lr_decay }, { step }) => ({
    numbers: { size: step.sub(1).mul(lr_decay).add(1).reciprocal().mul(lr) },
  }),
}) {}

/** Scales the gradient by the ratio of the running sizes of past steps and past gradients. */
export class Adadelta extends fusedOptimizer({
  signature: (lr: Rate = 1, rho = 0.9, eps = 1e-6, weight_decay = 0) => ({ lr, rho, eps, weight_decay }),
  rule: defineRule({
    name: "adadelta_step",
    numbers: ["lr", "rate", "eps"],
    update: ({ param, grad, slots }, numbers): Value => {
      slots.square_avg = average(slots.square_avg, grad.square(), numbers.rate);
      const delta = slots.acc_delta.add(numbers.eps).sqrt().div(slots.square_avg.add(numbers.eps).sqrt()).mul(grad);
      slots.acc_delta = average(slots.acc_delta, delta.square(), numbers.rate);
      return param.sub(delta.mul(numbers.lr));
    },
  }),
  plan: ({ lr, rho, eps }, state) => ({
    slots: { square_avg: 0, acc_delta: 0 },
    counters: { step: nextStep(state) },
    numbers: { lr, rate: 1 - rho, eps },
  }),
}) {}
