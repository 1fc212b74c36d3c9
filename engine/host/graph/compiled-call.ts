/** One call of a compiled function: records its operator calls, and runs them as graphs. Enter it as the `capture` mode. */
import { StateError } from "../../core/errors.ts";
import { currentOrigin, locatingByStack, nameOfSite } from "../../core/events.ts";
import type { CallTemplate } from "../../ops/call.ts";
import { targetsOf } from "../dispatch/apply.ts";
import { Snapshot } from "../dispatch/snapshot.ts";
import { endStep } from "../dispatch/step-graph.ts";
import type { Application, Capture, Provider } from "../tensor/call.ts";
import { type StepRole, withModes } from "../tensor/modes.ts";
import type { Storage } from "../tensor/storage.ts";
import { realize, type Tensor } from "../tensor/tensor.ts";
import type { GraphCache, GraphRun } from "./graph-cache.ts";
import { forecastOf, HeadStart } from "./head-start.ts";
import { Recipe } from "./recipe.ts";
import { Segment } from "./segment.ts";

export class CompiledCall implements Capture, Provider {
  /** The graph that it ran, if that was all. */
  only: GraphRun | undefined;
  protected segment: Segment | undefined;
  protected finished = false;
  private headStart: HeadStart | undefined;
  private hasBroken = false;
  private readonly observers: (() => void)[] = [];
  private segments = 0;
  /** Whether it has called `backward()`, so that what it records next belongs to that training step. */
  private isInStep = false;
  /**
   * The recipes of segments that have run for the first time. Nothing is known yet of which of their tensors the rest
   * of the call needs, so what they were computed from is copied before it is overwritten.
   */
  private readonly firstRuns: Recipe[] = [];

  constructor(
    private readonly cache: GraphCache,
    private readonly fullgraph = false,
  ) {}

  /** Whether a tensor that has a handle may be used later. A front end that cannot tell guesses; the rest get a recipe. */
  protected isWanted(_segment: Segment, _id: number): boolean {
    return true;
  }

  /** Called before a segment runs. */
  protected review?(segment: Segment): void;

  expected(): CallTemplate | undefined {
    return (this.segment?.node ?? this.cache.root).expected;
  }

  record(application: Application): boolean {
    if (this.finished) return false;
    const { signature, device, inputs, outputs } = application;
    for (const input of inputs) {
      const { provider } = input.storage;
      if (provider && (provider !== this || this.segment?.isStranger(input)))
        realize(input, "a tensor of another graph was used");
    }
    let segment = (this.segment ??= new Segment(device, this.cache.root));
    const conflict = segment.conflict(application);
    if (conflict) {
      for (const input of inputs) this.keep(input.storage);
      for (const { storage } of targetsOf(application)) segment.keepReadersOf(storage);
      this.flush(conflict);
      segment = new Segment(device, this.cache.root);
      if (segment.conflict(application)) {
        this.reportBreak(conflict);
        return false;
      }
      this.segment = segment;
    }
    segment.add(application);
    for (let i = 0; i < outputs.length; i++)
      if (signature.outputs[i].kind !== "view") outputs[i].storage.provider = this;
    if (segment.calls.length === 1 && this.segments === 0 && !this.isInStep && this.cache.forecast)
      this.headStart = new HeadStart(this.cache.forecast, segment);
    if (this.headStart && segment.calls.length >= this.headStart.due) this.headStart.advance();
    return true;
  }

  expose(tensor: Tensor): void {
    this.segment?.expose(tensor);
  }

  endForward(): void {
    this.runSegment("starts");
    this.isInStep = true;
  }

  observeBackward(observer: () => void): void {
    this.observers.unshift(observer);
  }

  keep(storage: Storage): void {
    this.segment?.kept.add(storage);
  }

  materialize(storage: Storage, reason: string): void {
    this.keep(storage);
    this.flush(reason);
  }

