/** Records what a function does, and runs none of it. */
import { modes, withModes } from "../core/modes.ts";
import { type Application, type Capture, withoutCapture } from "../tensor/apply.ts";
import { default_generator } from "../tensor/generator.ts";
import type { Pending, Storage } from "../tensor/storage.ts";
import { realize, type Tensor } from "../tensor/tensor.ts";
import { Recipe } from "./replay.ts";
import { Segment, type TrieNode } from "./segment.ts";

/** Thrown through the function where it needs something to have run. */
class Interruption extends Error {}

export interface DryRun {
  /** Absent if the function called no operator. */
  readonly segment?: Segment;
  readonly result?: unknown;
  /** Why the graph ended before the function did. */
  readonly interruption?: string;
  /** The modules that were called. */
  readonly holders: ReadonlySet<object>;
}

class Recorder implements Capture, Pending {
  segment: Segment | undefined;
  interruption: string | undefined;
  finished = false;
  readonly holders = new Set<object>();
  readonly versions = new Map<Storage, number>();

  constructor(private readonly root: TrieNode) {}

  record(application: Application): boolean {
    // An async function goes on after its first await, when nothing can be recorded any more.
    if (this.finished || this.interruption) this.flush("the function awaited");
    const { signature, device, inputs, outputs } = application;
    for (const input of inputs)
      if (input.storage.pending !== this) realize(input, "a tensor of another graph was used");
    const segment = (this.segment ??= new Segment(device, this.root));
    const conflict = segment.conflict(application);
    if (conflict) this.flush(conflict);
    segment.add(application);
    signature.outputs.forEach(({ kind }, index) => {
      const { storage }: Tensor = outputs[index];
      if (kind === "write" && !this.versions.has(storage)) this.versions.set(storage, storage.version);
      if (kind !== "view") storage.pending = this;
    });
    return true;
  }

  watch(holder: object): void {
    this.holders.add(holder);
  }

  keep(storage: Storage): void {
    this.segment?.kept.add(storage);
  }

  materialize(storage: Storage, reason: string): never {
    if (!this.interruption) this.keep(storage);
    this.flush(reason);
  }

  flush(reason: string): never {
    this.interruption ??= reason;
    throw new Interruption(reason);
  }
}

/** No tensor changes, and no random number is used up. The function's own effects on the host do happen. */
export function dryRun(name: string, root: TrieNode, body: () => unknown): DryRun {
  const recorder = new Recorder(root);
  const random = default_generator.get_state();
  let result: unknown;
  try {
    result = withoutCapture(`${name} was traced`, () => withModes({ capture: recorder, scope: modes().scope }, body));
    if (result instanceof Promise) {
      recorder.interruption ??= "the function is async";
      result.catch(() => undefined);
    }
  } catch (error) {
    if (!(error instanceof Interruption)) throw error;
  } finally {
    const { segment } = recorder;
    recorder.finished = true;
    default_generator.set_state(random);
    for (const storage of segment?.overwritten ?? [])
      Object.assign(storage, { pending: undefined, version: recorder.versions.get(storage) });
    for (const storage of segment?.borrowed.keys() ?? []) if (storage.references > 1) storage.release();
    const recipe = segment && new Recipe(segment, name);
    for (const storage of segment?.made.keys() ?? []) storage.pending = recipe;
  }
  return { segment: recorder.segment, result, interruption: recorder.interruption, holders: recorder.holders };
}
