import { check } from "../core/errors.ts";
import type { Streamer } from "./generation-config.ts";
import type { PreTrainedTokenizer } from "./tokenizer.ts";

export interface TextStreamerOptions {
  /** Gets each new piece of text. */
  on_text(text: string): unknown;
  skip_prompt?: boolean;
  skip_special_tokens?: boolean;
}

/** Turns the tokens of `generate` into text as they come. */
export class TextStreamer implements Streamer {
  readonly #tokenizer: PreTrainedTokenizer;
  readonly #options: TextStreamerOptions;
  #ids: number[] = [];
  #shown = 0;

  constructor(tokenizer: PreTrainedTokenizer, options: TextStreamerOptions) {
    check(
      typeof options?.on_text === "function",
      "TextStreamer needs { on_text }, a function that takes each piece of text",
    );
    this.#tokenizer = tokenizer;
    this.#options = options;
  }

  put(tokens: number[][]): unknown {
    check(tokens.length === 1, `TextStreamer follows one sequence, but got ${tokens.length}`);
    const isSkipped = this.#ids.length === 0 && this.#options.skip_prompt;
    this.#ids.push(...tokens[0]);
    // A token may end in the middle of a character, which then waits for the rest of its bytes.
    const piece = this.#take(this.#text().replace(/\uFFFD+$/, ""));
    return piece && !isSkipped && this.#options.on_text(piece);
  }

  end(): unknown {
    const piece = this.#take(this.#text());
    [this.#ids, this.#shown] = [[], 0];
    return piece && this.#options.on_text(piece);
  }

  /** All of it each time, since how a token reads depends on those before it. */
  #text(): string {
    return this.#tokenizer.decode(this.#ids, { skip_special_tokens: this.#options.skip_special_tokens });
  }

  #take(text: string): string {
    const piece = text.slice(this.#shown);
    this.#shown += piece.length;
    return piece;
  }
}
