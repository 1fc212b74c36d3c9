/** What `generate` does to the logits before it chooses, in transformers' order. No step reads from the device. */
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { endTokens, type GenerationConfig } from "./generation-config.ts";

/** What stands in a history before the prompt. */
export const NO_TOKEN = -1;
const LARGEST = torch.finfo(torch.float32).max;

export interface Writing {
  readonly settings: GenerationConfig;
  readonly vocabulary: number;
  readonly promptLength: number;
  readonly steps: number;
  /** [batch, places]: all tokens so far, against the right edge, so that every step has the same shapes. */
  readonly history: Tensor;
  /** [batch, tokens]: the encoder's input, or else the prompt. Null for audio. */
  readonly source: Tensor | null;
}

/** From logits of [batch, vocabulary] to new ones. The count of steps is a tensor, so that one recording serves them all. */
export type Processor = (logits: Tensor, step: Tensor) => Tensor;

const lastOf = (history: Tensor, count: number): Tensor => history.narrow(1, history.shape[1] - count, count);

function flagsOf({ vocabulary, history }: Writing, tokens: readonly number[]): Tensor {
  const flags = new Uint8Array(vocabulary);
  for (const token of tokens) flags[token] = 1;
  return torch.tensor(flags, { dtype: torch.bool, device: history.device });
}

/** [batch, vocabulary]: which tokens are among `tokens`. */
function presence({ vocabulary }: Writing, tokens: Tensor): Tensor {
  const flags = torch.zeros([tokens.shape[0], vocabulary + 1], { dtype: torch.bool, device: tokens.device });
  return flags.scatter_(1, tokens.sub(NO_TOKEN), 1).narrow(1, 1, vocabulary);
}

function biasSequences(writing: Writing, given: GenerationConfig["sequence_bias"]): Processor | null {
  const { history, promptLength, steps } = writing;
  // The last bias of a sequence counts.
  const distinct = new Map(given.map((pair) => [pair[0].join(), pair]));
  const pairs = [...distinct.values()].filter(([tokens]) => tokens.length < promptLength + steps);
  if (pairs.length === 0) return null;
  const { device } = history;
  const width = pairs.reduce((most, [tokens]) => Math.max(most, tokens.length), 2);
  const padded = pairs.map(([tokens]) => [...Array<number>(width - tokens.length).fill(NO_TOKEN), ...tokens]);
  const sequences = torch.tensor(padded, { dtype: torch.int64, device });
  const biases = torch.tensor(
    Float32Array.from(pairs, ([, bias]) => bias),
    { device },
  );
  return (logits, step) => {
    const starts = sequences.narrow(1, 0, width - 1);
    const follows = lastOf(history, width - 1)
      .unsqueeze(1)
      .eq(starts)
      .logical_or(starts.eq(NO_TOKEN))
      .all(-1);
    // transformers passes over a sequence that is longer than the text so far.
    const fits = sequences.ne(NO_TOKEN).sum(1).le(step.add(promptLength));
    return logits.index_add(1, sequences.select(1, width - 1), biases.where(follows.logical_and(fits), 0));
  };
}

function penalize(writing: Writing, tokens: Tensor | null, penalty: number): Processor | null {
  if (penalty === 1 || !tokens) return null;
  return (logits) =>
    logits.mul(penalty).where(logits.lt(0), logits.div(penalty)).where(presence(writing, tokens), logits);
}

/** Bans each token that would complete a run of `size` that `text` has. */
function banRepeats(writing: Writing, text: Tensor | null, size: number): Processor | null {
  const { history } = writing;
  if (size === 0 || !text || size > Math.min(text.shape[1], history.shape[1])) return null;
  return (logits) => {
    const runs = text.unfold(1, size, 1);
    let last = runs.select(2, size - 1);
    if (size > 1) {
      const matches = runs.narrow(2, 0, size - 1).eq(lastOf(history, size - 1).unsqueeze(1));
      last = last.where(matches.all(-1), NO_TOKEN);
    }
    return logits.masked_fill(presence(writing, last), -Infinity);
  };
}

