/** One call of a compiled function, in a language that has awaits and no reference counts. */
import { inNextTask, isThenable } from "../../core/tasks.ts";
import { type Application, CompiledCall, type GraphCache, interrupted, type Segment, store } from "../../host/index.ts";
import { saveModes, withBlock } from "../tensor/blocks.ts";
import { compositeOf } from "../tensor/composite.ts";
import { heldBy, likelyWanted, returnedIn } from "./stored.ts";

export class GuessingCall extends CompiledCall {
  readonly holders = new Set<object>();
  private isAsync = false;
  /** An error from a flush that nobody could be told of at the time. */
  private deferred: { error: unknown } | undefined;

  /** Without `guesses`, nothing but its result can outlive the body. */
  constructor(
    cache: GraphCache,
    fullgraph: boolean,
    private readonly guesses: boolean,
  ) {
    super(cache, fullgraph);
  }

  protected override review(segment: Segment): void {
    if (!this.guesses) return;
    segment.node.escaped ??= new Set(likelyWanted(segment));
    for (const tensor of heldBy(this.holders)) {
      const parts = compositeOf(tensor)?.parts ?? [tensor];
      for (const { storage } of parts) if (storage.provider === this) segment.kept.add(storage);
    }
  }

  protected override isWanted({ node }: Segment, id: number): boolean {
    return node.escaped?.has(id) === true;
  }

  /** Nothing tells of a later await. What was recorded runs in the next task, or before anyone else changes its tensors. */
  override record(application: Application): boolean {
    if (this.isAsync && !this.finished && !interrupted.has(this)) {
      interrupted.add(this);
      inNextTask(() => this.suspend());
    }
    return super.record(application);
  }

  private suspend(): void {
    interrupted.delete(this);
    try {
      this.flush("the function awaited");
    } catch (error) {
      this.deferred ??= { error };
    }
  }

  /** Runs what is left, and stores the tensors in `result`. */
  private end<T>(result: T): T {
    interrupted.delete(this);
    try {
      returnedIn(result).forEach(store);
    } finally {
      this.finish();
    }
    if (this.deferred) throw this.deferred.error;
    return result;
  }

  run(body: () => unknown): unknown {
    const fail = (error: unknown): never => {
      // What ran before the error has its effects, as in eager mode.
      this.end(null);
      throw error;
    };
    const captured = (): unknown => {
      let result: unknown;
      try {
        result = body();
      } catch (error) {
        return fail(error);
      }
      if (!isThenable(result)) return this.end(result);
      this.isAsync = true;
      this.suspend();
      const step = saveModes();
      return Promise.resolve(result).then(
        (value) => step(() => this.end(value)),
        (error: unknown) => step(() => fail(error)),
      );
    };
    return withBlock("compile", { capture: this, holders: this.holders }, captured, "own");
  }
}
