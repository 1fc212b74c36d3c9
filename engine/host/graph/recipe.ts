/** Stands for the tensors of a finished segment that have no elements: touching one computes it after all. */
import { StateError } from "../../core/errors.ts";
import { nameOfSite } from "../../core/events.ts";
import { setHistory } from "../dispatch/history.ts";
import { copyStorage, Snapshot } from "../dispatch/snapshot.ts";
import type { Provider } from "../tensor/call.ts";
import type { Storage } from "../tensor/storage.ts";
import { hold, requiresGrad, Tensor } from "../tensor/tensor.ts";
import { replayCalls } from "./replay.ts";
import type { RecordedCall, Segment } from "./segment.ts";

export class Recipe implements Provider {
  /** What storages from outside held when the segment began, for those that may be overwritten. */
  private readonly originals = new Map<Storage, Snapshot>();
  private deferred = 0;

  /** `owner` is named in errors. Without `tracks`, the tensors have their history already. */
  constructor(
    private readonly segment: Segment,
    private readonly owner: string,
    private readonly tracks = true,
    private readonly onEscape?: () => void,
  ) {}

  /** The history of the segment's inputs stays for as long as any such storage does. */
  defer(storage: Storage): void {
    storage.provider = this;
    if (this.deferred++ === 0) for (const input of this.segment.inputs) hold(input, 1);
  }

  release(storage: Storage): void {
    storage.provider = undefined;
    if (--this.deferred > 0) return;
    for (const input of this.segment.inputs) hold(input, -1);
    this.dropOriginals();
  }

  /** Has the storage copied before its next write, if `isNeeded` holds then. */
  protect(storage: Storage, isNeeded?: () => boolean): void {
    if (!this.originals.has(storage)) this.originals.set(storage, Snapshot.take(storage, isNeeded));
  }

  dropOriginals(): void {
    for (const snapshot of this.originals.values()) snapshot.release();
    this.originals.clear();
  }

  keep(storage: Storage): void {
    this.materialize(storage);
  }

  materialize(storage: Storage): void {
    const { segment, tracks } = this;
    this.onEscape?.();
    (segment.node.escaped ??= new Set()).add(segment.made.get(storage) as number);
    replayCalls(segment, this.callsFor(storage), { wanted: [storage], standIns: () => this.standIns(), tracks });
    this.release(storage);
  }

  /** Marks the views and the deferred tensors that the graph used. The backward pass checks its stored outputs. */
  hideGradients(): void {
    const { calls, tensors, borrowed } = this.segment;
    for (const { inputs, outputs, gradient, signature } of calls) {
      inputs.forEach((id, index) => {
        const tensor = tensors[id];
        if (!gradient?.wanted[index] || outputs.includes(id)) return;
        if (tensor.origin && !borrowed.get(tensor.storage)?.includes(id)) tensor.hidesGradient = true;
        if (signature.computes && tensor.storage.provider === this)
          (tensor.origin?.base ?? tensor).hidesGradient = true;
      });
    }
  }

  /** The tensors from outside as the segment saw them, where that is not as they are now. */
  private standIns(): Map<number, Tensor> {
    const { tensors, externals, overwritten } = this.segment;
    const standIns = new Map<number, Tensor>();
    for (const external of externals) {
      const tensor = tensors[external.id];
      const original = this.originals.get(tensor.storage)?.copy;
      if (!original && requiresGrad(tensor) === external.requiresGrad) continue;
      const copy = original && overwritten.has(tensor.storage) ? copyStorage(original) : undefined;
      const standIn = new Tensor(copy ?? original ?? tensor.storage, tensor.geometry, tensor.offset);
      if (external.requiresGrad && tensor.edge) setHistory(standIn, tensor.edge);
      standIns.set(external.id, standIn);
      copy?.release();
    }
    return standIns;
  }

  /** The calls that made, viewed or changed the storage, and all that those need. */
  private callsFor(storage: Storage): RecordedCall[] {
    const { calls, tensors, made } = this.segment;
    const needed = new Set([storage]);
    const outside = new Set(this.segment.externals.map(({ id }) => id));
    // Views of tensors from outside are made again, since `requires_grad` may have changed.
    const views = new Set<number>();
    const chosen: RecordedCall[] = [];
    for (const call of calls.toReversed()) {
      if (!call.outputs.some((id) => needed.has(tensors[id].storage) || (views.has(id) && !call.signature.computes)))
        continue;
      chosen.push(call);
      call.inputs.forEach((id, index) => {
        const input = tensors[id].storage;
        if (made.has(input) || this.originals.get(input)?.copy) return void needed.add(input);
        if (!outside.has(id)) views.add(id);
        const isOverwritten = call.signature.outputs.some((type) => type.kind === "write" && type.input === index);
        if (
          isOverwritten ||
          input.version !== this.segment.versions[call.firstVersion + index] ||
          !(input.buffer ?? input.provider)
        )
          this.refuse(storage);
      });
    }
    return chosen.reverse();
  }

  private refuse(storage: Storage): never {
    const id = this.segment.made.get(storage) as number;
    const { signature, origin } = this.segment.calls.find(({ outputs }) => outputs.includes(id)) as RecordedCall;
    const place = origin.site === 0 ? "" : ` at ${nameOfSite(origin.site)}`;
    throw new StateError(
      `the result of ${signature.call.record.name}${place} was not stored by ${this.owner}, and what it ` +
        "was computed from has since been changed or freed: return it from the function, or pass it to torch.keep",
    );
  }
}