function ban(writing: Writing, tokens: readonly number[], when?: (step: Tensor) => Tensor): Processor | null {
  if (tokens.length === 0) return null;
  const flags = flagsOf(writing, tokens);
  return (logits, step) => logits.masked_fill(when ? flags.logical_and(when(step)) : flags, -Infinity);
}

function force(writing: Writing, tokens: number | readonly number[] | null, at: number): Processor | null {
  if (tokens === null) return null;
  const flags = flagsOf(writing, [tokens].flat());
  return (logits, step) => torch.zeros_like(logits).where(flags, -Infinity).where(step.eq(at), logits);
}

function hastenEnd(writing: Writing): Processor | null {
  const { settings } = writing;
  if (!settings.exponential_decay_length_penalty) return null;
  const [start, factor] = settings.exponential_decay_length_penalty;
  const ends = flagsOf(writing, endTokens(settings));
  return (logits, step) => {
    const gain = step.sub(start).clamp_min(0).float().mul(Math.log(factor)).expm1();
    const raised = logits.add(logits.abs().mul(gain));
    return raised.where(ends.logical_and(logits.isfinite()), logits);
  };
}

/** Whisper's timestamps come first, in pairs, in order, and wherever together they are likelier than any text. */
function ruleTimestamps({ settings, history, vocabulary }: Writing): Processor | null {
  const { return_timestamps, no_timestamps_token_id: plain, max_initial_timestamp_index: latestStart } = settings;
  if (!return_timestamps || plain === null) return null;
  return (logits, step) => {
    const token = torch.arange(vocabulary, { device: history.device });
    const isTime = token.gt(plain);
    const [before, last] = lastOf(history, 2).gt(plain).split(1, 1);
    const isPaired = last.logical_and(before.logical_or(step.lt(2)));
    const isOpen = last.logical_and(isPaired.logical_not());
    // A segment may start where the last one ended, but must not be empty.
    const earliest = history.amax(1, true).add(isOpen.logical_not());
    const isBadStart = isTime.logical_not().logical_or(token.gt(plain + 1 + (latestStart ?? vocabulary)));
    const banned = [
      isTime.logical_and(isPaired.logical_or(token.lt(earliest))),
      isOpen.logical_and(token.lt(endTokens(settings)[0] ?? 0)),
      isBadStart.logical_and(step.eq(0)),
    ].reduce((a, b) => a.logical_or(b), token.eq(plain));
    const scores = logits.masked_fill(banned, -Infinity);
    const [text, times] = scores.split([plain + 1, vocabulary - plain - 1], 1);
    return scores.masked_fill(
      times.logsumexp(1, true).gt(text.amax(1, true)).logical_and(isTime.logical_not()),
      -Infinity,
    );
  };
}

export function processorsFor(writing: Writing): Processor[] {
  const { settings, history, source, promptLength, steps } = writing;
  const ends = endTokens(settings);
  const badWords = settings.bad_words_ids.filter((word) => word.length > 1 || !ends.includes(word[0]));
  const fewest = Math.max(settings.min_new_tokens, settings.min_length - promptLength);
  const firstFree = promptLength === 1 && settings.forced_bos_token_id !== null ? 1 : 0;
  const processors: (Processor | null)[] = [
    biasSequences(writing, settings.sequence_bias),
    penalize(writing, source, 1 / settings.encoder_repetition_penalty),
    penalize(writing, history, settings.repetition_penalty),
    banRepeats(writing, history, settings.no_repeat_ngram_size),
    banRepeats(writing, source, settings.encoder_no_repeat_ngram_size),
    biasSequences(
      writing,
      badWords.map((word) => [word, -Infinity]),
    ),
    ban(writing, fewest > 0 ? ends : [], (step) => step.lt(fewest)),
    force(writing, settings.forced_bos_token_id, 1 - promptLength),
    force(writing, settings.forced_eos_token_id, steps - 1),
    settings.remove_invalid_values ? (logits) => logits.nan_to_num(0, LARGEST, -LARGEST) : null,
    hastenEnd(writing),
    ban(writing, settings.suppress_tokens),
    ban(writing, settings.begin_suppress_tokens, (step) => step.eq(firstFree)),
    ruleTimestamps(writing),
  ];
  return processors.filter((processor) => processor !== null);
}
