/** The loop that writes tokens. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { handOut, saveModes } from "../torch/tensor/blocks.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { isLibraryScope, withSteps } from "../torch/tensor/scope.ts";
import { searchBeams } from "./beam-search.ts";
import type { StaticCache } from "./cache.ts";
import { endTokens, type GenerateOptions, resolveSettings } from "./generation-config.ts";
import { idsOn, startDecoder, startEncoder, type Writer } from "./generation-start.ts";
import { type Segment, transcribe, windowOf } from "./whisper-segments.ts";
import { type Call, Writing } from "./writing.ts";

export interface GenerateOutput {
  readonly sequences: Tensor;
  /** With `output_scores`: each step's [batch, vocabulary], as they were chosen from. */
  readonly scores?: Tensor[];
  /** With `output_logits`: the same as the model gave them. */
  readonly logits?: Tensor[];
  /** Of beam search: each sequence's score, and for each of its new tokens the row of `scores` that it came from, or -1. */
  readonly sequences_scores?: Tensor;
  readonly beam_indices?: Tensor;
  /** Holds all but the last token, for the next call. Beam search and models with an encoder give none. */
  readonly past_key_values?: StaticCache;
  /** Of Whisper with timestamps: a list for each recording. */
  readonly segments?: Segment[][];
}

/** How many steps a GPU is given before the oldest one's token is awaited. Those past the end are thrown away. */
const STEPS_AHEAD = 4;

/** One token at a time, for each sequence alone. `rows` start as the prompts and grow, and so do the device's `own`. */
async function decode(writing: Writing, rows: number[][], own: number[][]): Promise<void> {
  const { call, steps, sampler } = writing;
  const { model, options, settings, step, asCaller } = call;
  const { streamer, signal } = options;
  const { output_scores, output_logits } = settings;
  // The user's processors come between the model and the choice, and see each token before the next is made.
  const isOpen = Boolean(options.logits_processor?.length);
  const choose = (processed: Tensor): Tensor[] => {
    const scores = sampler.narrow(processed);
    return [sampler.choose(scores), ...(output_scores ? [scores.clone()] : [])];
  };
  const run = writing.stepper((logits) => {
    const wide = logits.float();
    const processed = sampler.process(wide);
    return [...(isOpen ? [processed] : choose(processed)), ...(output_logits ? [wide.clone()] : [])];
  });
  // A hook may have kept it.
  const free = (tensor?: Tensor): unknown => isLibraryScope(tensor?.scope) && tensor?.dispose();
  const reads: Promise<number[][]>[] = [];
  let tokens: Tensor | undefined;
  const note = (results: Tensor[]): void => {
    free(tokens);
    [tokens] = results;
    if (output_scores) writing.scores.push(results[1]);
    if (output_logits) writing.logits.push(results[results.length - 1]);
    const read = step(() => results[0].tolist<number[][]>());
    // A failure is thrown when its turn comes, and not at all if the text ends first.
    read.catch(() => undefined);
    reads.push(read);
  };
  const ahead = model.device === "cpu" || isOpen ? 1 : STEPS_AHEAD;
  const padding = settings.pad_token_id ?? endTokens(settings).at(0);
  let hasEnded = rows.map(() => false);

  await asCaller(() => streamer?.put(rows.map((row) => [...row])));
  for (let index = 0; index < steps && hasEnded.includes(false); index++) {
    signal?.throwIfAborted();
    while (reads.length < Math.min(steps, index + ahead)) {
      const results = step(() => run(tokens));
      if (!isOpen) note(results);
      else {
        const changed = await writing.userProcessed(rows, results[0]);
        note([...step(() => temporaries(() => choose(changed))), ...results.slice(1)]);
        free(results[0]);
      }
    }
    // The device knows nothing of endings: a sequence that has ended runs on there, and is padded here.
    const made = (await reads[index]).flat();
    const chosen = made.map((token, row) => (hasEnded[row] ? (padding ?? token) : token));
    made.forEach((token, row) => own[row].push(token));
    chosen.forEach((token, row) => rows[row].push(token));
    if (streamer) await asCaller(() => streamer.put(chosen.map((token) => [token])));
    const verdicts = await writing.haveEnded(rows);
    hasEnded = hasEnded.map((had, row) => had || verdicts[row]);
  }
  await asCaller(() => streamer?.end?.());
}

function padded(rows: readonly (readonly number[])[], padding: number): number[][] {
  const longest = Math.max(...rows.map((row) => row.length));
  return rows.map((row) => [...row, ...Array<number>(longest - row.length).fill(padding)]);
}

interface Written extends Omit<GenerateOutput, "sequences"> {
  readonly prompt: number[][];
  /** The prompts' tokens too. */
  readonly rows: readonly (readonly number[])[];
}

