/** The settings of `generate`, under transformers' names. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { check_setting } from "./config.ts";

export interface GenerationConfig {
  /** 20, unless this or `max_length` is given. */
  max_new_tokens: number | null;
  /** Counts the prompt too. */
  max_length: number | null;
  min_new_tokens: number;
  do_sample: boolean;
  temperature: number;
  /** 0 keeps every token. */
  top_k: number;
  top_p: number;
  repetition_penalty: number;
  num_return_sequences: number;
  suppress_tokens: readonly number[];
  /** These are suppressed only as the first new token. */
  begin_suppress_tokens: readonly number[];
  bos_token_id: number | null;
  eos_token_id: number | readonly number[] | null;
  pad_token_id: number | null;
  decoder_start_token_id: number | null;
  /** For Whisper: a code such as "fr". It is detected unless given. */
  language: string | null;
  /** For Whisper. */
  task: "transcribe" | "translate" | null;
}

export interface Streamer {
  /** Gets the prompt, and then each step's token: one list for each sequence of the batch. */
  put(tokens: number[][]): unknown;
  end?(): unknown;
}

export type GenerateOptions = { [Name in keyof GenerationConfig]?: GenerationConfig[Name] | null } & {
  input_ids?: Tensor;
  input_features?: Tensor;
  /** A decoder's prompts are padded on the left. */
  attention_mask?: Tensor | null;
  decoder_input_ids?: Tensor | null;
  streamer?: Streamer | null;
  signal?: AbortSignal | null;
  /** Has no effect: the cache is always used, and changes no token. */
  use_cache?: boolean;
};

const DEFAULTS: GenerationConfig = {
  max_new_tokens: null,
  max_length: null,
  min_new_tokens: 0,
  do_sample: false,
  temperature: 1,
  top_k: 50,
  top_p: 1,
  repetition_penalty: 1,
  num_return_sequences: 1,
  suppress_tokens: [],
  begin_suppress_tokens: [],
  bos_token_id: null,
  eos_token_id: null,
  pad_token_id: null,
  decoder_start_token_id: null,
  language: null,
  task: null,
};

/** transformers' other ways to choose tokens, with the value that turns each off. */
const NOT_IMPLEMENTED: Record<string, unknown> = {
  num_beams: 1,
  min_length: 0,
  no_repeat_ngram_size: 0,
  typical_p: 1,
  min_p: 0,
  penalty_alpha: 0,
  bad_words_ids: null,
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  return_timestamps: false,
};
const INPUTS = [
  "input_ids",
  "input_features",
  "attention_mask",
  "decoder_input_ids",
  "streamer",
  "signal",
  "use_cache",
];

type Loose = Readonly<Record<string, unknown>>;

/** The call's options come first, then the model's generation_config.json, then its config.json. */
export function resolveSettings(config: Loose, stored: Loose, options: Loose): GenerationConfig {
  for (const name of Object.keys(options)) {
    check(
      name in DEFAULTS || name in NOT_IMPLEMENTED || INPUTS.includes(name),
      () => `generate: unknown option "${name}"; its options are ${[...Object.keys(DEFAULTS), ...INPUTS].join(", ")}`,
    );
  }
  const pick = (name: string, usual: unknown): unknown =>
    options[name] === null ? usual : (options[name] ?? stored[name] ?? config[name] ?? usual);
  for (const [name, off] of Object.entries(NOT_IMPLEMENTED)) check_setting(name, pick(name, off), [off]);
  const picked = Object.entries(DEFAULTS).map(([name, usual]) => [name, pick(name, usual)]);
  const settings = Object.fromEntries(picked) as GenerationConfig;
  if (options.max_length && !options.max_new_tokens) settings.max_new_tokens = null;

  const expect = (name: keyof GenerationConfig, holds: boolean, kind: string): void =>
    check(holds, () => `generate: ${name} must be ${kind}, not ${JSON.stringify(settings[name])}`);
  const isCount = (value: unknown, least: number): boolean => Number.isInteger(value) && Number(value) >= least;
  for (const name of ["max_new_tokens", "max_length", "num_return_sequences"] as const)
    expect(name, isCount(settings[name] ?? 1, 1), "a positive whole number");
  for (const name of ["min_new_tokens", "top_k"] as const) expect(name, isCount(settings[name], 0), "a whole number");
  const { do_sample, temperature, top_p, repetition_penalty, num_return_sequences } = settings;
  expect("do_sample", typeof do_sample === "boolean", "true or false");
  expect("temperature", !do_sample || temperature > 0, "above 0 (for the likeliest token, use do_sample: false)");
  expect("top_p", top_p >= 0 && top_p <= 1, "from 0 to 1");
  expect("repetition_penalty", repetition_penalty > 0, "above 0");
  expect("num_return_sequences", do_sample || num_return_sequences === 1, "1 without do_sample");
  return settings;
}

export const endTokens = ({ eos_token_id }: GenerationConfig): number[] => [eos_token_id ?? []].flat();
