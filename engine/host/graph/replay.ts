/** Runs recorded calls one by one, as eager mode would have. */
import { StateError } from "../../core/errors.ts";
import { nameOfSite, position } from "../../core/events.ts";
import { withModes } from "../../core/modes.ts";
import { applySignature } from "../dispatch/apply.ts";
import { gradientEdge, setHistory } from "../dispatch/history.ts";
import { copyStorage } from "../dispatch/rehearsal.ts";
import { scope } from "../../torch/tensor/scope.ts";
import { type Pending, Storage } from "../tensor/storage.ts";
import { hiddenGradient } from "../tensor/tape.ts";
import { requiresGrad, Tensor } from "../tensor/tensor.ts";
import type { RecordedCall, Segment } from "./segment.ts";

/** Gives a tensor that was pending the elements and the history of `result`. */
export function adoptResult(target: Tensor, result: Tensor): void {
  // A copy, because a backward pass may have saved the storage that the result is in.
  const copy = new Tensor(new Storage(target.storage.device, target.dtype), target.geometry);
  copy.storage.allocate(target.geometry.numel);
  withModes({ grad: false }, () => copy.copy_(result));
  target.storage.takeOver(copy.storage);
  const edge = gradientEdge(result);
  if (edge) setHistory(target, edge);
}

/** Runs `calls` on fresh tensors, and gives the storages in `wanted` their elements and their history. */
export function replayCalls(
  segment: Segment,
  calls: readonly RecordedCall[],
  wanted: Iterable<Storage>,
  standIns?: () => Map<number, Tensor>,
): void {
  const { site, module } = position;
  const run = (): void => {
    const fresh = standIns?.() ?? new Map<number, Tensor>();
    for (const { signature, inputs, outputs, scalars, grad, origin } of calls) {
      Object.assign(position, origin);
      const tensors = inputs.map((id) => fresh.get(id) ?? segment.tensors[id]);
      const results = withModes({ grad }, () => applySignature(signature, tensors, scalars, segment.device));
      outputs.forEach((id, index) => fresh.set(id, results[index]));
    }
    for (const storage of wanted) {
      const id = segment.made.get(storage) as number;
      adoptResult(segment.tensors[id], fresh.get(id) as Tensor);
    }
    for (const [id, result] of segment.isExposed ? fresh : []) {
      const edge = segment.tensors[id].origin && gradientEdge(result);
      if (edge) setHistory(segment.tensors[id], edge);
    }
  };
  try {
    withModes({ capture: undefined }, () => scope(run));
  } finally {
    Object.assign(position, { site, module });
  }
}

/** Stands for the tensors of a finished segment that were not stored: touching one computes it after all. */
export class Recipe implements Pending {
  /** Counts the tensors that were computed after all. */
  static escapes = 0;
  /** What storages from outside held when the segment began, for those that have been overwritten since. */
  readonly originals = new Map<Storage, Storage>();

  constructor(
    private readonly segment: Segment,
    private readonly name: string,
  ) {}

  keep(storage: Storage): void {
    this.materialize(storage);
  }

  materialize(storage: Storage): void {
    const { segment } = this;
    Recipe.escapes++;
    (segment.node.escaped ??= new Set()).add(segment.made.get(storage) as number);
    replayCalls(segment, this.callsFor(storage), [storage], () => this.standIns());
    storage.pending = undefined;
  }

  checkWatchable(storage: Storage): void {
    const { calls, tensors } = this.segment;
    const uses = ({ inputs, signature }: RecordedCall): boolean =>
      signature.computes && inputs.some((id) => tensors[id].storage === storage);
    if (calls.some(uses)) throw hiddenGradient();
  }

  /** Whether a copy of the storage at this version would serve. */
  needs(storage: Storage, version: number | undefined): boolean {
    return this.segment.firstVersions.get(storage) === version && !this.originals.has(storage);
  }

  /** The tensors from outside as the segment saw them, where that is not as they are now. */
  private standIns(): Map<number, Tensor> {
    const { tensors, externals, overwritten } = this.segment;
    const standIns = new Map<number, Tensor>();
    for (const external of externals) {
      const tensor = tensors[external.id];
      const original = this.originals.get(tensor.storage);
      if (!original && requiresGrad(tensor) === external.requiresGrad) continue;
      const copy = original && overwritten.has(tensor.storage) ? copyStorage(original) : undefined;
      const standIn = new Tensor(copy?.storage ?? original ?? tensor.storage, tensor.geometry, tensor.offset);
      if (external.requiresGrad && tensor.edge) setHistory(standIn, tensor.edge);
      standIns.set(external.id, standIn);
      copy?.dispose();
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
        if (made.has(input) || this.originals.has(input)) return void needed.add(input);
        if (tensors[id].origin && !outside.has(id)) views.add(id);
        const isOverwritten = call.signature.outputs.some((type) => type.kind === "write" && type.input === index);
        if (isOverwritten || input.version !== call.versions[index] || !input.buffer) this.refuse(storage);
      });
    }
    return chosen.reverse();
  }

  private refuse(storage: Storage): never {
    const id = this.segment.made.get(storage) as number;
    const { signature, origin } = this.segment.calls.find(({ outputs }) => outputs.includes(id)) as RecordedCall;
    const place = origin.site === 0 ? "" : ` at ${nameOfSite(origin.site)}`;
    throw new StateError(
      `the result of ${signature.call.record.name}${place} was not stored by the compiled function ${this.name}, and what it ` +
        "was computed from has since been changed or freed: return it from the function, or pass it to torch.keep",
    );
  }
}
