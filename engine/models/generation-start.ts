/** What `generate` starts from: the prompts, an encoder's result, and the number of steps. */
import { check } from "../core/errors.ts";
import type { Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { asUserCode, isBuiltIn, type RunStep } from "../torch/tensor/scope.ts";
import type { StaticCache } from "./cache.ts";
import { endTokens, type GenerateOptions, type GenerationConfig } from "./generation-config.ts";
import type { ModelInputs, ModelOutput } from "./inputs.ts";
import { whisperPrompts } from "./whisper-prompt.ts";
import * as torch from "../index.ts";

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

export interface Start {
  readonly prompt: number[][];
  /** The model's inputs for what the cache lacks of the prompt, or for one new token in each sequence. */
  inputs(this: void, tokens: Tensor, cache: StaticCache): Inputs;
}

const repeatRows = <T>(rows: T[], times: number): T[] => rows.flatMap((row) => Array<T>(times).fill(row));
/** How many rows each prompt gets. */
const copiesOf = ({ num_beams, num_return_sequences }: GenerationConfig): number =>
  num_beams > 1 ? num_beams : num_return_sequences;
export const idsOn = (device: Tensor["device"], rows: number[][]): Tensor =>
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

export async function startDecoder(
  model: Writer,
  options: GenerateOptions,
  settings: GenerationConfig,
  step: RunStep,
): Promise<Start> {
  const { input_ids, attention_mask } = options;
  const [start, times] = [settings.bos_token_id, copiesOf(settings)];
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
      position_ids:
        cache.get_seq_length() < given.size(1)
          ? positions.narrow(1, cache.get_seq_length(), tokens.size(1))
          : last.add_(1),
    }),
  };
}

export async function startEncoder(
  model: Writer,
  options: GenerateOptions,
  settings: GenerationConfig,
  step: RunStep,
): Promise<Start> {
  const { device, generation_config, config } = model;
  const [start, times] = [settings.decoder_start_token_id, copiesOf(settings)];
  const source = options.input_features ?? options.input_ids;
  check(source instanceof torch.Tensor, "generate needs the encoder's input, as a tensor");
  check(start !== null, "generate needs a decoder_start_token_id");
  check(!options.past_key_values, "generate: a model with an encoder takes no past_key_values");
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

export function countSteps(
  { config }: Writer,
  { max_new_tokens, max_length }: GenerationConfig,
  length: number,
): number {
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
