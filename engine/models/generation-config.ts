/** The settings of `generate`, under transformers' names. Each one that changes the tokens is honoured or refused. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import type { StaticCache } from "./cache.ts";
import { check_setting } from "./config.ts";

type Tokens = readonly number[];

export interface GenerationConfig {
  /** 20, unless this or `max_length` is given. */
  max_new_tokens: number | null;
  /** Counts the prompt too. */
  max_length: number | null;
  min_new_tokens: number;
  /** Counts the prompt too. `min_new_tokens` comes first. */
  min_length: number;
  do_sample: boolean;
  temperature: number;
  /** 0 keeps every token. Those that tie with the last one stay too. */
  top_k: number;
  top_p: number;
  /** Drops the tokens whose chance is below this share of the likeliest one's. */
  min_p: number;
  typical_p: number;
  epsilon_cutoff: number;
  eta_cutoff: number;
  repetition_penalty: number;
  /** Above 1, favours the tokens of the input. */
  encoder_repetition_penalty: number;
  no_repeat_ngram_size: number;
  encoder_no_repeat_ngram_size: number;
  /** Each bias is added to the logit of the token that would complete its sequence. */
  sequence_bias: readonly (readonly [tokens: Tokens, bias: number])[];
  bad_words_ids: readonly Tokens[];
  /** From `start` new tokens on, the end grows likelier. */
  exponential_decay_length_penalty: readonly [start: number, factor: number] | null;
  remove_invalid_values: boolean;
  num_return_sequences: number;
  /** Above 1, beam search. */
  num_beams: number;
  /** A beam's score is divided by its length to this power. */
  length_penalty: number;
  /** True ends the search with the first `num_beams` finished texts, and "never" only when none can be beaten. */
  early_stopping: boolean | "never";
  renormalize_logits: boolean;
  /** A sequence ends with the token that completes one of these. They need the `tokenizer`. */
  stop_strings: string | readonly string[];
  /** In seconds. */
  max_time: number | null;
  /** Gives a `GenerateOutput`, and not the tokens alone. */
  return_dict_in_generate: boolean;
  output_scores: boolean;
  output_logits: boolean;
  suppress_tokens: readonly number[];
  /** These are suppressed only as the first new token. */
  begin_suppress_tokens: readonly number[];
  forced_bos_token_id: number | null;
  forced_eos_token_id: number | readonly number[] | null;
  bos_token_id: number | null;
  eos_token_id: number | readonly number[] | null;
  pad_token_id: number | null;
  decoder_start_token_id: number | null;
  /** Runs each step eagerly. */
  disable_compile: boolean;
  /** For Whisper: a code or a name, such as "fr" or "french", or one for each recording. It is detected unless given. */
  language: string | readonly string[] | null;
  /** For Whisper, which also writes timestamps for any recording past its window. */
  return_timestamps: boolean;
  /** For Whisper: gives `{ sequences, segments }`. */
  return_segments: boolean;
  /** For Whisper: the token before the first timestamp's, and how late a window's first timestamp may be. */
  no_timestamps_token_id: number | null;
  max_initial_timestamp_index: number | null;
  /** For Whisper. */
  task: "transcribe" | "translate" | null;
}

export interface Streamer {
  /** Gets the prompt, and then each step's token: one list for each sequence of the batch. */
  put(tokens: number[][]): unknown;
  end?(): unknown;
}

/** Gets the [batch, tokens] so far and the next token's [batch, vocabulary] scores, and gives new scores. */
export type LogitsProcessor = (input_ids: Tensor, scores: Tensor) => Tensor | Promise<Tensor>;

type Verdict = boolean | readonly boolean[] | Tensor;
/** Says whether all the sequences have ended, or which. */
export type StoppingCriteria = (input_ids: Tensor) => Verdict | Promise<Verdict>;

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
  /** Is filled, and spares the next call the tokens that the prompts share with these. */
  past_key_values?: StaticCache | null;
  logits_processor?: readonly LogitsProcessor[] | null;
  stopping_criteria?: readonly StoppingCriteria[] | null;
  /** For `stop_strings`. */
  tokenizer?: { decode(ids: readonly number[], options: { clean_up_tokenization_spaces: boolean }): string } | null;
};

