/** Clipping gradients. Each call is one operator over the whole list, and reads nothing back from the device. */
import { mathType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { withSignature } from "../../core/signature.ts";
import { mutate } from "../../ops/context.ts";
import { defineOp } from "../../ops/define.ts";
import type { Value } from "../../ops/prims/index.ts";
import { reduceList } from "../../ops/reduce-list.ts";
import { withModes } from "../tensor/blocks.ts";
import { gradOf } from "../tensor/composite.ts";
import { operator, Tensor } from "../tensor/index.ts";
import * as p from "../../ops/parameters.ts";
import * as torch from "../tensor/generated/torch.ts";

const clipValues = operator("clip_grad_value_");
const clipNorm = operator("clip_grad_norm_");

const widen = (x: Value): Value => x.to(mathType(x.dtype));

function totalNorm(tensors: readonly Value[], order: number): Value {
  const raise = (x: Value): Value =>
    order === 2 ? x.square() : order === 1 || !Number.isFinite(order) ? x.abs() : x.abs().pow(order);
  const dtype = tensors.some((x) => x.dtype === "float64") ? "float64" : "float32";
  const terms = tensors.map((x) => raise(widen(x)).to(dtype));
  const total = reduceList(terms, order === Infinity ? "amax" : order === -Infinity ? "amin" : "sum");
  return order === 2 ? total.sqrt() : order === 1 || !Number.isFinite(order) ? total : total.pow(1 / order);
}

defineOp({
  name: "clip_grad_norm_",
  doc: "The norm of a list of tensors. With `max_norm`, scales them so that it is no larger.",
  params: { grads: p.tensors, norm_type: p.float, max_norm: p.optional(p.scalar) },
  only: "internal",
  decompose: ({ grads, norm_type: order, max_norm: limit }) => {
    check(order !== 0 && !Number.isNaN(order), () => `norm_type cannot be ${order}`);
    const total = totalNorm(grads, order);
    const factor = limit?.to(total.dtype).div(total.add(1e-6)).minimum(1);
    if (factor) for (const grad of grads) mutate(grad, widen(grad).mul(factor));
    return total;
  },
});

defineOp({
  name: "clip_grad_value_",
  doc: "Clamps each element of a list of tensors to within `bound` of zero.",
  params: { grads: p.tensors, bound: p.scalar },
  only: "internal",
  decompose: ({ grads, bound }) => {
    for (const grad of grads) {
      const limit = bound.to(mathType(grad.dtype));
      mutate(grad, widen(grad).maximum(limit.neg()).minimum(limit));
    }
    return null;
  },
});

type Tensors = Tensor | Iterable<Tensor>;
type Order = number | "inf";

const listOf = (tensors: Tensors): Tensor[] => (tensors instanceof Tensor ? [tensors] : [...tensors]);
const gradsOf = (parameters: Tensors): Tensor[] => listOf(parameters).flatMap((param) => gradOf(param) ?? []);

function measure(tensors: Tensor[], order: Order, strict: boolean, limit: number | null): Tensor {
  check(!strict, "error_if_nonfinite would need a read from the device: check `await norm.item()` on the result");
  const filled = tensors.filter((tensor) => tensor.numel() > 0);
  if (filled.length === 0) return torch.zeros([]);
  return withModes(
    { grad: false, step: "joins" },
    () => clipNorm(filled, order === "inf" ? Infinity : order, limit) as Tensor,
  );
}

/** Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had. */
export const clip_grad_norm_ = withSignature(
  "clip_grad_norm_",
  (
    parameters: Tensors,
    max_norm: number,
    norm_type: Order = 2,
    error_if_nonfinite = false,
    foreach: boolean | null = null,
  ) => ({ parameters, max_norm, norm_type, error_if_nonfinite, foreach }),
  (args) => measure(gradsOf(args.parameters), args.norm_type, args.error_if_nonfinite, args.max_norm),
);

/** The norm of all the tensors' elements together. */
export const get_total_norm = withSignature(
  "get_total_norm",
  (tensors: Tensors, norm_type: Order = 2, error_if_nonfinite = false, foreach: boolean | null = null) => ({
    tensors,
    norm_type,
    error_if_nonfinite,
    foreach,
  }),
  (args) => measure(listOf(args.tensors), args.norm_type, args.error_if_nonfinite, null),
);

/** Clamps each element of the gradients to within `clip_value` of zero. */
export const clip_grad_value_ = withSignature(
  "clip_grad_value_",
  (parameters: Tensors, clip_value: number, foreach: boolean | null = null) => ({ parameters, clip_value, foreach }),
  ({ parameters, clip_value }): void => {
    const grads = gradsOf(parameters);
    if (grads.length > 0) withModes({ grad: false, step: "joins" }, () => clipValues(grads, clip_value));
  },
);
