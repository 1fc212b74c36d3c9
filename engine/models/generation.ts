/** The loop that writes tokens. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { handOut, saveModes } from "../torch/tensor/blocks.ts";
import { bindContext } from "../torch/tensor/context.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { asUserCode, isBuiltIn, isLibraryScope, type RunStep, withSteps } from "../torch/tensor/scope.ts";
import { roomFor, StaticCache } from "./cache.ts";
import { DecodingStep } from "./decoding-step.ts";
import { endTokens, type GenerateOptions, type GenerationConfig, resolveSettings } from "./generation-config.ts";
import type { ModelInputs, ModelOutput } from "./inputs.ts";
import { Sampler } from "./sampling.ts";
import { whisperPrompts } from "./whisper-prompt.ts";
import * as torch from "../index.ts";

/** How many steps a GPU is given before the oldest one's token is awaited. Those past the end are thrown away. */
const STEPS_AHEAD = 4;
const USUAL_NEW_TOKENS = 20;

type Inputs = { [Name in keyof ModelInputs]?: ModelInputs[Name] | null };

export interface Writer {
  (inputs: Inputs): ModelOutput;
  readonly config: Readonly<Record<string, unknown>>;
  readonly generation_config: Readonly<Record<string, unknown>>;
  readonly device: Tensor["device"];
  /** Only a model with an encoder has it. */
  encode?(source: Tensor, attention_mask: Tensor | null): Tensor;
  /** What `torch.compile` wraps. */
  readonly _orig_mod?: Writer;
}

interface Start {
  readonly prompt: number[][];
  /** The model's inputs for the prompt, or for one new token in each sequence. */
  inputs(tokens: Tensor, cache: StaticCache): Inputs;
}

const repeatRows = <T>(rows: T[], times: number): T[] => rows.flatMap((row) => Array<T>(times).fill(row));
const idsOn = (device: Tensor["device"], rows: number[][]): Tensor =>
  torch.tensor(rows, { dtype: torch.int64, device });

async function rowsOf(name: string, tensor: Tensor): Promise<number[][]> {
  check(
    tensor instanceof torch.Tensor && tensor.ndim === 2 && tensor.numel() > 0,
    `generate: ${name} must be a tensor of shape [batch, tokens], with at least one token`,
  );
  check(name === "attention_mask" || !tensor.is_floating_point(), `generate: ${name} needs { dtype: torch.int64 }`);
  return ((await tensor.tolist()) as number[][]).map((row) => row.map(Number));
}

/** With no mask given, the padding token is padding, unless it also ends a text. */
function inferMask(ids: number[][], settings: GenerationConfig): number[][] {
  const padding = endTokens(settings).includes(settings.pad_token_id ?? NaN) ? null : settings.pad_token_id;
  return ids.map((row) => row.map((token) => Number(token !== padding)));
}

async function startDecoder(
  model: Writer,
  options: GenerateOptions,
  settings: GenerationConfig,
  step: RunStep,
): Promise<Start> {
  const { input_ids, attention_mask } = options;
  const { bos_token_id: start, num_return_sequences: times } = settings;
  check(!options.input_features && !options.decoder_input_ids, "generate: this model takes only input_ids");
  check(input_ids ?? start !== null, "generate needs input_ids, or a bos_token_id to start from");
  const ids = input_ids ? await rowsOf("input_ids", input_ids) : [[Number(start)]];
  const mask = attention_mask
    ? await rowsOf("attention_mask", attention_mask)
    : input_ids
      ? inferMask(ids, settings)
      : [[1]];
  check(
    mask.length === ids.length && mask[0].length === ids[0].length,
    "generate: attention_mask and input_ids differ in shape",
  );
  check(
    mask.every((row) => row.at(-1) !== 0),
    'generate: pad the prompts on the left ({ padding_side: "left" }), since new tokens follow the last one',
  );
  const prompt = repeatRows(ids, times);
  if (!mask.flat().includes(0)) return { prompt, inputs: (tokens) => ({ input_ids: tokens }) };

  // Padding takes no position, so each sequence counts its own.
  const { device } = model;
  const given = step(() => idsOn(device, repeatRows(mask, times)));
  const [positions, last] = step(() => [given.cumsum(1).sub(1).clamp_min(0), given.sum(1, true).sub(1)]);
  return {
    prompt,
    inputs: (tokens, cache) => ({
      input_ids: tokens,
      attention_mask: torch.nn.functional.pad(given, [0, cache.max_cache_len - given.shape[1]], { value: 1 }),
      position_ids: cache.get_seq_length() === 0 ? positions : last.add_(1),
    }),
  };
}

