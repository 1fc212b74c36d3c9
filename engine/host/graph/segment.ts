/** A recording of operator calls. `compile`, `export`, `jit`, checkpointing and the export to PyTorch all make these. */
import type { SegmentCall } from "../../compiler/functionalize.ts";
import type { Signature } from "../../compiler/signature.ts";
import type { Origin } from "../../core/artifacts.ts";
import { currentOrigin } from "../../core/events.ts";
import { MAX_CALLS } from "../../core/limits.ts";
import type { Application, ScalarValue } from "../tensor/call.ts";
import type { Device } from "../tensor/devices.ts";
import { default_generator } from "../tensor/generator.ts";
import type { Storage } from "../tensor/storage.ts";
import { hold, requiresGrad, type Tensor } from "../tensor/tensor.ts";
import { NEW_INPUT, NEW_INPUT_WITH_GRAD, skeletonOf, TrieNode } from "./trie.ts";

export interface RecordedCall extends SegmentCall {
  /** The step in the trie that it took. */
  readonly step: string;
  readonly device: Device;
  readonly scalars: readonly ScalarValue[];
  /** Where its inputs start among the segment's versions. */
  readonly firstVersion: number;
  readonly origin: Origin;
  readonly gradient: Application["gradient"];
  /** Where its size arguments start among the segment's integers. */
  readonly firstInteger: number;
}

export interface External {
  readonly id: number;
  readonly requiresGrad: boolean;
  /** Where its sizes start among the segment's integers. */
  readonly firstInteger: number;
}

/** Those of the call that is being added. */
const codes: number[] = [];

function repeats({ signature, device, gradient, scalars }: Application, last: RecordedCall): boolean {
  if (signature !== last.signature || device !== last.device || gradient !== last.gradient) return false;
  for (let i = 0; i < scalars.length; i++) if (!Object.is(scalars[i], last.scalars[i])) return false;
  const { site, module } = currentOrigin();
  return site === last.origin.site && module === last.origin.module;
}

export class Segment {
  readonly calls: RecordedCall[] = [];
  readonly tensors: Tensor[] = [];
  readonly externals: External[] = [];
  readonly scalars: ScalarValue[] = [];
  /** Of the storage of each input of each call, before that call. */
  readonly versions: number[] = [];
  /** Size arguments and the sizes of externals: all that may become symbolic. */
  readonly integers: number[] = [];
  /** Each storage that was made here, and the tensor that owns it. */
  readonly made = new Map<Storage, number>();
  /** Each storage from outside, and the externals that lie in it. */
  readonly borrowed = new Map<Storage, number[]>();
  /** Whether the gradient is watched of a tensor that later calls used. The calls then run one by one. */
  isExposed = false;
  readonly overwritten = new Set<Storage>();
  readonly kept = new Set<Storage>();
  /** Of the default generator, before the first call that drew from it. */
  randomState = default_generator.get_state();
  /** Whether its calls drew the streams that follow `randomState`, as running them anew would. */
  drawsInOrder = true;
  private draws = 0;

  constructor(
    readonly device: Device,
    public node = new TrieNode(),
  ) {}

  /** Why the call cannot join this graph, if it cannot. */
  conflict({ signature, device, inputs, outputs, gradient }: Application): string | undefined {
    if (device !== this.device) return `the work moved from ${this.device.name} to ${device.name}`;
    if (this.calls.length >= MAX_CALLS) return `a graph holds at most ${MAX_CALLS} operator calls`;
    const ALIASED = "a tensor is changed in place while another argument shares its storage";
    if (this.overwritten.size > 0 && inputs.some((input) => this.overwritten.has(input.storage) && !this.knows(input)))
      return ALIASED;
    if (!signature.mutates) return undefined;
    let newcomers: Map<Storage, number> | undefined;
    for (const [index, { kind }] of signature.outputs.entries()) {
      if (kind !== "write") continue;
      const target = outputs[index];
      const owner = this.made.get(target.storage);
      if (
        gradient?.seeded.includes(index) &&
        (owner === undefined || this.tensors[owner] !== (target.origin?.base ?? target))
      ) {
        return "autograd must see a change in place to a tensor from outside the graph";
      }
      if (owner !== undefined) continue;
      newcomers ??= this.countNewcomers(inputs);
      if ((newcomers.get(target.storage) ?? 0) + (this.borrowed.get(target.storage)?.length ?? 0) > 1) return ALIASED;
    }
    return undefined;
  }

  /** How many tensors that are new to the segment lie in each storage. */
  private countNewcomers(inputs: readonly Tensor[]): Map<Storage, number> {
    const counts = new Map<Storage, number>();
    for (const input of new Set(inputs))
      if (!this.knows(input)) counts.set(input.storage, (counts.get(input.storage) ?? 0) + 1);
    return counts;
  }

  private idOf(tensor: Tensor): number | undefined {
    const { tensors } = this;
    if (tensor.recordedAs < tensors.length && tensors[tensor.recordedAs] === tensor) return tensor.recordedAs;
    const sharers = this.borrowed.get(tensor.storage);
    for (let i = 0; sharers && i < sharers.length; i++) if (tensors[sharers[i]] === tensor) return sharers[i];
    return undefined;
  }

