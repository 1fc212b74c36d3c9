import { check } from "../../core/errors.ts";
import type { Value } from "../../ops/prims/index.ts";
import { fusedOptimizer } from "./fused-optimizer.ts";
import type { Rate } from "./rate.ts";
import { defineRule, nextStep } from "./rule.ts";

/** Stochastic gradient descent, with optional momentum. */
export class SGD extends fusedOptimizer({
  signature: (lr: Rate = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false) => ({
    lr,
    momentum,
    dampening,
    weight_decay,
    nesterov,
  }),
  rule: defineRule({
    name: "sgd_step",
    numbers: ["lr", "momentum", "intake"],
    flags: ["nesterov"],
    update: ({ param, grad, slots }, numbers, flags): Value => {
      if (!slots.momentum_buffer) return param.sub(grad.mul(numbers.lr));
      const buffer = slots.momentum_buffer.mul(numbers.momentum).add(grad.mul(numbers.intake));
      slots.momentum_buffer = buffer;
      return param.sub((flags.nesterov ? grad.add(buffer.mul(numbers.momentum)) : buffer).mul(numbers.lr));
    },
  }),
  plan: ({ lr, momentum, dampening, nesterov }, state) => {
    check(!nesterov || (momentum > 0 && dampening === 0), "SGD: nesterov needs a momentum, and no dampening");
    const hasStarted = state.momentum_buffer && state.step !== 0;
    return {
      // Only dampening needs to know which step is the first that was not skipped.
      counters: momentum !== 0 && dampening !== 0 && state.step !== undefined ? { step: nextStep(state) } : undefined,
      slots: { ...(momentum !== 0 && { momentum_buffer: 0 }) },
      // The buffer starts as the whole first gradient.
      numbers: { lr, momentum, intake: hasStarted ? 1 - dampening : 1 },
      flags: { nesterov },
    };
  },
  onDevice: ({ dampening }, { step }) => ({ numbers: { intake: step.gt(1).to(step.dtype).mul(-dampening).add(1) } }),
}) {}
