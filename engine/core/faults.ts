/** Errors that a kernel finds in the values of tensors. A GPU reports them at the next read. */
import { ArgumentError, type ErrorKind, IndexError } from "./errors.ts";

/** A kernel names one of these by its position, and can give one integer to stand for `{}`. */
export const REQUIREMENTS = {
  probability: "a probability is outside the range from 0 to 1, or is NaN",
  weights: "the weights of categories must be finite and not negative, with a positive sum",
  spread: "a standard deviation or a variance is negative",
  range: "a range of random integers is empty",
  observations: "the weights of observations cannot be negative",
  lengths: "the length of a sequence is negative, or greater than the tensor that holds it",
  maskLength: "the mask selects {} elements, which does not fit the values or the other indices",
  shortSource: "masked_scatter: the mask selects more elements than the {} that source has",
  fraction: "quantile: q must lie in [0, 1]",
  outputSize: "repeat_interleave: output_size must be the sum of repeats, which is {}",
  negativeRepeat: "repeat_interleave: repeats cannot be negative, but one is {}",
  offsets: "embedding_bag: offsets must start at 0 and never fall, but one is {}",
  singular: "the matrix is singular: diagonal element {} of its factor is zero",
  notPositiveDefinite: "the matrix is not positive-definite: see its leading minor of order {}",
  infiniteRange: "the range of a histogram must be finite",
  sparseRow: "a sparse tensor has an entry in row {}, which is outside its size",
  sparseColumn: "a sparse tensor has an entry in column {}, which is outside its size",
  rowPointers: "crow_indices must start at 0, never fall, and end at the number of values, but element {} does not",
  edge: "edge_index names node {}, which is not a row of the node features",
  wholeNumber:
    "a plain whole number was taken for an int, and as a float it would give another result: for the float meaning " +
    "call .float() on the tensor first, and for the integer meaning write a bigint, such as 2n",
  degree: "the degree of a polynomial can be at most 128",
  rate: "a rate, a count or a concentration cannot be negative or NaN",
  pivots: "each pivot must be the number of a row, counted from 1",
  windowGap: "istft: the windows leave a sample uncovered: use a smaller hop_length",
  /** Its integer is the number of a message. */
  described: "",
} as const;

export type Requirement = keyof typeof REQUIREMENTS;

const messages: { readonly message: string; readonly kind: ErrorKind }[] = [];
const numbers = new Map<string, number>();

/** For a message that a program or a library has composed. */
export function numberOfMessage(message: string, kind: ErrorKind = "RuntimeError"): number {
  if (!numbers.has(kind + message)) numbers.set(kind + message, messages.push({ message, kind }) - 1);
  return numbers.get(kind + message) as number;
}

/** The limit with which a `bound` reports this requirement. */
export const limitOf = (requirement: Requirement): number => -1 - Object.keys(REQUIREMENTS).indexOf(requirement);

/** The error for a `bound` that failed. No index has a negative limit, so that stands for a broken requirement. */
export function faultError(index: number | bigint, limit: number | bigint, remark = ""): ArgumentError {
  const described = Number(limit) === limitOf("described") ? messages[Number(index)] : undefined;
  if (described) return Object.assign(new ArgumentError(described.message + remark), { kind: described.kind });
  const broken = limit < 0 ? Object.values(REQUIREMENTS)[-1 - Number(limit)] : undefined;
  if (broken) return new ArgumentError(broken.replace("{}", String(index)) + remark);
  return new IndexError(`index ${index} is out of bounds for a dimension of size ${limit}${remark}`);
}