  private knows(tensor: Tensor): boolean {
    return this.idOf(tensor) !== undefined;
  }

  private borrow(tensor: Tensor): External {
    const external = {
      id: this.tensors.push(tensor) - 1,
      requiresGrad: requiresGrad(tensor),
      firstInteger: this.integers.length,
    };
    this.externals.push(external);
    const { sizes } = tensor.geometry;
    for (let axis = 0; axis < sizes.length; axis++) this.integers.push(sizes[axis]);
    hold(tensor, 1);
    // The caller may release it before the graph runs.
    const sharers = this.borrowed.get(tensor.storage);
    if (sharers) sharers.push(external.id);
    else this.borrowed.set(tensor.storage.retain(), [external.id]);
    return external;
  }

  get inputs(): Tensor[] {
    return this.externals.map(({ id }) => this.tensors[id]);
  }

  /** Its writes were counted as they were recorded. After running them call by call, the result takes back the second count. */
  noteVersions(): () => void {
    const noted = [...this.overwritten].map((storage) => [storage, storage.version] as const);
    return () => noted.forEach(([storage, version]) => (storage.version = version));
  }

  /** Lets go of the tensors from outside. */
  close(): void {
    for (const storage of this.borrowed.keys()) storage.release();
    for (const { id } of this.externals) hold(this.tensors[id], -1);
  }

  expose(tensor: Tensor): void {
    const id = this.idOf(tensor);
    if (id === undefined || this.externals.some((external) => external.id === id)) return;
    this.kept.add(tensor.storage);
    if (this.calls.some(({ inputs }) => inputs.includes(id))) this.isExposed = true;
  }

  /** Stores all that was computed from a storage which is about to change, since no recipe could make it again. */
  keepReadersOf(storage: Storage): void {
    const stale = new Set([storage]);
    for (const { inputs, outputs } of this.calls) {
      if (!inputs.some((id) => stale.has(this.tensors[id].storage))) continue;
      for (const id of outputs) stale.add(this.tensors[id].storage);
    }
    for (const reader of stale) this.kept.add(reader);
  }

  /** Whether the tensor shares a storage of this segment without having come from one of its calls. */
  isStranger(tensor: Tensor): boolean {
    return !this.knows(tensor) && this.made.has(tensor.storage);
  }

  /** A call has drawn its streams by the time that it is recorded. */
  private noteDraws({ draws }: Signature, scalars: readonly ScalarValue[]): void {
    const now = default_generator.get_state();
    if (this.draws === 0) this.randomState = { ...now, offset: now.offset - draws };
    this.draws += draws;
    const { seed, offset } = this.randomState;
    // The last three scalars are the last stream's key and position.
    const isDefault = scalars.at(-3) === Number(BigInt.asIntN(32, seed)) && scalars.at(-1) === ((now.offset - 1) | 0);
    if (!isDefault || now.seed !== seed || now.offset !== offset + this.draws) this.drawsInOrder = false;
  }

  add(application: Application): void {
    const { signature, inputs, outputs, scalars } = application;
    const { tensors, versions, integers } = this;
    const skeleton = skeletonOf(signature);
    if (signature.draws > 0) this.noteDraws(signature, scalars);
    codes[0] = skeleton.id;
    codes[1] = Number(application.grad);
    for (let i = 0; i < inputs.length; i++) {
      const known = this.idOf(inputs[i]);
      codes[2 + i] = known ?? (this.borrow(inputs[i]).requiresGrad ? NEW_INPUT_WITH_GRAD : NEW_INPUT);
    }
    const node = (this.node = this.node.next(codes, 2 + inputs.length, signature.call));
    for (let i = 0; i < outputs.length; i++) {
      const { kind } = signature.outputs[i];
      const { storage } = outputs[i];
      if (kind !== "write") outputs[i].recordedAs = tensors.push(outputs[i]) - 1;
      else if (!this.made.has(storage)) this.overwritten.add(storage);
      if (kind === "fresh") this.made.set(storage, tensors.length - 1);
    }
    // The path to a node decides all the numbering, so the record of an equal call serves again.
    if (!node.recorded || !repeats(application, node.recorded)) node.recorded = this.describe(application);
    this.calls.push(node.recorded);
    for (let i = 0; i < inputs.length; i++) versions.push(inputs[i].storage.version);
    for (let i = 0; i < scalars.length; i++) this.scalars.push(scalars[i]);
    for (let i = 0; i < skeleton.integers.length; i++) integers.push(skeleton.integers[i]);
  }

  private describe({ signature, device, inputs, outputs, scalars, grad, gradient }: Application): RecordedCall {
    const idOf = (tensor: Tensor): number => this.idOf(tensor) as number;
    return {
      signature,
      device,
      inputs: inputs.map(idOf),
      outputs: outputs.map(idOf),
      grad,
      gradient,
      step: this.node.step,
      scalars,
      firstSlot: this.scalars.length,
      firstInteger: this.integers.length,
      firstVersion: this.versions.length,
      origin: currentOrigin(),
    };
  }
}
