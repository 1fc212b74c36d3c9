/** Optimizers that treat a weight as a matrix, and not as so many numbers. */
import { check } from "../../core/errors.ts";
import * as S from "../../core/size.ts";
import { multiply } from "../../ops/matmul.ts";
import { type Value, where } from "../../ops/prims/index.ts";
import { finfo } from "../api/dtypes.ts";
import { fusedOptimizer } from "./fused-optimizer.ts";
import type { GroupSettings } from "./optimizer.ts";
import type { Rate } from "./rate.ts";
import { average, defineRule, nextStep } from "./rule.ts";

const rootMeanSquare = (x: Value): Value => x.square().mean().sqrt();

/** Keeps a matrix's mean squared gradient only by rows and by columns, and scales its steps by the weight's size. */
export class Adafactor extends fusedOptimizer({
  signature: (
    lr: Rate = 1e-2,
    beta2_decay = -0.8,
    eps: readonly (number | null)[] = [null, 1e-3],
    d = 1,
    weight_decay = 0,
  ) => ({
    lr,
    beta2_decay,
    eps,
    d,
    weight_decay,
  }),
  rule: defineRule({
    name: "adafactor_step",
    numbers: ["lr", "shrink", "decay", "floor", "leastScale", "clip", "step"],
    flags: ["shrinks"],
    hasOwnShapes: true,
    update: ({ param, grad, slots }, { lr, shrink, decay, floor: given, leastScale, clip, step }): Value => {
      const [rate, squares, { ndim }] = [step.pow(decay), grad.square(), grad];
      const floor = where(given.lt(0), finfo(param.dtype).eps, given);
      let variance: Value;
      if (slots.variance) variance = slots.variance = average(slots.variance, squares, rate);
      else {
        slots.row_var = average(slots.row_var, squares.mean([ndim - 1], true), rate);
        slots.col_var = average(slots.col_var, squares.mean([ndim - 2], true), rate);
        variance = slots.row_var.mul(slots.col_var).div(slots.row_var.mean([ndim - 2], true).maximum(floor));
      }
      const change = grad.mul(variance.maximum(floor.square()).rsqrt());
      const size = rootMeanSquare(param).maximum(leastScale).mul(lr.minimum(step.rsqrt()));
      return param.mul(shrink.rsub(1)).sub(change.mul(size.div(rootMeanSquare(change).div(clip).maximum(1))));
    },
  }),
  slotShape: (slot, shape) => {
    if ((slot === "variance") !== shape.length < 2) return null;
    return slot === "variance" ? shape : shape.with(slot === "row_var" ? -1 : -2, 1);
  },
  plan: ({ lr, beta2_decay: decay, eps: [floor, leastScale], d: clip, weight_decay }, state) => {
    check(decay <= 0 && clip >= 1, "Adafactor: beta2_decay cannot be positive, nor d less than 1", "ValueError");
    const step = nextStep(state);
    return {
      slots: { row_var: 0, col_var: 0, variance: 0 },
      counters: { step },
      numbers: { lr, shrink: lr * weight_decay, decay, floor: floor ?? -1, leastScale: leastScale ?? 0, clip, step },
      flags: { shrinks: true },
    };
  },
  onDevice: (_, { step }) => ({ numbers: { step } }),
}) {}

/** Newton and Schulz's iteration, which brings every singular value near 1. As in PyTorch, it rounds to bfloat16. */
function orthogonalized(matrix: Value, steps: number, { a, b, c, eps }: Record<"a" | "b" | "c" | "eps", Value>): Value {
  const rounded = (x: Value): Value => x.to("bfloat16").to(matrix.dtype);
  const isTall = matrix.size(0) > matrix.size(1);
  let x = rounded(isTall ? matrix.transpose(0, 1) : matrix);
  x = rounded(x.div(rounded(x.square().sum().sqrt()).maximum(eps)));
  for (let step = 0; step < steps; step++) {
    const gram = rounded(multiply(x, x.transpose(0, 1)));
    x = rounded(multiply(rounded(multiply(gram, gram).mul(c).add(gram.mul(b))), x).add(x.mul(a)));
  }
  return isTall ? x.transpose(0, 1) : x;
}

const RATE_RULES = [null, "original", "match_rms_adamw"] as const;

/** Momentum whose steps are orthogonalized. It is for the matrices of hidden layers: give the rest to AdamW. */
export class Muon extends fusedOptimizer({
  signature: (
    lr: Rate = 1e-3,
    weight_decay = 0.1,
    momentum = 0.95,
    nesterov = true,
    ns_coefficients: readonly number[] = [3.4445, -4.775, 2.0315],
    eps = 1e-7,
    ns_steps = 5,
    adjust_lr_fn: (typeof RATE_RULES)[number] = null,
  ) => ({ lr, weight_decay, momentum, nesterov, ns_coefficients, eps, ns_steps, adjust_lr_fn }),
  rule: defineRule({
    name: "muon_step",
    numbers: ["lr", "shrink", "momentum", "a", "b", "c", "eps"],
    flags: ["shrinks", "nesterov", "matchesAdam"],
    counts: ["steps"],
    update: ({ param, grad, slots }, numbers, flags): Value => {
      const buffer = (slots.momentum_buffer = average(slots.momentum_buffer, grad, numbers.momentum.rsub(1)));
      const direction = flags.nesterov ? average(grad, buffer, numbers.momentum) : buffer;
      const [rows, columns] = param.sizes.map(S.concrete);
      const gain = flags.matchesAdam
        ? 0.2 * Math.sqrt(Math.max(rows, columns))
        : Math.sqrt(Math.max(1, rows / columns));
      const change = orthogonalized(direction, Reflect.get(flags, "steps") as number, numbers);
      return param.mul(numbers.shrink.rsub(1)).sub(change.mul(numbers.lr.mul(gain)));
    },
  }),
  plan: ({ lr, weight_decay, momentum, nesterov, ns_coefficients: [a, b, c], eps, ns_steps: steps, adjust_lr_fn }) => {
    check(RATE_RULES.includes(adjust_lr_fn), `Muon: there is no adjust_lr_fn named ${adjust_lr_fn}`, "ValueError");
    check(steps < 100, "Muon: ns_steps must be less than 100", "ValueError");
    const flags = { shrinks: true, nesterov, matchesAdam: adjust_lr_fn === "match_rms_adamw", steps };
    return { slots: { momentum_buffer: 0 }, numbers: { lr, shrink: lr * weight_decay, momentum, a, b, c, eps }, flags };
  },
}) {
  override add_param_group(param_group: GroupSettings): void {
    super.add_param_group(param_group);
    const odd = this.param_groups.at(-1)?.params.find(({ ndim }) => ndim !== 2);
    if (odd) this.param_groups.pop();
    check(!odd, () => `Muon takes only matrices, but got a parameter of shape [${odd?.shape}]`, "ValueError");
  }
}