async function startEncoder(
  model: Writer,
  options: GenerateOptions,
  settings: GenerationConfig,
  step: RunStep,
): Promise<Start> {
  const { device, generation_config, config } = model;
  const { decoder_start_token_id: start, num_return_sequences: times } = settings;
  const source = options.input_features ?? options.input_ids;
  check(source instanceof torch.Tensor, "generate needs the encoder's input, as a tensor");
  check(start !== null, "generate needs a decoder_start_token_id");
  const isAudio = config.model_type === "whisper";
  const ids = isAudio || options.attention_mask ? null : await rowsOf("input_ids", source);
  const mask = isAudio ? null : (options.attention_mask ?? step(() => idsOn(device, inferMask(ids ?? [], settings))));
  const encode = (): Tensor | undefined => model.encode?.(source, mask);
  const encoded = step(() =>
    temporaries(() => (model.encode && isBuiltIn(model.encode) ? encode() : asUserCode(mask, encode))),
  ) as Tensor;
  const starts = Array.from({ length: source.shape[0] }, () => [start]);
  const firstLogits = (): Tensor =>
    step(() => model({ encoder_outputs: encoded, decoder_input_ids: idsOn(device, starts) }).logits.get(":", 0));
  let rows: number[][] = starts;
  if (options.decoder_input_ids) rows = await rowsOf("decoder_input_ids", options.decoder_input_ids);
  else if (isAudio)
    rows = await whisperPrompts({ ...config, ...generation_config }, settings, starts.length, firstLogits);
  if (!rows.some((row) => row[0] === start)) rows = rows.map((row) => [start, ...row]);
  const [encoder_outputs, attention_mask] = [encoded, mask].map((x) =>
    times > 1 ? step(() => x?.repeat_interleave(times, 0)) : x,
  );
  return {
    prompt: repeatRows(rows, times),
    inputs: (tokens) => ({ decoder_input_ids: tokens, encoder_outputs, attention_mask }),
  };
}

function countSteps({ config }: Writer, { max_new_tokens, max_length }: GenerationConfig, length: number): number {
  const limit = Number((config.model_type === "gpt2" ? config.n_positions : config.max_target_positions) ?? Infinity);
  const steps = max_new_tokens ?? (max_length ?? Math.min(length + USUAL_NEW_TOKENS, limit)) - length;
  check(
    steps > 0,
    () => `generate: the prompt of ${length} tokens leaves no room within a length of ${max_length ?? limit}`,
  );
  check(
    length + steps - 1 <= limit,
    () => `generate: the model has ${limit} positions, too few for a prompt of ${length} tokens and ${steps} new ones`,
  );
  return steps;
}

/** Gives the rows of the result. */
async function write(model: Writer, options: GenerateOptions, step: RunStep): Promise<number[][]> {
  const { device, config } = model;
  const { streamer, signal } = options;
  // The streamer is the caller's code, and runs in the caller's blocks.
  const show = bindContext((rows: number[][]) => streamer?.put(rows));
  const close = bindContext(() => streamer?.end?.());
  const settings = resolveSettings(config, model.generation_config, options);
  const eager = model._orig_mod ?? model;
  const { prompt, inputs } = await (model.encode ? startEncoder : startDecoder)(eager, options, settings, step);
  const steps = countSteps(model, settings, prompt[0].length);
  const cache = new StaticCache({ max_cache_len: roomFor(prompt[0].length + steps - 1) });
  let tokens = step(() => idsOn(device, prompt));
  const source = options.input_features ?? options.input_ids;
  const sampler = step(() => new Sampler(settings, tokens, { vocabulary: Number(config.vocab_size), steps, source }));
  const ends = endTokens(settings);
  const padding = settings.pad_token_id ?? ends[0];
  const written = prompt.map((): number[] => []);
  const hasEnded = prompt.map(() => false);
  const reads: Promise<unknown>[] = [];

  const choose = (last: Tensor): Tensor[] => {
    const { logits } = eager({ ...inputs(last, cache), past_key_values: cache, logits_to_keep: 1 });
    return [sampler.next(logits.select(1, 0))];
  };
  const decoding = new DecodingStep(model as unknown as torch.nn.Module, cache, choose, !settings.disable_compile);

  const queueStep = (index: number): void => {
    const previous = tokens;
    // The prompt runs once, so only the steps after it are worth compiling.
    [tokens] = index === 0 ? temporaries(() => choose(previous)) : decoding.run(previous);
    // A hook may have kept it.
    if (isLibraryScope(previous.scope)) previous.dispose();
    const read = tokens.tolist();
    // A failure is thrown when its turn comes, and not at all if the text ends first.
    read.catch(() => undefined);
    reads.push(read);
  };
  try {
    await show(prompt.map((row) => [...row]));
    for (let index = 0; index < steps && hasEnded.includes(false); index++) {
      signal?.throwIfAborted();
      while (reads.length < Math.min(steps, index + (device === "cpu" ? 1 : STEPS_AHEAD)))
        step(() => queueStep(reads.length));
      // The device knows nothing of endings: a sequence that has ended runs on there, and is padded here.
      const chosen = ((await reads[index]) as number[][]).map(([token], row) => (hasEnded[row] ? padding : token));
      chosen.forEach((token, row) => {
        written[row].push(token);
        hasEnded[row] ||= ends.includes(token);
      });
      if (streamer) await show(chosen.map((token) => [token]));
    }
  } finally {
    cache.reset();
  }
  await close();
  if (config.model_type !== "whisper") return prompt.map((row, index) => [...row, ...written[index]]);
  // transformers' Whisper gives the text alone, without the prompt and the end token.
  const texts = written.map((row) =>
    row.slice(
      0,
      [...row, ends[0]].findIndex((token) => ends.includes(token)),
    ),
  );
  const longest = Math.max(...texts.map((row) => row.length));
  return texts.map((row) => [...row, ...Array<number>(longest - row.length).fill(padding)]);
}

export function generate(model: Writer, options: GenerateOptions): Promise<Tensor> {
  const asCaller = saveModes();
  const writing = withSteps({ grad: false }, (step) => write(model, options, step));
  return handOut(writing.then((rows) => asCaller(() => idsOn(model.device, rows))));
}
