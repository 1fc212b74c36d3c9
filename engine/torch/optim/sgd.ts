import { check } from "../../core/errors.ts";
import type { Value } from "../../ops/prims/index.ts";
import { fusedOptimizer } from "./fused-optimizer.ts";
import { decayed, defineRule, nextStep } from "./rule.ts";

/** Stochastic gradient descent, with optional momentum. */
export class SGD extends fusedOptimizer({
  signature: (lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false) => ({
    lr,
    momentum,
    dampening,
    weight_decay,
    nesterov,
  }),
  rule: defineRule({
    name: "sgd_step",
    numbers: ["lr", "momentum", "intake", "weight_decay"],
    flags: ["decays", "nesterov"],
    update: (tensors, numbers, flags): Value => {
      const { param, slots } = tensors;
      let direction = decayed(tensors, numbers, flags);
      if (slots.momentum_buffer) {
        const buffer = (slots.momentum_buffer = slots.momentum_buffer
          .mul(numbers.momentum)
          .add(direction.mul(numbers.intake)));
        direction = flags.nesterov ? direction.add(buffer.mul(numbers.momentum)) : buffer;
      }
      return param.sub(direction.mul(numbers.lr));
    },
  }),
  plan: ({ lr, momentum, dampening, weight_decay, nesterov }, state) => {
    check(!nesterov || (momentum > 0 && dampening === 0), "SGD: nesterov needs a momentum, and no dampening");
    const hasStarted = state.momentum_buffer && state.step !== 0;
    return {
      // Only dampening needs to know which step is the first that was not skipped.
      counters: momentum !== 0 && dampening !== 0 && state.step !== undefined ? { step: nextStep(state) } : undefined,
      slots: { ...(momentum !== 0 && { momentum_buffer: 0 }) },
      // The buffer starts as the whole first gradient.
      numbers: { lr, momentum, intake: hasStarted ? 1 - dampening : 1, weight_decay },
      flags: { decays: weight_decay !== 0, nesterov },
    };
  },
  onDevice: ({ dampening }, { step }) => ({ numbers: { intake: step.gt(1).to(step.dtype).mul(-dampening).add(1) } }),
}) {}
