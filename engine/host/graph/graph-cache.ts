/** The graphs of one compiled function, and the account of why each was compiled. */
import type { NoticeArtifact, Origin } from "../../core/artifacts.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { OutOfMemoryError } from "../../core/errors.ts";
import { currentOrigin, emit, siteOnStack } from "../../core/events.ts";
import { runProgram } from "../dispatch/apply.ts";
import { autotune } from "../dispatch/autotune.ts";
import { type BoundPlan, type Invocation, prepare } from "../dispatch/executor.ts";
import { stepPlansOf } from "../dispatch/step-graph.ts";
import type { StepRole } from "../tensor/modes.ts";
import { type Located, Storage } from "../tensor/storage.ts";
import type { Forecast } from "./head-start.ts";
import type { Recipe } from "./recipe.ts";
import { explainRecompile, type Precedent, precedentOf } from "./recompiles.ts";
import { replayCalls } from "./replay.ts";
import type { Segment } from "./segment.ts";
import { match } from "./symbols.ts";
import { TrieNode } from "./trie.ts";
import { compileVariant, type Variant, type VariantOptions } from "./variant.ts";
import { type PreparedHalf, prepareHalves } from "./warmup.ts";

/** Past these, the function runs eagerly: the recompiles of one of its segments, and the compiles of all of them. */
export const config = { recompile_limit: 8, accumulated_recompile_limit: 256 };

export const COMPILED_NODE = "CompiledFunctionBackward";

export interface CacheOptions extends VariantOptions {
  /** A name, or what the front end has in the compiler's place: it gives a function that runs such segments. */
  readonly backend: string | ((segment: Segment, results: readonly number[]) => SegmentRunner);
  readonly mode: string;
}

export type SegmentRunner = (segment: Segment) => void;

/** One run of a segment as a compiled graph. */
export interface GraphRun {
  readonly segment: Segment;
  readonly results: readonly number[];
  readonly variant: Variant;
  readonly invocation: Invocation;
}

export interface CompiledGraph {
  readonly variant: Variant;
  /** Its plans at the sizes that it was compiled for. */
  halves(): PreparedHalf[];
}

/** The same layouts over storages that hold nothing, which can be kept without keeping memory. */
function outline(inputs: readonly Located[], { copies }: Variant): Located[] {
  const storages = new Map<Storage, Storage>();
  const own = inputs.map(({ storage, geometry, offset }) => ({
    storage: memoize(storages, storage, () => new Storage(storage.device, storage.dtype)),
    geometry,
    offset,
  }));
  const halves = new Map<Storage, Storage>();
  const copyOf = ({ storage, ...layout }: Located, dtype: DType): Located => ({
    ...layout,
    storage: memoize(halves, storage, () => new Storage(storage.device, dtype)),
  });
  return [...own, ...copies.map(({ input, dtype }) => copyOf(own[input], dtype))];
}

export class GraphCache {
  readonly root = new TrieNode();
  readonly notices: NoticeArtifact[] = [];
  readonly graphs: CompiledGraph[] = [];
  /** Set once it has compiled too often. */
  exhausted = false;
  /** Counts the tensors that were not stored, and had to be computed after all. */
  escapes = 0;
  /** Of the last call's first graph. */
  forecast: Forecast | undefined;
  /** Those that hold copies of what the last call overwrote. */
  readonly protectedRecipes: Recipe[] = [];
  /** For the first segment of a call, the second and so on: its compiles. */
  private readonly precedents = new Map<number, Precedent[]>();
  private readonly runners = new WeakMap<TrieNode, BoundedCache<string, SegmentRunner>>();
  private readonly failed = new WeakSet<TrieNode>();
  private readonly told = new Set<string>();

  constructor(private readonly options: CacheOptions) {}

  get name(): string {
    return this.options.name;
  }

  notify(kind: NoticeArtifact["kind"], reason: string, origin: Origin = currentOrigin()): void {
    const keyAt = (site: number): string => `${kind} ${site} ${reason}`;
    if (this.told.has(keyAt(origin.site))) return;
    this.told.add(keyAt(origin.site));
    // With no script transform, a stack trace is cheap enough once for each reason.
    if (origin.site === 0) {
      const site = siteOnStack();
      if (site !== 0) return this.notify(kind, reason, { ...origin, site });
    }
    const notice = { kind, name: this.name, reason, origin };
    this.notices.push(notice);
    emit({ type: "notice", notice });
  }

