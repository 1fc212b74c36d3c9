/** One call of a compiled function: records its operator calls, and runs them as graphs. */
import { StateError } from "../../core/errors.ts";
import { currentOrigin, locatingByStack, nameOfSite } from "../../core/events.ts";
import { withModes } from "../../core/modes.ts";
import type { Application, Capture } from "../dispatch/apply.ts";
import { copyStorage } from "../dispatch/rehearsal.ts";
import type { Pending, Storage } from "../tensor/storage.ts";
import { realize, type Tensor } from "../tensor/tensor.ts";
import { joinFunction } from "./custom-functions.ts";
import type { GraphCache } from "./graph-cache.ts";
import { Recipe } from "./replay.ts";
import { keepHeld, keepReturned, looseEnds, resultsOf } from "../../torch/compile/results.ts";
import { Segment } from "./segment.ts";

export class Session implements Capture, Pending {
  private segment: Segment | undefined;
  private readonly holders = new Set<object>();
  private readonly observers: (() => void)[] = [];
  private segments = 0;
  /**
   * The recipes of segments that have run for the first time. Nothing is known yet of which of their tensors the rest
   * of the call needs, so what they were computed from is copied before it is overwritten.
   */
  private readonly novices: Recipe[] = [];
  private readonly copies: Tensor[] = [];
  readonly joinFunction = joinFunction;
  private finished = false;
  /** An error from a flush that nobody could be told of at the time. */
  private deferred: { error: unknown } | undefined;

  constructor(
    private readonly cache: GraphCache,
    private readonly fullgraph: boolean,
  ) {}

  record(application: Application): boolean {
    if (this.finished) return false;
    const { signature, device, inputs, outputs } = application;
    for (const input of inputs) {
      const { pending } = input.storage;
      if (pending && (pending !== this || this.segment?.isStranger(input)))
        realize(input, "a tensor of another graph was used");
    }
    let segment = (this.segment ??= new Segment(device, this.cache.root));
    const conflict = segment.conflict(application);
    if (conflict) {
      for (const input of inputs) this.keep(input.storage);
      signature.outputs.forEach(({ kind }, index) => kind === "write" && segment.keepReadersOf(outputs[index].storage));
      this.flush(conflict);
      segment = new Segment(device, this.cache.root);
      if (segment.conflict(application)) {
        this.reportBreak(conflict);
        return false;
      }
      this.segment = segment;
    }
    if (signature.mutates && this.novices.length > 0) {
      for (const type of signature.outputs) {
        const storage = type.kind === "write" && inputs[type.input].storage;
        if (storage && !storage.pending) this.preserve(storage, storage.version);
      }
    }
    segment.add(application);
    signature.outputs.forEach(({ kind }, index) => kind !== "view" && (outputs[index].storage.pending = this));
    return true;
  }

  private preserve(storage: Storage, version: number | undefined): void {
    const recipes = this.novices.filter((recipe) => recipe.needs(storage, version));
    if (recipes.length === 0) return;
    const copy = copyStorage(storage);
    this.copies.push(copy);
    for (const recipe of recipes) recipe.originals.set(storage, copy.storage);
  }

  expose(tensor: Tensor): void {
    this.segment?.expose(tensor);
  }

  release(storage: Storage, reason: string): void {
    if (this.segment?.borrowed.has(storage)) this.flush(reason);
  }

  endForward(): void {
    this.runSegment();
  }

  watch(holder: object): void {
    this.holders.add(holder);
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

  flush(reason: string): void {
    if (this.runSegment()) this.reportBreak(reason);
  }

  runAndBreak(reason: string): void {
    this.runSegment();
    this.reportBreak(reason);
  }

  suspend(): void {
    try {
      this.flush("the function awaited");
    } catch (error) {
      this.deferred ??= { error };
    }
  }

  /** Runs what is left, and stores the tensors in `result`. */
  finish<T>(result: T): T {
    this.finished = true;
    try {
      keepReturned(result, (storage) => storage.pending?.keep(storage));
      this.runSegment();
    } finally {
      this.handOver();
    }
    if (this.deferred) throw this.deferred.error;
    return result;
  }

  /** Keeps the copies until the next call runs a graph: by then it has touched the state that this one left for it. */
  private handOver(): void {
    const [{ cache }, novices, copies] = [this, this.novices.splice(0), this.copies.splice(0)];
    if (copies.length === 0) return;
    cache.dropOriginals?.();
    cache.dropOriginals = () => {
      cache.dropOriginals = undefined;
      for (const recipe of novices) recipe.originals.clear();
      for (const copy of copies) copy.dispose();
    };
  }

  private reportBreak(reason: string): void {
    if (this.fullgraph) {
      const { site } = locatingByStack(currentOrigin);
      const place = site === 0 ? "" : ` at ${nameOfSite(site)}`;
      throw new StateError(`${this.cache.name} was compiled with fullgraph, but its graph breaks${place}: ${reason}`);
    }
    this.cache.notify("graph-break", reason);
  }

  /** False if there was nothing to run. */
  private runSegment(): boolean {
    const { segment } = this;
    this.segment = undefined;
    if (!segment || segment.calls.length === 0) return false;
    this.cache.dropOriginals?.();
    segment.node.escaped ??= new Set(looseEnds(segment));
    keepHeld(segment, this.holders);
    const results = resultsOf(segment);
    const recipe = new Recipe(segment, this.cache.name);
    for (const storage of segment.made.keys()) storage.pending = recipe;
    const stored = results.map((id) => segment.tensors[id].storage);
    for (const storage of stored) storage.pending = undefined;
    try {
      if (!this.finished && !segment.node.hasRun) {
        segment.node.hasRun = true;
        this.novices.push(recipe);
        for (const storage of segment.overwritten) this.preserve(storage, segment.firstVersions.get(storage));
      }
      if (results.length > 0)
        withModes({ capture: undefined }, () => this.cache.run(segment, results, this.segments++));
    } catch (error) {
      for (const storage of stored) if (!storage.buffer) storage.pending = recipe;
      throw error;
    } finally {
      for (const storage of segment.borrowed.keys()) storage.release();
    }
    const node =
      this.observers.length > 0 && results.map((id) => segment.tensors[id]).find((x) => x.interior)?.edge?.node;
    const observers = this.observers.splice(0);
    if (node) node.observers = observers;
    return segment.made.size + segment.overwritten.size > 0;
  }
}
