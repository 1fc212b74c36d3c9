/** `nn.utils.rnn`: batches of sequences that differ in length. */
import { check } from "../../core/errors.ts";
import { invertPermutation, range } from "../../core/layout.ts";
import { withSignature } from "../../core/signature.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { hostNumbers } from "../tensor/host-numbers.ts";
import { tensor as fromData, Tensor } from "../tensor/index.ts";

/** Sequences without their padding: the elements of all at step 0, then of those that reach step 1, and so on. */
export class PackedSequence {
  constructor(
    readonly data: Tensor,
    /** How many sequences reach each step; on the CPU. */
    readonly batch_sizes: Tensor,
    /** The sequences from longest to shortest, unless they came in that order. */
    readonly sorted_indices: Tensor | null = null,
    readonly unsorted_indices: Tensor | null = null,
  ) {}
}

/** How many of `numbers` exceed 0, 1, 2 and so on, which turns sorted lengths into batch sizes and back. */
function conjugate(numbers: readonly number[]): number[] {
  const counts: number[] = [];
  for (const number of numbers) for (let index = 0; index < number; index++) counts[index] = (counts[index] ?? 0) + 1;
  return counts;
}

function lengthsOf(batchSizes: readonly number[], places: Tensor | null): number[] {
  const sorted = conjugate(batchSizes);
  return places ? (knownPlaces.get(places) ?? hostNumbers(places)).map((place) => sorted[place]) : sorted;
}

/** The values of `unsorted_indices`, which may be on a GPU. */
const knownPlaces = new WeakMap<Tensor, number[]>();

const lengthOf = (sequence: Tensor): number => sequence.size(0);
const integers = (values: readonly number[], device: Tensor["device"] | "cpu"): Tensor =>
  fromData([...values], { dtype: "int64", device });

/** Pads a list of tensors [length, …] to one length, and stacks them. */
export const pad_sequence = withSignature(
  "pad_sequence",
  (sequences: readonly Tensor[], batch_first = false, padding_value = 0, padding_side: "right" | "left" = "right") => ({
    sequences,
    batch_first,
    padding_value,
    padding_side,
  }),
  ({ sequences, batch_first, padding_value, padding_side }): Tensor => {
    check(padding_side === "right" || padding_side === "left", 'pad_sequence: padding_side must be "right" or "left"');
    const longest = Math.max(...sequences.map(lengthOf));
    const padded = sequences.map((sequence) => {
      const missing = longest - sequence.size(0);
      const margin = padding_side === "right" ? [0, missing] : [missing, 0];
      return F.pad(sequence, [...range(2 * sequence.ndim - 2).fill(0), ...margin], "constant", padding_value);
    });
    return torch.stack(padded, batch_first ? 0 : 1);
  },
);

/** For each packed element, its row in a padded batch of [steps · batch] rows. `order` lists the longest first. */
const paddedRows = (batchSizes: readonly number[], order: readonly number[]): number[] =>
  batchSizes.flatMap((count, step) => order.slice(0, count).map((sequence) => step * order.length + sequence));

export const pack_padded_sequence = withSignature(
  "pack_padded_sequence",
  (input: Tensor, lengths: Tensor | readonly number[], batch_first = false, enforce_sorted = true) => ({
    input,
    lengths,
    batch_first,
    enforce_sorted,
  }),
  ({ input, lengths: given, batch_first, enforce_sorted }): PackedSequence => {
    const lengths = given instanceof Tensor ? hostNumbers(given, "lengths") : given;
    const padded = batch_first ? input.transpose(0, 1) : input;
    check(
      lengths.length === padded.size(1) && lengths.every((length) => length >= 1 && length <= padded.size(0)),
      () =>
        `pack_padded_sequence: expected ${padded.size(1)} lengths from 1 to ${padded.size(0)}, but got [${lengths}]`,
    );
    const order = range(lengths.length).sort((a, b) => lengths[b] - lengths[a]);
    check(
      !enforce_sorted || order.every((sequence, place) => sequence === place),
      "pack_padded_sequence: the lengths must not rise, unless you pass { enforce_sorted: false }",
    );
    const batchSizes = conjugate(lengths);
    const data = padded.flatten(0, 1).index_select(0, integers(paddedRows(batchSizes, order), input.device));
    if (enforce_sorted) return new PackedSequence(data, integers(batchSizes, "cpu"));
    const places = invertPermutation(order);
    const unsorted = integers(places, input.device);
    knownPlaces.set(unsorted, places);
    return new PackedSequence(data, integers(batchSizes, "cpu"), integers(order, input.device), unsorted);
  },
);

export const pack_sequence = withSignature(
  "pack_sequence",
  (sequences: readonly Tensor[], enforce_sorted = true) => ({ sequences, enforce_sorted }),
  ({ sequences, enforce_sorted }): PackedSequence =>
    pack_padded_sequence(pad_sequence(sequences), sequences.map(lengthOf), { enforce_sorted }),
);

/** Undoes pack_padded_sequence. */
export const pad_packed_sequence = withSignature(
  "pad_packed_sequence",
  (sequence: PackedSequence, batch_first = false, padding_value = 0, total_length: number | null = null) => ({
    sequence,
    batch_first,
    padding_value,
    total_length,
  }),
  ({ sequence, batch_first, padding_value, total_length }): [padded: Tensor, lengths: Tensor] => {
    const { data, unsorted_indices: places } = sequence;
    const batchSizes = hostNumbers(sequence.batch_sizes);
    const [steps, batch] = [total_length ?? batchSizes.length, batchSizes[0]];
    check(
      steps >= batchSizes.length,
      () => `total_length ${steps} is less than the longest length, ${batchSizes.length}`,
    );
    const rows = integers(paddedRows(batchSizes, range(batch)), data.device);
    const blank = data.new_full([steps * batch, ...data.shape.slice(1)], padding_value);
    const sorted = blank.index_copy(0, rows, data).unflatten(0, [steps, batch]);
    const padded = places ? sorted.index_select(1, places) : sorted;
    return [batch_first ? padded.transpose(0, 1) : padded, integers(lengthsOf(batchSizes, places), "cpu")];
  },
);
