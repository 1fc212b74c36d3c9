/** From logits to the next token, with no read: all of it stays on the device. */
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { endTokens, type GenerationConfig } from "./generation-config.ts";

function draw(logits: Tensor, { temperature, top_k, top_p }: GenerationConfig): Tensor {
  const count = Math.min(top_k || Infinity, logits.shape[1]);
  if (count === logits.shape[1] && top_p === 1) return logits.div(temperature).softmax(-1).multinomial(1);
  const { values, indices } = logits.topk(count);
  let chances = values.div(temperature).softmax(-1);
  if (top_p < 1) {
    // A token stays if the likelier ones do not reach top_p without it. The first always stays.
    const before = torch.nn.functional.pad(chances.cumsum(-1), [1, -1], { value: -1 });
    chances = chances.masked_fill(before.ge(top_p), 0);
  }
  return indices.gather(1, chances.multinomial(1));
}

/** Chooses the tokens of one call of `generate`. Its tensors belong to the scope that it is made in. */
export class Sampler {
  readonly #settings: GenerationConfig;
  readonly #seen: Tensor | null;
  readonly #banned: Readonly<Record<"always" | "atFirst" | "tooEarly", Tensor | null>>;

  constructor(settings: GenerationConfig, prompt: Tensor, vocabulary: number) {
    const options = { dtype: torch.bool, device: prompt.device } as const;
    const flagsOf = (tokens: readonly number[]): Tensor | null => {
      const flags = new Uint8Array(vocabulary);
      for (const token of tokens) flags[token] = 1;
      return tokens.length > 0 ? torch.tensor(flags, options) : null;
    };
    this.#settings = settings;
    this.#seen =
      settings.repetition_penalty === 1
        ? null
        : torch.zeros([prompt.shape[0], vocabulary], options).scatter_(1, prompt, 1);
    this.#banned = {
      always: flagsOf(settings.suppress_tokens),
      atFirst: flagsOf(settings.begin_suppress_tokens),
      tooEarly: flagsOf(settings.min_new_tokens > 0 ? endTokens(settings) : []),
    };
  }

  /** From [batch, vocabulary] to [batch, 1]. */
  next(given: Tensor, step: number): Tensor {
    const { repetition_penalty: penalty, min_new_tokens, do_sample } = this.#settings;
    const { always, atFirst, tooEarly } = this.#banned;
    let logits = given.float();
    if (this.#seen) logits = logits.mul(penalty).where(logits.lt(0), logits.div(penalty)).where(this.#seen, logits);
    for (const banned of [always, step === 0 && atFirst, step < min_new_tokens && tooEarly])
      if (banned) logits = logits.masked_fill(banned, -Infinity);
    const tokens = do_sample ? draw(logits, this.#settings) : logits.argmax(-1, true);
    this.#seen?.scatter_(1, tokens, 1);
    return tokens;
  }
}
