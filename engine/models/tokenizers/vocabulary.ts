import { check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { utf8Of } from "./parts.ts";

export interface Token {
  readonly id: number;
  /** The vocabulary's spelling, or the text's own for an added token and for what Unigram does not know. */
  readonly text: string;
}

export class Vocabulary {
  readonly ids: ReadonlyMap<string, number>;
  readonly size: number;
  readonly #texts = new Map<number, string>();

  /** From tokens with their ids, or from a list of tokens. */
  constructor(given: Readonly<Record<string, number>> | readonly string[]) {
    check(Array.isArray(given) || isPlainObject(given), "its model has no vocab");
    const entries = Array.isArray(given)
      ? given.map((text: string, id) => [text, id] as const)
      : Object.entries(given as Record<string, number>);
    this.ids = new Map(entries);
    this.size = entries.length;
    for (const [text, id] of entries) {
      check(Number.isInteger(id) && id >= 0, () => `the id of "${text}" is ${JSON.stringify(id)}, not a whole number`);
      this.#texts.set(id, text);
    }
  }

  textOf(id: number): string | undefined {
    return this.#texts.get(id);
  }

  find(text: string): Token | undefined {
    const id = this.ids.get(text);
    return id === undefined ? undefined : { id, text };
  }

  /** The token that stands for `word`, which the vocabulary lacks. */
  unknown(name: string | null | undefined, word: string): Token {
    const token = typeof name === "string" && this.find(name);
    check(token, `The tokenizer does not know "${word}", and its vocabulary has no token for what is unknown`);
    return token;
  }

  /** A token such as <0xC3> for each byte of `text`, if the vocabulary has them all. */
  bytesOf(text: string): Token[] | undefined {
    const spell = (byte: number): string => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`;
    const tokens = Array.from(utf8Of(text), (byte) => this.find(spell(byte)));
    return tokens.every((token) => token !== undefined) ? tokens : undefined;
  }
}

export interface Model {
  readonly vocabulary: Vocabulary;
  tokenize(word: string): readonly Token[];
}

const MAX_REMEMBERED_WORDS = 20_000;
const MAX_REMEMBERED_LENGTH = 64;

/** Most words of a text have been seen before. */
export function remembering(tokenize: Model["tokenize"]): Model["tokenize"] {
  const known = new Map<string, readonly Token[]>();
  return (word) => {
    if (word.length > MAX_REMEMBERED_LENGTH) return tokenize(word);
    if (known.size >= MAX_REMEMBERED_WORDS) known.clear();
    let tokens = known.get(word);
    if (!tokens) known.set(word, (tokens = tokenize(word)));
    return tokens;
  };
}
