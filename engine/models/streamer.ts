import { check } from "../core/errors.ts";
import type { Streamer } from "./generation-config.ts";
import type { DecodeOptions, PreTrainedTokenizer } from "./tokenizer.ts";

export interface TextStreamerOptions extends DecodeOptions {
  /** Gets each new piece of text. */
  on_text(text: string): unknown;
  skip_prompt?: boolean;
}

/** Turns the tokens of `generate` into text as they come. */
export class TextStreamer implements Streamer {
  readonly #tokenizer: PreTrainedTokenizer;
  readonly #options: TextStreamerOptions;
  readonly #decoding: DecodeOptions;
  /** All are decoded each time, since how a token reads depends on those before it. */
  #ids: number[] = [];
  #shown = 0;

  constructor(tokenizer: PreTrainedTokenizer, options: TextStreamerOptions) {
    check(
      typeof options?.on_text === "function",
      "TextStreamer needs { on_text }, a function that takes each piece of text",
    );
    this.#tokenizer = tokenizer;
    this.#options = options;
    const { skip_special_tokens, clean_up_tokenization_spaces } = options;
    this.#decoding = { skip_special_tokens, clean_up_tokenization_spaces };
  }

  put(tokens: number[][]): unknown {
    check(tokens.length === 1, `TextStreamer follows one sequence, but got ${tokens.length}`);
    const isSkipped = this.#ids.length === 0 && this.#options.skip_prompt;
    this.#ids.push(...tokens[0]);
    // What the prompt leaves unsettled is skipped with it, but for half a character.
    const decoding = this.#decoding;
    const text = isSkipped
      ? this.#tokenizer.decode(this.#ids, decoding).replace(/\uFFFD+$/, "")
      : this.#tokenizer.decode_settled(this.#ids, decoding);
    const piece = this.#take(text);
    return piece && !isSkipped && this.#options.on_text(piece);
  }

  end(): unknown {
    const piece = this.#take(this.#tokenizer.decode(this.#ids, this.#decoding));
    [this.#ids, this.#shown] = [[], 0];
    return piece && this.#options.on_text(piece);
  }

  #take(text: string): string {
    const piece = text.slice(this.#shown);
    this.#shown += piece.length;
    return piece;
  }
}