async function write(call: Call): Promise<Written> {
  const { model, options, settings, step, asCaller } = call;
  const { num_beams, return_dict_in_generate: isDetailed } = settings;
  for (const name of ["streamer", "past_key_values"] as const)
    check(num_beams === 1 || !options[name], `generate: beam search takes no ${name}`);
  const start = await (model.encode ? startEncoder : startDecoder)(model._orig_mod ?? model, options, settings, step);
  const writing = new Writing(call, start);
  const { prompt, cache } = writing;
  const details = (count: number): Pick<Written, "scores" | "logits"> => {
    const handed = (all: Tensor[]): Tensor[] => all.slice(0, count).map((tensor) => asCaller(() => tensor.clone()));
    return {
      ...(settings.output_scores && { scores: handed(writing.scores) }),
      ...(settings.output_logits && { logits: handed(writing.logits) }),
    };
  };
  const [rows, own] = [0, 1].map(() => prompt.map((row) => [...row]));
  const shared = cache.get_seq_length();
  let keepsCache = Boolean(options.past_key_values);
  try {
    if (num_beams > 1) {
      const beams = await searchBeams(writing);
      const more = isDetailed && {
        ...details(Infinity),
        sequences_scores: asCaller(() =>
          torch.tensor(
            Float32Array.from(beams, ({ score }) => score),
            { device: model.device },
          ),
        ),
        beam_indices: asCaller(() =>
          idsOn(
            model.device,
            padded(
              beams.map(({ parents }) => parents),
              -1,
            ),
          ),
        ),
      };
      return { prompt, rows: beams.map(({ tokens }) => tokens), ...more };
    }
    await decode(writing, rows, own);
    keepsCache ||= isDetailed && !model.encode;
    return {
      prompt,
      rows,
      ...details(rows[0].length - prompt[0].length),
      ...(keepsCache && { past_key_values: cache }),
    };
  } finally {
    if (!keepsCache) cache.reset();
    else {
      // It has taken steps past the end too. Before the first token, nothing says that every layer has run.
      cache.tokens = own;
      const length = own[0].length > prompt[0].length ? own[0].length - 1 : shared;
      step(() => cache.crop(cache.canKeep(length) ? length : 0));
    }
  }
}

/** transformers' Whisper gives the text alone, without the prompt and the end token. */
function textsOf({ prompt, rows }: Written, { settings }: Call): number[][] {
  const ends = endTokens(settings);
  return rows.map((row) => {
    const text = row.slice(prompt[0].length);
    const end = text.findIndex((token) => ends.includes(token));
    return end < 0 ? text : text.slice(0, end);
  });
}

async function respond(call: Call): Promise<Tensor | GenerateOutput> {
  const { model, options, settings, asCaller } = call;
  const features = options.input_features ?? options.input_ids;
  const isAudio = model.config.model_type === "whisper";
  const isLong = isAudio && features instanceof torch.Tensor && features.size(-1) > windowOf(call);
  check(!isLong || options.return_timestamps !== false, "generate: a recording past Whisper's window needs timestamps");
  check(isAudio || !settings.return_timestamps, "generate: only Whisper has return_timestamps");
  settings.return_timestamps ||= isLong || (isAudio && settings.return_segments && options.return_timestamps !== false);
  const finish = (rows: Written["rows"], more: Omit<GenerateOutput, "sequences">): Tensor | GenerateOutput => {
    // transformers' beam search takes a padding token of 0 for none.
    const given = settings.num_beams > 1 ? settings.pad_token_id || null : settings.pad_token_id;
    const padding = given ?? endTokens(settings).at(0) ?? -1;
    const sequences = asCaller(() => idsOn(model.device, padded(rows, padding)));
    return settings.return_dict_in_generate || settings.return_segments ? { sequences, ...more } : sequences;
  };
  if (!settings.return_timestamps) {
    const written = await write(call);
    const { prompt: _, rows, ...more } = written;
    return finish(isAudio && !settings.return_dict_in_generate ? textsOf(written, call) : rows, more);
  }
  check(
    features instanceof torch.Tensor && features.ndim === 3,
    "generate needs input_features of [recordings, mels, frames]",
  );
  check(!settings.output_scores && !settings.output_logits, "generate: with timestamps there are no scores or logits");
  const segments = await transcribe(call, features, (input_features, prompts) =>
    // What each window makes is freed before the next.
    asCaller(() =>
      withSteps({ grad: false }, async (step) => {
        const decoder_input_ids = prompts ? step(() => idsOn(model.device, prompts)) : options.decoder_input_ids;
        const written = await write({ ...call, step, options: { ...options, input_features, decoder_input_ids } });
        return {
          prompts: written.prompt.filter((_, row) => row % settings.num_beams === 0),
          texts: textsOf(written, call),
        };
      }),
    ),
  );
  return finish(
    segments.map((own) => own.flatMap(({ tokens }) => tokens)),
    { segments },
  );
}

export function generate(model: Writer, options: GenerateOptions): Promise<Tensor | GenerateOutput> {
  const asCaller = saveModes();
  return handOut(
    withSteps({ grad: false }, async (step) => {
      const settings = resolveSettings(model.config, model.generation_config, options);
      // Without the dictionary nobody would see them.
      if (!settings.return_dict_in_generate) settings.output_scores = settings.output_logits = false;
      return respond({ model, options, settings, step, asCaller });
    }),
  );
}
