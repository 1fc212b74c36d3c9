/** From logits to the next token, with no read: all of it stays on the device. */
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { roomFor } from "./cache.ts";
import type { GenerationConfig } from "./generation-config.ts";
import { NO_TOKEN, type Processor, processorsFor } from "./logits-processors.ts";

const F = torch.nn.functional;

const drop = (logits: Tensor, unwanted: Tensor): Tensor => logits.masked_fill(unwanted, -Infinity);
const entropyOf = (chances: Tensor): Tensor => chances.xlogy(chances).sum(-1, true).neg();

/** Keeps the `top_k` likeliest tokens with all that tie with them, and of those the fewest that reach `top_p`. */
function keepLikeliest(given: Tensor, { top_k, top_p }: GenerationConfig): Tensor {
  const count = Math.min(top_k || Infinity, given.shape[1]);
  if (count === given.shape[1] && top_p === 1) return given;
  const best = given.topk(count).values;
  const logits = drop(given, given.lt(best.narrow(1, count - 1, 1)));
  if (top_p === 1) return logits;
  // A token stays if the likelier ones do not reach top_p without it. The first always stays.
  const total = logits.logsumexp(-1, true);
  const chances = best.sub(total).exp();
  const before = F.pad(chances.cumsum(-1), [1, -1], { value: -1 });
  const edge = best.masked_fill(before.ge(top_p), Infinity).amin(-1, true);
  // Of those that tie at the edge, only some may be needed. The later ones come first, as in transformers.
  const ties = logits.eq(edge).float();
  const ahead = ties.sum(-1, true).sub(ties.cumsum(-1));
  const reached = chances
    .where(best.gt(edge), 0)
    .sum(-1, true)
    .add(ahead.mul(edge.sub(total).exp()));
  const isSpare = logits.eq(edge).logical_and(ahead.gt(0)).logical_and(reached.ge(top_p));
  return drop(logits, logits.lt(edge).logical_or(isSpare));
}

/** Keeps the tokens whose surprise is nearest to the expected one, until their chances reach `mass`. */
function keepTypical(logits: Tensor, mass: number): Tensor {
  const chances = logits.softmax(-1);
  const distances = logits.log_softmax(-1).add(entropyOf(chances)).abs();
  const { values, indices } = distances.sort(-1);
  const last = chances.gather(1, indices).cumsum(-1).lt(mass).sum(-1, true);
  return drop(logits, distances.gt(values.gather(1, last.clamp_max(logits.shape[1] - 1))));
}

/** Drops the tokens whose chance is below a floor, but never the likeliest. */
function dropUnlikely(logits: Tensor, floor: (chances: Tensor) => Tensor): Tensor {
  const chances = logits.softmax(-1);
  return drop(logits, chances.lt(floor(chances).minimum(chances.amax(-1, true))));
}

/** The logits that a token is drawn from. */
function narrowed(given: Tensor, settings: GenerationConfig): Tensor {
  const { temperature, min_p, typical_p, epsilon_cutoff: epsilon, eta_cutoff: eta } = settings;
  let logits = keepLikeliest(given.div(temperature), settings);
  if (min_p > 0) logits = dropUnlikely(logits, (chances) => chances.amax(-1, true).mul(min_p));
  if (typical_p < 1) logits = keepTypical(logits, typical_p);
  if (epsilon > 0 && epsilon < 1) logits = dropUnlikely(logits, (chances) => chances.new_full([], epsilon));
  if (eta > 0 && eta < 1)
    logits = dropUnlikely(logits, (chances) => entropyOf(chances).neg().exp().mul(Math.sqrt(eta)).clamp_max(eta));
  return logits;
}

/** The chance of each token to be drawn. */
export const chancesOf = (logits: Tensor, settings: GenerationConfig): Tensor => narrowed(logits, settings).softmax(-1);

export interface SamplerInputs {
  readonly vocabulary: number;
  /** The most tokens that will be written. */
  readonly steps: number;
  /** The `input_ids` of `generate`. */
  readonly source?: Tensor;
}

/** Chooses the tokens of one call of `generate`. Its tensors belong to the scope that it is made in. */
export class Sampler {
  readonly #settings: GenerationConfig;
  readonly #processors: readonly Processor[];
  /** Null where no setting looks back. */
  readonly #history: Tensor | null;
  readonly #step: Tensor;

  constructor(settings: GenerationConfig, prompt: Tensor, { vocabulary, steps, source = prompt }: SamplerInputs) {
    const [batch, promptLength] = prompt.shape;
    const room = roomFor(promptLength + steps) - promptLength;
    const history = F.pad(prompt, [room, 0], { value: NO_TOKEN });
    const ids = source.ndim === 2 ? source.long().repeat_interleave(batch / source.shape[0], 0) : null;
    const { repetition_penalty, no_repeat_ngram_size, encoder_no_repeat_ngram_size, sequence_bias } = settings;
    const runs =
      no_repeat_ngram_size + encoder_no_repeat_ngram_size + sequence_bias.length + settings.bad_words_ids.length;
    this.#settings = settings;
    this.#step = prompt.new_zeros([]);
    this.#processors = processorsFor({ settings, vocabulary, promptLength, steps, history, source: ids });
    this.#history = repetition_penalty !== 1 || runs > 0 || settings.return_timestamps ? history : null;
  }

  /** The scores after the settings' processors, from [batch, vocabulary] logits. */
  process(logits: Tensor): Tensor {
    return this.#processors.reduce((scores, process) => process(scores, this.#step), logits.float());
  }

  /** What is left of them to choose from. */
  narrow(given: Tensor): Tensor {
    const scores = this.#settings.do_sample ? narrowed(given, this.#settings) : given;
    return this.#settings.renormalize_logits ? scores.log_softmax(-1) : scores;
  }

  /** Chooses [batch, 1] tokens, and goes on to the next step. */
  choose(scores: Tensor): Tensor {
    const tokens = this.#settings.do_sample ? scores.softmax(-1).multinomial(1) : scores.argmax(-1, true);
    this.advance(tokens);
    return tokens;
  }

  /** In beam search, each new token follows the row that `parents` names. */
  advance(tokens: Tensor, parents?: Tensor): void {
    const earlier = this.#history?.get(":", "1:");
    if (earlier) this.#history?.copy_(torch.cat([parents ? earlier.index_select(0, parents) : earlier, tokens], 1));
    if (this.#processors.length > 0) this.#step.add_(1);
  }
}
