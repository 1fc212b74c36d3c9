/** What the plain loop and beam search share: the model with its cache, the sampler, and the user's callbacks. */
import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { describeValue, temporaries } from "../torch/tensor/index.ts";
import type { RunStep } from "../torch/tensor/scope.ts";
import { DynamicCache, StaticCache } from "./cache.ts";
import { DecodingStep, type StepBody } from "./decoding-step.ts";
import { endTokens, type GenerateOptions, type GenerationConfig } from "./generation-config.ts";
import { countSteps, idsOn, type Start, type Writer } from "./generation-start.ts";
import { Sampler } from "./sampling.ts";

type Rows = readonly (readonly number[])[];

/** One call of `generate`. */
export interface Call {
  readonly model: Writer;
  readonly options: GenerateOptions;
  readonly settings: GenerationConfig;
  readonly step: RunStep;
  /** Runs the user's code in the user's blocks. */
  readonly asCaller: RunStep;
}

/** How many of the prompts' first tokens a cache that was kept can stand for. The last one must run, for its logits. */
function sharedLength(cache: StaticCache, prompt: Rows): number {
  const lengths = cache.tokens.map((row, index) => {
    const differing = row.findIndex((token, place) => token !== prompt[index]?.[place]);
    return differing < 0 ? Infinity : differing;
  });
  const shared = Math.min(cache.get_seq_length(), prompt[0].length - 1, ...lengths);
  return cache.canKeep(shared) ? shared : 0;
}

export class Writing {
  readonly prompt: number[][];
  readonly steps: number;
  readonly cache: StaticCache;
  readonly sampler: Sampler;
  /** Of each step, where they are asked for. */
  readonly scores: Tensor[] = [];
  readonly logits: Tensor[] = [];
  readonly #start: Start;
  readonly #stops: string[];
  readonly #deadline: number;

  constructor(
    readonly call: Call,
    start: Start,
  ) {
    const { model, options, settings, step } = call;
    const { prompt } = (this.#start = start);
    const steps = (this.steps = countSteps(model, settings, prompt[0].length));
    const cache = (this.cache = options.past_key_values ?? new DynamicCache());
    check(
      cache instanceof StaticCache,
      () => `generate: past_key_values must be a DynamicCache, not ${describeValue(cache)}`,
    );
    this.prompt = prompt;
    this.#stops = [settings.stop_strings].flat();
    this.#deadline = performance.now() + 1000 * (settings.max_time ?? Infinity);
    check(this.#stops.length === 0 || options.tokenizer, "generate: stop_strings need the { tokenizer } too");
    const source = options.input_features ?? options.input_ids;
    const sizes = { vocabulary: Number(model.config.vocab_size), steps, source };
    this.sampler = step(() => new Sampler(settings, idsOn(model.device, prompt), sizes));
    step(() => {
      cache.reserve(prompt[0].length + steps - 1);
      cache.crop(sharedLength(cache, prompt));
    });
  }

  /**
   * Gives the function that runs the model and then `finish` on the last logits: for the prompt when it gets no
   * tokens, and else for those.
   */
  stepper(finish: (logits: Tensor) => Tensor[]): (tokens?: Tensor) => Tensor[] {
    const { call, cache, prompt } = this;
    const { model, settings } = call;
    const body: StepBody = (tokens) => {
      const inputs = { ...this.#start.inputs(tokens, cache), past_key_values: cache, logits_to_keep: 1 };
      return finish((model._orig_mod ?? model)(inputs).logits.select(1, 0));
    };
    const decoding = new DecodingStep(model as unknown as torch.nn.Module, cache, body, !settings.disable_compile);
    const unread = (): number[][] => prompt.map((row) => row.slice(cache.get_seq_length()));
    // The prompt runs once, so only the steps after it are worth compiling.
    return (tokens) => (tokens ? decoding.run(tokens) : temporaries(() => body(idsOn(model.device, unread()))));
  }

  /** `scores` after the user's processors, which get tensors of their own. */
  async userProcessed(rows: Rows, scores: Tensor): Promise<Tensor> {
    const { model, options, asCaller } = this.call;
    if (!options.logits_processor?.length) return scores;
    const ids = asCaller(() => idsOn(model.device, rows as number[][]));
    let result = asCaller(() => scores.clone());
    for (const process of options.logits_processor) {
      result = await asCaller(() => process(ids, result));
      check(
        result instanceof torch.Tensor && result.shape.join() === scores.shape.join(),
        () =>
          `generate: a logits_processor must give scores of shape [${scores.shape}], but gave ${describeValue(result)}`,
      );
    }
    return result;
  }

  /** Whether the last token completes a stop string, which may start in the prompt and end within that token. */
  #completesStop(row: readonly number[]): boolean {
    const { tokenizer } = this.call.options;
    return this.#stops.some((stop) => {
      // A character has up to three tokens, and the first token may lose a space.
      const tail = row.slice(-3 * stop.length - 2);
      const [before, text] = [tail.slice(0, -1), tail].map(
        (ids) => tokenizer?.decode(ids, { clean_up_tokenization_spaces: false }).replace(/\uFFFD+$/, "") ?? "",
      );
      return text.includes(stop, before.length - stop.length + 1);
    });
  }

  /** For each of these whole sequences, whether its last token ends it. */
  async haveEnded(rows: Rows): Promise<boolean[]> {
    const { model, options, settings, asCaller } = this.call;
    const [ends, isLate] = [endTokens(settings), performance.now() > this.#deadline];
    const verdicts = rows.map((row) => isLate || ends.includes(row[row.length - 1]) || this.#completesStop(row));
    for (const criteria of options.stopping_criteria ?? []) {
      const given = await asCaller(() => criteria(idsOn(model.device, rows as number[][])));
      const list = [given instanceof torch.Tensor ? await given.tolist() : given].flat();
      check(
        (list.length === 1 || list.length === rows.length) && list.every((verdict) => typeof verdict === "boolean"),
        () =>
          `generate: a stopping criterion must give a boolean, or one for each sequence, but gave ${describeValue(given)}`,
      );
      rows.forEach((_, row) => (verdicts[row] ||= list[row % list.length]));
    }
    return verdicts;
  }
}
