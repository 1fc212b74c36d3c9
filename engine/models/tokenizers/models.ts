/** From a word to its tokens. */
import { check } from "../../core/errors.ts";
import { bytePairs } from "./byte-pairs.ts";
import { type Description, type Makers, makeStage } from "./parts.ts";
import { type Model, remembering, type Token, Vocabulary } from "./vocabulary.ts";

interface WordOptions {
  readonly vocab: Record<string, number>;
  readonly unk_token: string;
  readonly continuing_subword_prefix?: string;
  readonly max_input_chars_per_word?: number;
}

function wordLevel({ vocab, unk_token }: WordOptions): Model {
  const vocabulary = new Vocabulary(vocab);
  return { vocabulary, tokenize: (word) => [vocabulary.find(word) ?? vocabulary.unknown(unk_token, word)] };
}

/** Takes the longest known start of what is left, again and again. */
function wordPiece(options: WordOptions): Model {
  const { unk_token, continuing_subword_prefix: prefix = "##", max_input_chars_per_word: longest = 100 } = options;
  const vocabulary = new Vocabulary(options.vocab);
  function tokenize(word: string): Token[] {
    if ([...word].length > longest) return [vocabulary.unknown(unk_token, word)];
    const tokens: Token[] = [];
    for (let start = 0, end = word.length; start < word.length;) {
      const token = vocabulary.find((start > 0 ? prefix : "") + word.slice(start, end));
      if (token) {
        tokens.push(token);
        [start, end] = [end, word.length];
      } else if (--end === start) return [vocabulary.unknown(unk_token, word)];
    }
    return tokens;
  }
  return { vocabulary, tokenize: remembering(tokenize) };
}

interface UnigramOptions {
  readonly vocab: readonly (readonly [text: string, score: number])[];
  readonly unk_id?: number | null;
  readonly byte_fallback?: boolean;
}

/** How far an unknown character scores below the least likely token. */
const UNKNOWN_PENALTY = 10;

/** Finds the tokens whose scores have the highest sum. */
function unigram({ vocab, unk_id = null, byte_fallback }: UnigramOptions): Model {
  const vocabulary = new Vocabulary(vocab.map(([text]) => text));
  for (const [text, score] of vocab) check(typeof score === "number", () => `the score of "${text}" is not a number`);
  const longest = vocab.reduce((most, [text]) => Math.max(most, text.length), 0);
  const unknownScore = vocab.reduce((least, [, score]) => Math.min(least, score), Infinity) - UNKNOWN_PENALTY;
  const unknownId = (text: string): number => unk_id ?? vocabulary.unknown(null, text).id;

  /** The best way to each place of the word, by its last token. */
  function search(word: string): { start: number; id: number; score: number }[] {
    const best = [{ start: 0, id: -1, score: 0 }];
    const improves = (end: number, score: number): boolean => !best[end] || score > best[end].score;
    let start = 0;
    for (const character of word) {
      const before = best[start].score;
      for (let end = start + character.length; end <= Math.min(word.length, start + longest); end++) {
        const id = vocabulary.ids.get(word.slice(start, end));
        if (id !== undefined && improves(end, before + vocab[id][1]))
          best[end] = { start, id, score: before + vocab[id][1] };
      }
      const end = start + character.length;
      if (!vocabulary.ids.has(character) && improves(end, before + unknownScore))
        best[end] = { start, id: unknownId(character), score: before + unknownScore };
      start = end;
    }
    return best;
  }

  function tokenize(word: string): Token[] {
    const best = search(word);
    const texts: string[] = [];
    for (let end = word.length; end > 0;) {
      let { start } = best[end];
      // Unknown characters in a row are one token.
      while (best[end].id === unk_id && best[start].id === unk_id) start = best[start].start;
      texts.push(word.slice(start, end));
      end = start;
    }
    return texts
      .reverse()
      .flatMap(
        (text) =>
          vocabulary.find(text) ?? ((byte_fallback && vocabulary.bytesOf(text)) || { id: unknownId(text), text }),
      );
  }
  return { vocabulary, tokenize: remembering(tokenize) };
}

const MODELS: Makers<Model> = { BPE: bytePairs, WordPiece: wordPiece, WordLevel: wordLevel, Unigram: unigram };

/** The oldest files name no type. */
export function modelType(model: Description & { vocab?: unknown }): string {
  if (model.type) return model.type;
  if ("merges" in model) return "BPE";
  return Array.isArray(model.vocab) ? "Unigram" : "max_input_chars_per_word" in model ? "WordPiece" : "WordLevel";
}

export const makeModel = (model: Description): Model =>
  makeStage("model", MODELS, { ...model, type: modelType(model) });
