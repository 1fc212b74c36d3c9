/** Records what a function does, and runs none of it. */
import { isFloat } from "../../core/dtype.ts";
import type { HostArray } from "../../core/host-array.ts";
import { StateError } from "../../core/errors.ts";
import { modes, withModes } from "../../core/modes.ts";
import { type Application, type Capture, withoutCapture } from "../dispatch/apply.ts";
import { default_generator } from "../tensor/generator.ts";
import { isTensor, operator } from "../../torch/tensor/index.ts";
import type { Pending, Storage } from "../tensor/storage.ts";
import { realize, type Tensor } from "../tensor/tensor.ts";
import { joinFunction } from "./custom-functions.ts";
import { Recipe } from "./replay.ts";
import { SavedFields } from "./saved-fields.ts";
import { Segment, TrieNode } from "./segment.ts";

const unrecordedBackward = operator("_unrecorded_backward");

/** Thrown through the function where it needs something to have run. */
class Interruption extends Error {}

export interface DryRun {
  /** Absent if the function called no operator. */
  readonly segment?: Segment;
  readonly result: unknown;
  /** The elements of the tensors that it made on the host. */
  readonly uploads: ReadonlyMap<object | undefined, HostArray>;
}

class Recorder implements Capture, Pending {
  segment: Segment | undefined;
  interruption: string | undefined;
  finished = false;
  readonly joinFunction = joinFunction;
  readonly fields = new SavedFields();
  readonly uploads = new Map<object, HostArray>();
  readonly versions = new Map<Storage, number>();

  record(application: Application): boolean {
    // An async function goes on after its first await, when nothing can be recorded any more.
    if (this.finished || this.interruption) this.flush("the function awaited");
    const { signature, device, inputs, outputs } = application;
    for (const input of inputs)
      if (input.storage.pending !== this) realize(input, "a tensor of another graph was used");
    const segment = (this.segment ??= new Segment(device, new TrieNode()));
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

  /** The graph may be called with tensors that require grad, and must not then take these results for constants. */
  skipBackward<T>(name: string, args: readonly unknown[], returned: T): T {
    const hasGradient = (value: unknown): value is Tensor => isTensor(value) && isFloat(value.dtype);
    const sources = args.filter(hasGradient);
    if (!modes().grad || sources.length === 0) return returned;
    const guard = (result: unknown): unknown =>
      hasGradient(result) ? unrecordedBackward([result, ...sources], name) : result;
    return (Array.isArray(returned) ? returned.map(guard) : guard(returned)) as T;
  }

  watch(holder: object): void {
    this.fields.save(holder);
  }

  noteUpload(storage: object, data: HostArray): void {
    this.uploads.set(storage, data.slice());
  }

  /** A field whose tensor was read and then replaced: state, which a graph cannot carry to its next run. */
  replacedField(): string | undefined {
    const { externals = [], tensors = [] } = this.segment ?? {};
    const read = new Set<unknown>(externals.map(({ id }) => tensors[id]));
    for (const [holder, fields] of this.fields.saved) {
      for (const [name, old] of Object.entries(fields))
        if (read.has(old) && Reflect.get(holder, name) !== old) return name;
    }
    return undefined;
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

/** No tensor or field of a module changes, and no random number is used up. The function's other effects do happen. */
export function dryRun(name: string, body: () => unknown): DryRun {
  const recorder = new Recorder();
  const random = default_generator.get_state();
  let result: unknown;
  try {
    result = withoutCapture(`${name} was traced`, () => withModes({ capture: recorder, scope: modes().scope }, body));
    if (result instanceof Promise) {
      recorder.interruption ??= "the function is async";
      result.catch(() => undefined);
    }
    const field = recorder.replacedField();
    if (field) recorder.interruption ??= `it replaces the tensor in the field ${field}; change it in place, with copy_`;
  } catch (error) {
    if (!(error instanceof Interruption)) throw error;
  } finally {
    const { segment } = recorder;
    recorder.finished = true;
    recorder.fields.restore();
    default_generator.set_state(random);
    for (const storage of segment?.overwritten ?? [])
      Object.assign(storage, { pending: undefined, version: recorder.versions.get(storage) });
    for (const storage of segment?.borrowed.keys() ?? []) if (storage.references > 1) storage.release();
    const recipe = segment && new Recipe(segment, name);
    for (const storage of segment?.made.keys() ?? []) storage.pending = recipe;
  }
  const { segment, interruption, uploads } = recorder;
  if (interruption) throw new StateError(`${name} cannot be exported as one graph: ${interruption}`);
  return { segment, result, uploads };
}
