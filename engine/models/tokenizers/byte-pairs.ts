/** Byte-pair encoding: a word starts as its characters, and neighbours merge in the order of a list. */
import { check } from "../../core/errors.ts";
import { type Model, remembering, type Token, Vocabulary } from "./vocabulary.ts";

interface Options {
  readonly vocab: Record<string, number>;
  readonly merges: readonly (string | readonly [string, string])[];
  readonly dropout?: number | null;
  readonly unk_token?: string | null;
  readonly continuing_subword_prefix?: string | null;
  readonly end_of_word_suffix?: string | null;
  readonly fuse_unk?: boolean;
  readonly byte_fallback?: boolean;
  readonly ignore_merges?: boolean;
}

/** A binary heap that gives the lowest number first. */
class Heap {
  readonly #items: number[] = [];

  push(item: number): void {
    const items = this.#items;
    let place = items.length;
    for (; place > 0 && items[(place - 1) >> 1] > item; place = (place - 1) >> 1)
      items[place] = items[(place - 1) >> 1];
    items[place] = item;
  }

  pop(): number | undefined {
    const items = this.#items;
    const [lowest, last] = [items[0], items.pop()];
    if (last === undefined || items.length === 0) return last;
    let place = 0;
    for (let child = 1; child < items.length; child = 2 * place + 1) {
      if (child + 1 < items.length && items[child + 1] < items[child]) child++;
      if (items[child] >= last) break;
      items[place] = items[child];
      place = child;
    }
    items[place] = last;
    return lowest;
  }
}

/** Above every id, so that a pair of ids is one number. */
const ID_RANGE = 2 ** 26;
const pairKey = (left: Token, right: Token): number => left.id * ID_RANGE + right.id;

class BytePairs {
  readonly #options: Options;
  readonly #vocabulary: Vocabulary;
  /** The place of each pair in the list of merges. */
  readonly #ranks = new Map<number, number>();
  /** What each merge gives. */
  readonly #merged: Token[] = [];

  constructor(options: Options, vocabulary: Vocabulary) {
    this.#options = options;
    this.#vocabulary = vocabulary;
    const need = (text: string): Token => {
      const token = vocabulary.find(text);
      check(token, () => `a merge needs the token "${text}", which the vocabulary lacks`);
      return token;
    };
    const prefixLength = options.continuing_subword_prefix?.length ?? 0;
    for (const merge of options.merges) {
      if (typeof merge === "string" && merge.startsWith("#version")) continue;
      const [left, right] = typeof merge === "string" ? merge.split(" ") : merge;
      this.#ranks.set(pairKey(need(left), need(right)), this.#merged.length);
      this.#merged.push(need(left + right.slice(prefixLength)));
    }
  }

  tokenize(word: string): Token[] {
    const { ignore_merges, dropout } = this.#options;
    const whole = ignore_merges && !dropout && this.#vocabulary.find(word);
    return whole ? [whole] : this.#merge(this.#spell(word));
  }

  #spell(word: string): Token[] {
    const {
      continuing_subword_prefix: prefix,
      end_of_word_suffix: suffix,
      unk_token,
      fuse_unk,
      byte_fallback,
    } = this.#options;
    const tokens: Token[] = [];
    // As in Rust, an unknown token waits for the next known one, and bytes pass it.
    let unknown: Token | undefined;
    [...word].forEach((character, index, all) => {
      const text = ((index > 0 && prefix) || "") + character + ((index === all.length - 1 && suffix) || "");
      const known = this.#vocabulary.find(text);
      const bytes = !known && byte_fallback && this.#vocabulary.bytesOf(text);
      if (bytes) return void tokens.push(...bytes);
      if (unknown && (known || !fuse_unk)) tokens.push(unknown);
      if (known) tokens.push(known);
      unknown = known || typeof unk_token !== "string" ? undefined : this.#vocabulary.unknown(unk_token, character);
    });
    return unknown ? [...tokens, unknown] : tokens;
  }

  #merge(tokens: (Token | undefined)[]): Token[] {
    const { dropout } = this.#options;
    const count = tokens.length;
    const next = tokens.map((_, place) => place + 1);
    const previous = tokens.map((_, place) => place - 1);
    const rankAt = (place: number): number | undefined => {
      const left = tokens[place];
      const right = tokens[next[place]];
      return left && right && this.#ranks.get(pairKey(left, right));
    };
    // By rank, and then from the left.
    const queue = new Heap();
    const offer = (place: number): void => {
      const rank = place < 0 ? undefined : rankAt(place);
      if (rank !== undefined) queue.push(rank * count + place);
    };
    tokens.forEach((_, place) => offer(place));

    const skipped: number[] = [];
    for (let entry = queue.pop(); entry !== undefined; entry = queue.pop()) {
      if (dropout && Math.random() < dropout) {
        skipped.push(entry);
        continue;
      }
      for (const other of skipped.splice(0)) queue.push(other);
      const place = entry % count;
      const merged = this.#merged[(entry - place) / count];
      // An earlier merge may have taken one of the two.
      if (this.#merged[rankAt(place) ?? -1]?.id !== merged.id) continue;
      tokens[place] = merged;
      tokens[next[place]] = undefined;
      next[place] = next[next[place]];
      previous[next[place]] = place;
      offer(previous[place]);
      offer(place);
    }
    return tokens.filter((token) => token !== undefined);
  }
}

export function bytePairs(options: Options): Model {
  const vocabulary = new Vocabulary(options.vocab);
  const pairs = new BytePairs(options, vocabulary);
  const tokenize = (word: string): Token[] => pairs.tokenize(word);
  return { vocabulary, tokenize: options.dropout ? tokenize : remembering(tokenize) };
}