  flush(reason: string, storage?: Storage): void {
    if ((!storage || this.segment?.borrowed.has(storage)) && this.runSegment()) this.reportBreak(reason);
  }

  /** A break even where nothing has been recorded before it. */
  runAndBreak(reason: string): void {
    this.runSegment();
    this.reportBreak(reason);
  }

  /** Runs what is left. */
  finish(): void {
    this.finished = true;
    try {
      const device = this.segment?.device;
      this.runSegment();
      if (device && this.isInStep) endStep(device);
    } finally {
      // The copies stay until the next call runs a graph: by then it has touched the state that this one left for it.
      this.cache.protectedRecipes.push(...this.firstRuns.splice(0));
    }
  }

  private reportBreak(reason: string): void {
    this.hasBroken = true;
    if (this.fullgraph) {
      const { site } = locatingByStack(currentOrigin);
      const place = site === 0 ? "" : ` at ${nameOfSite(site)}`;
      throw new StateError(`${this.cache.name} was compiled with fullgraph, but its graph breaks${place}: ${reason}`);
    }
    this.cache.notify("graph-break", reason);
  }

  /** The tensors to store, and then the overwritten ones from outside. */
  private resultsOf(segment: Segment): number[] {
    const { made, kept, overwritten, borrowed, isExposed } = segment;
    const results: number[] = [];
    this.review?.(segment);
    for (const [storage, id] of made)
      if (storage.references > 0 && (isExposed || kept.has(storage) || this.isWanted(segment, id))) results.push(id);
    for (const storage of overwritten) results.push((borrowed.get(storage) as number[])[0]);
    return results;
  }

  /** False if there was nothing to run. */
  private runSegment(step: StepRole | undefined = this.isInStep ? "joins" : undefined): boolean {
    const { segment, cache, headStart } = this;
    this.segment = this.headStart = undefined;
    if (!segment || segment.calls.length === 0) return false;
    for (const recipe of cache.protectedRecipes.splice(0)) recipe.dropOriginals();
    const results = this.resultsOf(segment);
    const recipe = new Recipe(segment, `the compiled function ${cache.name}`, true, () => cache.escapes++);
    const stored = results.map((id) => segment.tensors[id].storage);
    for (const storage of stored) if (storage.provider === this) storage.provider = undefined;
    let defers = false;
    for (const storage of segment.made.keys()) {
      if (storage.provider !== this) continue;
      storage.provider = undefined;
      if (storage.references > 0) recipe.defer(storage);
      defers ||= storage.references > 0;
    }
    if (!segment.isExposed) recipe.hideGradients();
    try {
      if (defers && !this.finished && !segment.node.hasRun) {
        segment.node.hasRun = true;
        this.firstRuns.push(recipe);
        for (const storage of segment.borrowed.keys()) recipe.protect(storage, () => !this.finished);
        // These writes were recorded before there was a snapshot, and are about to run.
        for (const storage of segment.overwritten) Snapshot.beforeWrite(storage);
      }
      if (results.length > 0 || segment.isExposed) {
        headStart?.run?.offer();
        const run = withModes({ capture: undefined, step: undefined }, () =>
          cache.run(segment, results, this.segments, step),
        );
        if (this.segments === 0)
          cache.forecast = run && !step ? forecastOf(segment, run.variant, run.invocation) : undefined;
        this.only = this.segments++ === 0 && this.finished && !this.hasBroken ? run : undefined;
      }
    } catch (error) {
      for (const storage of stored) if (!storage.hasElements) recipe.defer(storage);
      throw error;
    } finally {
      headStart?.drop();
      segment.close();
    }
    const node =
      this.observers.length > 0 && results.map((id) => segment.tensors[id]).find((x) => x.interior)?.edge?.node;
    const observers = this.observers.splice(0);
    if (node) node.observers = observers;
    return segment.made.size + segment.overwritten.size > 0;
  }
}
