/** Errors that a kernel finds in the values of tensors. A GPU reports them at the next read. */
import { ArgumentError, IndexError } from "./errors.ts";

/** A kernel names one of these by its position. */
export const REQUIREMENTS = {
  probability: "a probability is outside the range from 0 to 1, or is NaN",
  weights: "the weights of categories must be finite and not negative, with a positive sum",
  spread: "a standard deviation or a variance is negative",
  observations: "the weights of observations cannot be negative",
  lengths: "the length of a sequence is negative, or greater than the tensor that holds it",
} as const;

export type Requirement = keyof typeof REQUIREMENTS;

/** The error for a `bound` that failed. No index has a limit of 0, so that stands for a broken requirement. */
export function faultError(index: number | bigint, limit: number | bigint, remark = ""): ArgumentError {
  const broken = Number(limit) === 0 ? Object.values(REQUIREMENTS)[Number(index)] : undefined;
  if (broken) return new ArgumentError(broken + remark);
  return new IndexError(`index ${index} is out of bounds for a dimension of size ${limit}${remark}`);
}
