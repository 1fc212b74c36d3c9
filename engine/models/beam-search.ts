/** Beam search, as transformers does it. The device finds each step's best continuations, and the host keeps the books. */
import * as torch from "../index.ts";
import type { Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { isLibraryScope } from "../torch/tensor/scope.ts";
import { endTokens, type GenerationConfig } from "./generation-config.ts";
import { idsOn } from "./generation-start.ts";
import type { Writing } from "./writing.ts";

export interface Beam {
  /** The prompt's too. */
  readonly tokens: readonly number[];
  /** For each new token, the row of the batch that it followed. */
  readonly parents: readonly number[];
  readonly score: number;
}

/** Puts a beam out of the running, and stays finite when more is added. */
const HOPELESS = -1e9;

/** The search for one prompt. */
class Search {
  running: Beam[];
  /** The best first, with their lengths' penalties. */
  finished: Beam[] = [];
  /** Whether no running beam is expected to beat the finished ones. */
  isSettled = false;

  constructor(
    tokens: readonly number[],
    private readonly settings: GenerationConfig,
    private readonly steps: number,
  ) {
    // All start alike, so only one may count.
    this.running = Array.from({ length: settings.num_beams }, (_, beam) => ({
      tokens,
      parents: [],
      score: beam && HOPELESS,
    }));
  }

  get isFull(): boolean {
    return this.finished.length === this.settings.num_beams;
  }

  advance(candidates: readonly Beam[], ended: readonly boolean[]): void {
    const { num_beams, length_penalty, early_stopping } = this.settings;
    const best = (beams: Beam[]): Beam[] => beams.sort((a, b) => b.score - a.score || 0).slice(0, num_beams);
    const count = candidates[0].parents.length;
    const penalized = (score: number, length: number): number => Math.fround(score / length ** length_penalty);
    if (!this.isSettled && !(this.isFull && early_stopping === true)) {
      const complete = candidates.filter((_, rank) => ended[rank] && rank < num_beams);
      this.finished = best([
        ...this.finished,
        ...complete.map((beam) => ({ ...beam, score: penalized(beam.score, count) })),
      ]);
    }
    this.running = best(
      candidates.map((beam, rank) => (ended[rank] ? { ...beam, score: beam.score + HOPELESS } : beam)),
    );
    const hope = penalized(
      this.running[0].score,
      early_stopping === "never" && length_penalty > 0 ? this.steps : count,
    );
    this.isSettled ||= this.isFull && hope <= this.finished[num_beams - 1].score;
  }
}

/** The best `num_return_sequences` of each prompt. */
export async function searchBeams(writing: Writing): Promise<Beam[]> {
  const { call, prompt, steps, sampler, cache } = writing;
  const { model, settings, step, options } = call;
  const { num_beams: width, do_sample } = settings;
  const { device } = model;
  const searches = prompt.filter((_, row) => row % width === 0).map((tokens) => new Search(tokens, settings, steps));
  // Enough that `width` of them go on, however many end.
  const wanted = Math.max(2, 1 + endTokens(settings).length) * width;
  const run = writing.stepper((logits) => {
    const wide = logits.float();
    return [sampler.process(wide.log_softmax(-1)), wide];
  });
  const bestOf = (scores: Tensor, beams: readonly Beam[]): Tensor[] => {
    const sofar = torch.tensor(
      Float32Array.from(beams, ({ score }) => score),
      { device },
    );
    const totals = scores.add(sofar.unsqueeze(1)).view(searches.length, -1);
    // The largest after Gumbel noise are a draw without replacement.
    const keys = do_sample ? totals.sub(torch.empty_like(totals).exponential_().log()) : totals;
    const { indices } = keys.topk(Math.min(wanted, totals.size(1)));
    return [totals.gather(1, indices), indices];
  };

  let tokens: Tensor | undefined;
  for (let index = 0; index < steps; index++) {
    options.signal?.throwIfAborted();
    const beams = searches.flatMap(({ running }) => running);
    const [processed, logits] = step(() => run(tokens));
    const vocabulary = logits.size(1);
    const changed = await writing.userProcessed(
      beams.map((beam) => beam.tokens),
      processed,
    );
    const [scores, ...best] = step(() =>
      temporaries(() => {
        const narrowed = sampler.narrow(changed);
        return [narrowed, ...bestOf(narrowed, beams)];
      }),
    );
    const [totals, places] = await Promise.all(best.map((tensor) => tensor.tolist<number[][]>()));
    if (settings.output_scores) writing.scores.push(step(() => scores.clone()));
    if (settings.output_logits) writing.logits.push(step(() => logits.clone()));
    for (const tensor of [processed, logits, scores, ...best]) if (isLibraryScope(tensor.scope)) tensor.dispose();

    const candidates = places.flatMap((row, search) =>
      row.map((place, rank): Beam => {
        const parent = search * width + Math.floor(place / vocabulary);
        const { tokens: earlier, parents } = beams[parent];
        return { tokens: [...earlier, place % vocabulary], parents: [...parents, parent], score: totals[search][rank] };
      }),
    );
    const ended = (await writing.haveEnded(candidates.map((beam) => beam.tokens))).map(
      (ends) => ends || index + 1 === steps,
    );
    const each = places[0].length;
    searches.forEach((search, at) =>
      search.advance(
        ...([candidates, ended].map((all) => all.slice(at * each, (at + 1) * each)) as [Beam[], boolean[]]),
      ),
    );
    const isEnough = settings.early_stopping === true && searches.every(({ isFull }) => isFull);
    if (isEnough || searches.every(({ isSettled }) => isSettled) || !ended.includes(false)) break;

    const running = searches.flatMap((search) => search.running);
    tokens = step(() =>
      temporaries(() => {
        const next = idsOn(
          device,
          running.map((beam) => beam.tokens.slice(-1)),
        );
        const parents = idsOn(device, [running.map((beam) => beam.parents[index])]).get(0);
        cache.reorder_cache(parents);
        sampler.advance(next, parents);
        return next;
      }),
    );
  }
  return searches.flatMap(({ finished }) => finished.slice(0, settings.num_return_sequences));
}
