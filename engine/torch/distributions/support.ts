/** What the distributions and the transforms share. */
import { check, StateError } from "../../core/errors.ts";
import { range } from "../../core/layout.ts";
import { finfo } from "../api/dtypes.ts";
import * as torch from "../tensor/generated/torch.ts";
import { describeValue, Tensor, tensor } from "../tensor/index.ts";

export type Shape = readonly number[];
export type TensorLike = Tensor | number;

export const LOG_TWO_PI = Math.log(2 * Math.PI);
export const EULER = 0.5772156649015329;

export const notImplemented = (message: string): StateError =>
  Object.assign(new StateError(message), { kind: "NotImplementedError" as const });

/** Numbers take the dtype and the device of the first tensor. */
export function asTensors(values: readonly TensorLike[]): Tensor[] {
  const like = values.find((value) => value instanceof Tensor);
  const dtype = like?.is_floating_point() ? like.dtype : null;
  return values.map((value) => {
    check(
      value instanceof Tensor || typeof value === "number",
      () => `expected a tensor or a number, but got ${describeValue(value)}`,
      "ValueError",
    );
    return value instanceof Tensor ? value : tensor(value, { dtype, device: like?.device });
  });
}

export function broadcast_all(...values: TensorLike[]): Tensor[] {
  const tensors = asTensors(values);
  const isAlike = tensors.every(({ shape }) => shape.join() === tensors[0].shape.join());
  return isAlike ? tensors : torch.broadcast_tensors(tensors);
}

export const oneMinus = (x: Tensor): Tensor => torch.rsub(x, 1);
export const over = (numerator: number, x: Tensor): Tensor => x.reciprocal().mul(numerator);
export const logBeta = (a: Tensor, b: Tensor): Tensor => a.lgamma().add(b.lgamma()).sub(a.add(b).lgamma());
export const diagonalOf = (matrix: Tensor): Tensor => matrix.diagonal(0, -2, -1);
/** Half the log of the determinant of `factor · factorᵀ`. */
export const halfLogDet = (factor: Tensor): Tensor => diagonalOf(factor).log().sum(-1);

export const sumRightmost = (x: Tensor, count: number): Tensor =>
  count === 0 ? x : x.sum(range(count).map((dim) => -1 - dim));

/** The last `count` sizes, and those before them. */
export const trailing = (shape: Shape, count: number): number[] => shape.slice(shape.length - count);
export const leading = (shape: Shape, count: number): number[] => shape.slice(0, shape.length - count);

export const factoryOf = ({ dtype, device }: Tensor): Pick<Tensor, "dtype" | "device"> => ({ dtype, device });
export const identityLike = (like: Tensor, size: number): Tensor => torch.eye(size, factoryOf(like));
export const countUp = (like: Tensor, count: number): Tensor => torch.arange(count, factoryOf(like));

/** Keeps probabilities off 0 and 1. */
export function clamp_probs(probs: Tensor): Tensor {
  const { eps } = finfo(probs.dtype);
  return probs.clamp(eps, 1 - eps);
}

export const insideUnit = (x: Tensor): Tensor => x.clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps);

/** Uniform numbers that are never 0 or 1. */
export const openUniform = (shape: Shape, like: Tensor): Tensor => clamp_probs(torch.rand([...shape], factoryOf(like)));
export const standardNormal = (shape: Shape, like: Tensor): Tensor => torch.randn([...shape], factoryOf(like));

export const logits_to_probs = (logits: Tensor, is_binary = false): Tensor =>
  is_binary ? logits.sigmoid() : logits.softmax(-1);

export function probs_to_logits(probs: Tensor, is_binary = false): Tensor {
  const clamped = clamp_probs(probs);
  return is_binary ? clamped.log().sub(clamped.neg().log1p()) : clamped.log();
}
