/** Runs a tokenizer.json: added tokens, normalizer, pre-tokenizer, model and post-processor, and the decoder back. */
import { check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { type AddedToken, type NumberedToken, TokenFinder } from "./added-tokens.ts";
import { type Decoder, makeDecoder } from "./decoders.ts";
import { makeModel } from "./models.ts";
import { makeNormalizer, type Normalizer } from "./normalizers.ts";
import type { Description, Piece } from "./parts.ts";
import { makePostProcessor, type PostProcessor } from "./post-processors.ts";
import { makePreTokenizer, type PreTokenizer } from "./pre-tokenizers.ts";
import type { Model, Token } from "./vocabulary.ts";

export interface TokenizerFile {
  readonly added_tokens?: readonly AddedToken[];
  readonly normalizer?: Description | null;
  readonly pre_tokenizer?: Description | null;
  readonly model: Description;
  readonly post_processor?: Description | null;
  readonly decoder?: Description | null;
}

export class Pipeline {
  readonly addSpecialTokens: PostProcessor;
  readonly #normalize: Normalizer;
  readonly #preTokenize: PreTokenizer;
  readonly #model: Model;
  readonly #decode: Decoder;
  readonly #added = new Map<string, NumberedToken>();
  readonly #addedById = new Map<number, NumberedToken>();
  readonly #splitsSpecial: boolean;
  #finders?: Record<"raw" | "normalized", TokenFinder>;
  #nextId: number;

  /** With `splitsSpecial`, a special token in a text is plain text. */
  constructor(file: TokenizerFile, splitsSpecial = false) {
    check(isPlainObject(file.model), "it has no model");
    this.#normalize = makeNormalizer(file.normalizer);
    this.#preTokenize = makePreTokenizer(file.pre_tokenizer);
    this.#model = makeModel(file.model);
    this.addSpecialTokens = makePostProcessor(file.post_processor);
    this.#decode = makeDecoder(file.decoder);
    this.#splitsSpecial = splitsSpecial;
    this.#nextId = this.#model.vocabulary.size;
    for (const token of file.added_tokens ?? []) this.add(token);
  }

  /** As in Rust, a new token gets the next free id, whatever id the file states. */
  add(given: AddedToken): void {
    check(typeof given.content === "string", "an added token has no content");
    if (!given.content) return;
    const id = this.idOf(given.content) ?? this.#nextId;
    const token = { ...given, id, special: given.special || this.#added.get(given.content)?.special };
    this.#nextId = Math.max(this.#nextId, id + 1);
    this.#added.set(token.content, token);
    this.#addedById.set(id, token);
    this.#finders = undefined;
  }

  isAdded(text: string): boolean {
    return this.#added.has(text);
  }

  idOf(text: string): number | undefined {
    return this.#added.get(text)?.id ?? this.#model.vocabulary.ids.get(text);
  }

  textOf(id: number): string | undefined {
    return this.#addedById.get(id)?.content ?? this.#model.vocabulary.textOf(id);
  }

  #makeFinders(): Record<"raw" | "normalized", TokenFinder> {
    const [raw, normalized] = [new TokenFinder(this.#splitsSpecial), new TokenFinder(this.#splitsSpecial)];
    const specialFirst = [...this.#added.values()].sort((a, b) => Number(!a.special) - Number(!b.special));
    for (const token of specialFirst) {
      if (token.normalized ?? !token.special)
        normalized.add(this.#normalize({ text: token.content, lead: 0 }).text, token);
      else raw.add(token.content, token);
    }
    return { raw, normalized };
  }

  tokenize(given: string): Token[] {
    const { raw, normalized } = (this.#finders ??= this.#makeFinders());
    // Half of a surrogate pair has no UTF-8.
    const text = given.replace(/\p{Cs}/gu, "\ufffd");
    const whole: Piece = { text, lead: (text.codePointAt(0) ?? 0) > 0xffff ? 2 : 1 };
    const parts = raw.split(whole).flatMap((part) => ("id" in part ? part : normalized.split(this.#normalize(part))));
    const tokens: Token[] = [];
    for (const part of parts) {
      if ("id" in part) tokens.push(part);
      else
        for (const word of this.#preTokenize(part))
          for (const token of this.#model.tokenize(word.text)) tokens.push(token);
    }
    return tokens;
  }

  /** Ids beyond the vocabulary give nothing: a model's is often padded. */
  decode(ids: readonly number[], skipsSpecial: boolean): string {
    const tokens = ids.flatMap((id) => {
      const added = this.#addedById.get(id);
      return skipsSpecial && added?.special ? [] : (added?.content ?? this.#model.vocabulary.textOf(id) ?? []);
    });
    return this.#decode(tokens).join("");
  }
}
