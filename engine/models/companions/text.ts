/** After torchtext: a vocabulary, and batches of padded sequences. */
import type { DType } from "../../core/dtype.ts";
import { check, IndexError } from "../../core/errors.ts";
import { bindCall, type Call, defineSignature } from "../../core/signature.ts";
import * as torch from "../../index.ts";

/** Numbers its tokens in order. */
export class Vocab {
  readonly #tokens: string[] = [];
  readonly #indices = new Map<string, number>();
  #fallback: number | null = null;

  constructor(tokens: Iterable<string> = []) {
    for (const token of tokens) this.append_token(token);
  }

  get length(): number {
    return this.#tokens.length;
  }

  has(token: string): boolean {
    return this.#indices.has(token);
  }

  /** Python's `vocab[token]`. */
  get(token: string): number {
    const index = this.#indices.get(token) ?? this.#fallback;
    check(
      index !== null,
      () => `The vocabulary has no token "${token}". set_default_index gives unknown tokens an index`,
    );
    return index;
  }

  append_token(token: string): void {
    check(!this.has(token), () => `The vocabulary already has the token "${token}"`);
    this.#indices.set(token, this.#tokens.push(token) - 1);
  }

  set_default_index(index: number | null): void {
    this.#fallback = index;
  }

  get_default_index(): number | null {
    return this.#fallback;
  }

  lookup_indices(tokens: Iterable<string>): number[] {
    return Array.from(tokens, (token) => this.get(token));
  }

  lookup_token(index: number): string {
    if (!Object.hasOwn(this.#tokens, index))
      throw new IndexError(`index ${index} is out of range for a vocabulary of ${this.length}`);
    return this.#tokens[index];
  }

  lookup_tokens(indices: Iterable<number>): string[] {
    return Array.from(indices, (index) => this.lookup_token(index));
  }

  get_itos(): string[] {
    return [...this.#tokens];
  }

  get_stoi(): Map<string, number> {
    return new Map(this.#indices);
  }
}

const counting = defineSignature(
  (
    iterator: Iterable<Iterable<string>>,
    min_freq = 1,
    specials: readonly string[] | null = null,
    special_first = true,
    max_tokens: number | null = null,
  ) => ({ iterator, min_freq, specials, special_first, max_tokens }),
);

/** The commonest tokens come first, and ties in sorted order. `max_tokens` counts the specials too. */
export function build_vocab_from_iterator(...args: Call<typeof counting>): Vocab {
  const { iterator, min_freq, specials, special_first, max_tokens } = bindCall(
    "build_vocab_from_iterator",
    counting,
    args,
  );
  const marks = specials ?? [];
  check(
    max_tokens === null || max_tokens > marks.length,
    "build_vocab_from_iterator: max_tokens must exceed the number of specials",
  );
  const counts = new Map<string, number>();
  for (const tokens of iterator) for (const token of tokens) counts.set(token, (counts.get(token) ?? 0) + 1);
  const common = [...counts]
    .filter(([token, count]) => count >= min_freq && !marks.includes(token))
    .sort(([a, often], [b, other]) => other - often || (a < b ? -1 : 1))
    .slice(0, (max_tokens ?? Infinity) - marks.length)
    .map(([token]) => token);
  return new Vocab(special_first ? [...marks, ...common] : [...common, ...marks]);
}

const padding = defineSignature(
  (
    input: readonly number[] | readonly (readonly number[])[],
    padding_value: number | null = null,
    dtype: DType = "int64",
  ) => ({ input, padding_value, dtype }),
);

/** One list of indices, or a batch of them that is padded on the right to the longest. */
export function to_tensor(...args: Call<typeof padding>): torch.Tensor {
  const { input, padding_value, dtype } = bindCall("to_tensor", padding, args);
  if (!Array.isArray(input[0])) return torch.tensor([...(input as number[])], { dtype });
  const rows = input as number[][];
  const longest = rows.reduce((most, row) => Math.max(most, row.length), 0);
  check(
    padding_value !== null || rows.every((row) => row.length === longest),
    "to_tensor: the lists differ in length, so it needs a padding_value",
  );
  return torch.tensor(
    rows.map((row) => [...row, ...Array<number>(longest - row.length).fill(padding_value ?? 0)]),
    { dtype },
  );
}