const DEFAULTS: GenerationConfig = {
  max_new_tokens: null,
  max_length: null,
  min_new_tokens: 0,
  min_length: 0,
  do_sample: false,
  temperature: 1,
  top_k: 50,
  top_p: 1,
  min_p: 0,
  typical_p: 1,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  repetition_penalty: 1,
  encoder_repetition_penalty: 1,
  no_repeat_ngram_size: 0,
  encoder_no_repeat_ngram_size: 0,
  sequence_bias: [],
  bad_words_ids: [],
  exponential_decay_length_penalty: null,
  remove_invalid_values: false,
  num_return_sequences: 1,
  num_beams: 1,
  length_penalty: 1,
  early_stopping: false,
  renormalize_logits: false,
  stop_strings: [],
  max_time: null,
  return_dict_in_generate: false,
  output_scores: false,
  output_logits: false,
  suppress_tokens: [],
  begin_suppress_tokens: [],
  forced_bos_token_id: null,
  forced_eos_token_id: null,
  bos_token_id: null,
  eos_token_id: null,
  pad_token_id: null,
  decoder_start_token_id: null,
  disable_compile: false,
  language: null,
  return_timestamps: false,
  return_segments: false,
  no_timestamps_token_id: null,
  max_initial_timestamp_index: null,
  task: null,
};

/** transformers' other ways to choose tokens, with the value that turns each off. */
const NOT_IMPLEMENTED: Record<string, unknown> = {
  num_beam_groups: 1,
  penalty_alpha: 0,
  top_h: null,
  guidance_scale: 1,
  dola_layers: null,
  constraints: null,
  force_words_ids: null,
  watermarking_config: null,
  token_healing: false,
  condition_on_prev_tokens: false,
  return_token_timestamps: false,
  no_speech_threshold: null,
  logprob_threshold: null,
  compression_ratio_threshold: null,
};
const WITHOUT_EFFECT = ["use_cache"];
const INPUTS = [
  "input_ids",
  "input_features",
  "attention_mask",
  "decoder_input_ids",
  "streamer",
  "signal",
  "past_key_values",
  "logits_processor",
  "stopping_criteria",
  "tokenizer",
];
const TOKEN_IDS = ["bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"];
/** transformers drops the older settings from a config that it is given, and takes these from it. */
const KEPT_IN_CONFIG =
  /^(m(ax|in)_new_tokens|min_p|top_h|sequence_bias|penalty_alpha|guidance_scale|stop_strings|max_time)$/;

type Loose = Readonly<Record<string, unknown>>;

/** The settings of `generate` among those of a config.json, where they were kept before there was a file for them. */
export const settingsIn = (config: Loose): Record<string, unknown> =>
  Object.fromEntries(
    Object.entries(config).filter(
      ([name, value]) =>
        value !== null &&
        !TOKEN_IDS.includes(name) &&
        (Object.hasOwn(DEFAULTS, name) || Object.hasOwn(NOT_IMPLEMENTED, name)),
    ),
  );

/** The `generation_config` of a model that is constructed from `config`. */
export function initialSettings(config: Loose): Record<string, unknown> {
  const isWhispers = (name: string): boolean => config.model_type === "whisper" && name.endsWith("suppress_tokens");
  const kept = Object.entries(settingsIn(config)).filter(([name]) => KEPT_IN_CONFIG.test(name) || isWhispers(name));
  return Object.fromEntries(kept);
}

/** The `generation_config` of a loaded model. As in transformers, the file replaces all that the config says. */
export function loadedSettings(config: Loose, file: Loose | null): Record<string, unknown> {
  if (!file) return settingsIn(config);
  const given = Object.entries(file).filter(([, value]) => value !== null);
  return { bos_token_id: null, eos_token_id: null, pad_token_id: null, ...Object.fromEntries(given) };
}

/** What a generation_config.json must hold for a model to write the same when it is loaded. Null if none is needed. */
export function savedSettings(config: Loose, stored: Loose): Loose | null {
  if (Object.keys({ ...stored, ...settingsIn(config) }).length === 0) return null;
  return { ...Object.fromEntries(TOKEN_IDS.map((name) => [name, config[name]])), ...stored };
}