  /** Computes `results` of the segment, which is number `ordinal` of its call. Undefined unless a plan did that. */
  run(segment: Segment, results: readonly number[], ordinal: number, step?: StepRole): GraphRun | undefined {
    const { backend } = this.options;
    const obstacle = segment.isExposed
      ? "the gradient of an intermediate tensor is watched"
      : typeof backend === "function" && !segment.drawsInOrder
        ? "a back end cannot draw from another generator, or after a new seed"
        : undefined;
    if (obstacle) this.notify("fallback", `${obstacle}, so its graph ran call by call`);
    else if (typeof backend === "function") {
      const runners = memoize(this.runners, segment.node, () => new BoundedCache<string, SegmentRunner>(64));
      return void memoize(runners, `${results}|${segment.integers}`, () => backend(segment, results))(segment);
    }
    const found = !obstacle && this.find(segment, results, ordinal);
    const outputs = results.map((id) => segment.tensors[id]);
    if (!found) {
      const wanted = outputs.map(({ storage }) => storage).filter((storage) => segment.made.has(storage));
      return void replayCalls(segment, segment.calls, { wanted });
    }
    runProgram(COMPILED_NODE, found.variant, { inputs: segment.inputs, outputs }, { ...found.invocation, step });
    return { segment, results, ...found };
  }

  /** Waits for the kernels of every graph and of its likeliest backward pass, and tunes them if the mode asks. */
  async ready(): Promise<void> {
    const plansOf = (graph: CompiledGraph): BoundPlan[] => [
      ...graph.halves().map(({ bound }) => bound),
      ...stepPlansOf(graph.variant.report).values(),
    ];
    for (const bound of this.graphs.flatMap(plansOf)) {
      await Promise.all(bound.launches.map((launch) => launch?.ready));
      if (this.options.mode.startsWith("max-autotune")) await autotune(bound);
    }
  }

  private invoke({ device, scalars }: Segment, { report }: Variant, symbols: readonly number[]): Invocation {
    const { mode } = this.options;
    return {
      device,
      scalars,
      symbols,
      report,
      keepsTemporaries: mode === "reduce-overhead" || mode === "max-autotune",
      autotunes: mode.startsWith("max-autotune"),
    };
  }

  /** Undefined if the segment has to run call by call. */
  private find(
    segment: Segment,
    results: readonly number[],
    ordinal: number,
  ): { variant: Variant; invocation: Invocation } | undefined {
    const { node, integers } = segment;
    if (this.options.backend === "eager" || this.failed.has(node)) return undefined;
    const variants = memoize((node.variants ??= new Map()), results.join(), (): Variant[] => []);
    for (const variant of variants) {
      const symbols = match(variant, integers);
      if (Array.isArray(symbols)) return { variant, invocation: this.invoke(segment, variant, symbols) };
    }
    try {
      const variant = compileVariant(segment, results, this.options);
      const invocation = this.invoke(
        segment,
        variant,
        variant.sources.map((position) => integers[position]),
      );
      const inputs = outline(segment.inputs, variant);
      prepare(variant.gradient?.halves.forward ?? variant.program, inputs, invocation);
      this.graphs.push({ variant, halves: prepareHalves.bind(null, variant, inputs, invocation) });
      this.account(segment, ordinal, variants.at(-1));
      variants.push(variant);
      return { variant, invocation };
    } catch (error) {
      if (error instanceof OutOfMemoryError) throw error;
      this.failed.add(node);
      this.notify("fallback", `the compiler failed: ${error instanceof Error ? error.message : String(error)}`);
      return undefined;
    }
  }

  private account(segment: Segment, ordinal: number, rejected: Variant | undefined): void {
    const earlier = memoize(this.precedents, ordinal, (): Precedent[] => []);
    const cause = earlier.length > 0 ? explainRecompile(segment, earlier, rejected) : undefined;
    const count = earlier.push(precedentOf(segment));
    if (cause) this.notify("recompile", cause.reason, cause.origin);
    if (count <= config.recompile_limit && this.graphs.length < config.accumulated_recompile_limit) return;
    this.exhausted = true;
    this.notify(
      "fallback",
      `it runs eagerly from now on, after ${this.graphs.length} compiles${cause ? `; the last because ${cause.reason}` : ""}`,
      cause?.origin,
    );
  }
}
