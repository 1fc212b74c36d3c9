/** One call of a compiled function: records its operator calls, and runs them as graphs. */
import { StateError } from "../core/errors.ts";
import { nameOfSite, position } from "../core/events.ts";
import { withModes } from "../core/modes.ts";
import { leavesOf } from "../core/tree.ts";
import { type Application, type Capture, runProgram } from "../tensor/apply.ts";
import type { Pending, Storage } from "../tensor/storage.ts";
import { realize, Tensor } from "../tensor/tensor.ts";
import type { GraphCache } from "./graph-cache.ts";
import { Recipe, replayCalls } from "./replay.ts";
import { Segment } from "./segment.ts";

export class Session implements Capture, Pending {
  private segment: Segment | undefined;
  private readonly holders = new Set<object>();
  private segments = 0;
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
      this.flush(conflict);
      segment = new Segment(device, this.cache.root);
      if (segment.conflict(application)) {
        this.reportBreak(conflict);
        return false;
      }
      this.segment = segment;
    }
    segment.add(application);
    signature.outputs.forEach(({ kind }, index) => kind !== "view" && (outputs[index].storage.pending = this));
    return true;
  }

  watch(holder: object): void {
    this.holders.add(holder);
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
    const keepAll = (tree: unknown, depth: number): void => {
      for (const leaf of leavesOf(tree)) {
        if (leaf instanceof Tensor) leaf.storage.pending?.keep(leaf.storage);
        else if (depth > 0 && typeof leaf === "object" && leaf !== null && !ArrayBuffer.isView(leaf))
          keepAll(Object.values(leaf), depth - 1);
      }
    };
    keepAll(result, 2);
    this.runSegment();
    if (this.deferred) throw this.deferred.error;
    return result;
  }

  private reportBreak(reason: string): void {
    if (this.fullgraph) {
      const place = position.site === 0 ? "" : ` at ${nameOfSite(position.site)}`;
      throw new StateError(`${this.cache.name} was compiled with fullgraph, but its graph breaks${place}: ${reason}`);
    }
    this.cache.notify("graph-break", reason);
  }

  private keepHeld(segment: Segment): void {
    const visit = (value: unknown): void => {
      if (value instanceof Tensor && value.storage.pending === this) segment.kept.add(value.storage);
    };
    for (const holder of this.holders) {
      for (const field of Object.values(holder)) {
        if (field instanceof Tensor) visit(field);
        else if (typeof field === "object" && field !== null && typeof field[0] !== "number")
          leavesOf(field).forEach(visit);
      }
    }
  }

  /** False if there was nothing to run. */
  private runSegment(): boolean {
    const { segment } = this;
    this.segment = undefined;
    if (!segment || segment.calls.length === 0) return false;
    this.keepHeld(segment);
    const recipe = new Recipe(segment, this.cache.name);
    const stored: Storage[] = [];
    const results: number[] = [];
    for (const [storage, id] of segment.made) {
      const isStored = storage.references > 0 && (segment.kept.has(storage) || segment.node.escaped?.has(id));
      storage.pending = isStored ? undefined : recipe;
      if (isStored) results.push(id);
      if (isStored) stored.push(storage);
    }
    for (const storage of segment.overwritten) {
      storage.pending = undefined;
      results.push((segment.borrowed.get(storage) as number[])[0]);
    }
    try {
      if (results.length > 0) withModes({ capture: undefined }, () => this.runGraph(segment, results, stored));
    } catch (error) {
      for (const storage of stored) if (!storage.buffer) storage.pending = recipe;
      throw error;
    } finally {
      for (const storage of segment.borrowed.keys()) storage.release();
    }
    return segment.made.size + segment.overwritten.size > 0;
  }

  private runGraph(segment: Segment, results: readonly number[], stored: readonly Storage[]): void {
    const found = this.cache.find(segment, results, this.segments++);
    if (!found) return replayCalls(segment, segment.calls, stored);
    const tensors = {
      inputs: segment.externals.map(({ id }) => segment.tensors[id]),
      outputs: results.map((id) => segment.tensors[id]),
    };
    runProgram("CompiledFunctionBackward", found.variant, tensors, found.invocation);
  }
}