function checkSettings(settings: GenerationConfig, vocabulary: number): void {
  const expect = (name: keyof GenerationConfig, holds: boolean, kind: string): void =>
    check(holds, () => `generate: ${name} must be ${kind}, not ${JSON.stringify(settings[name])}`);
  const isCount = (value: unknown, least = 0): boolean => Number.isInteger(value) && Number(value) >= least;
  const isList = (value: unknown, fits: (item: never) => boolean): boolean =>
    Array.isArray(value) && (value as never[]).every((item) => fits(item));
  const isSequence = (value: Tokens): boolean =>
    isList(value, (token) => isCount(token) && token < vocabulary) && value.length > 0;
  const tokens = `token ids below ${vocabulary}`;

  for (const name of Object.keys(DEFAULTS) as (keyof GenerationConfig)[])
    if (typeof DEFAULTS[name] === "number") expect(name, typeof settings[name] === "number", "a number");
  for (const name of ["bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"] as const)
    expect(name, isList([settings[name] ?? []].flat(), Number.isInteger), "a token id");
  for (const name of ["max_new_tokens", "max_length", "num_return_sequences", "num_beams"] as const)
    expect(name, isCount(settings[name] ?? 1, 1), "a positive whole number");
  for (const name of ["min_new_tokens", "min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"] as const)
    expect(name, isCount(settings[name]), "a whole number");
  for (const name of Object.keys(DEFAULTS) as (keyof GenerationConfig)[])
    if (typeof DEFAULTS[name] === "boolean" && !(name === "early_stopping" && settings[name] === "never"))
      expect(name, typeof settings[name] === "boolean", "true or false");
  expect(
    "stop_strings",
    isList([settings.stop_strings].flat(), (text) => typeof text === "string" && text !== ""),
    "texts",
  );
  expect("max_time", typeof (settings.max_time ?? 0) === "number", "a number of seconds");
  for (const name of ["repetition_penalty", "encoder_repetition_penalty"] as const)
    expect(name, settings[name] > 0, "above 0");
  for (const name of ["suppress_tokens", "begin_suppress_tokens"] as const)
    expect(name, isList(settings[name], Number.isInteger), "a list of token ids");
  for (const name of ["forced_bos_token_id", "forced_eos_token_id"] as const)
    expect(name, isSequence([settings[name] ?? 0].flat()), `among the ${tokens}`);
  const isBias = (pair: [Tokens, number]): boolean => isSequence(pair?.[0]) && typeof pair[1] === "number";
  expect("sequence_bias", isList(settings.sequence_bias, isBias), `a list of [${tokens}, bias]`);
  expect("bad_words_ids", isList(settings.bad_words_ids, isSequence), `a list of lists of ${tokens}`);
  const decay = settings.exponential_decay_length_penalty ?? [0, 1];
  expect("exponential_decay_length_penalty", isList(decay, Number.isFinite) && decay.length === 2, "[start, factor]");
  const { num_beams, do_sample, num_return_sequences } = settings;
  expect(
    "num_return_sequences",
    (do_sample && num_beams === 1) || num_return_sequences <= num_beams,
    num_beams > 1 ? "at most num_beams" : "1 without do_sample",
  );
  if (!settings.do_sample) return;
  expect("temperature", settings.temperature > 0, "above 0 (for the likeliest token, use do_sample: false)");
  expect("top_k", isCount(settings.top_k), "a whole number");
  for (const name of ["top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"] as const)
    expect(name, settings[name] >= 0 && settings[name] <= 1, "from 0 to 1");
}

/** The call's options come first, then the model's `generation_config`. Its config gives only the special tokens. */
export function resolveSettings(config: Loose, stored: Loose, options: Loose): GenerationConfig {
  const names = [...Object.keys(DEFAULTS), ...INPUTS];
  for (const name of Object.keys(options)) {
    check(
      names.includes(name) || Object.hasOwn(NOT_IMPLEMENTED, name) || WITHOUT_EFFECT.includes(name),
      () => `generate: unknown option "${name}"; its options are ${names.join(", ")}`,
    );
  }
  for (const name of ["logits_processor", "stopping_criteria"]) {
    const list = options[name] ?? [];
    check(
      Array.isArray(list) && list.every((item) => typeof item === "function"),
      `generate: ${name} must be a list of functions`,
    );
  }
  // Null turns off what a later source says.
  const given = (name: string): unknown =>
    [options[name], stored[name], TOKEN_IDS.includes(name) ? config[name] : null].find((value) => value !== undefined);
  const picked = Object.entries(DEFAULTS).map(([name, usual]) => [name, given(name) ?? usual]);
  const settings = Object.fromEntries(picked) as GenerationConfig;
  if (options.max_length && !options.max_new_tokens) settings.max_new_tokens = null;
  if ((given("min_new_tokens") ?? null) !== null) settings.min_length = 0;
  // Whisper samples at any temperature that the call gives.
  if (config.model_type === "whisper")
    settings.do_sample = (options.do_sample ?? Number(options.temperature) > 0) as boolean;

  const isIdle = { top_h: !settings.do_sample, penalty_alpha: settings.do_sample || settings.top_k <= 1 };
  for (const [name, off] of Object.entries(NOT_IMPLEMENTED))
    if (!Reflect.get(isIdle, name)) check_setting(name, given(name) ?? off, [off]);
  checkSettings(settings, Number(config.vocab_size));
  return settings;
}

export const endTokens = ({ eos_token_id }: GenerationConfig): number[] => [eos_token_id ?? []].flat();
