/** The operator calls that a compiled function has made since it last ran anything. */
import type { SegmentCall } from "../../compiler/functionalize.ts";
import type { Signature } from "../../compiler/signature.ts";
import type { Origin } from "../../core/artifacts.ts";
import { memoize } from "../../core/cache.ts";
import { currentOrigin } from "../../core/events.ts";
import { MAX_CALLS } from "../../core/limits.ts";
import { sizeArguments } from "../../ops/call.ts";
import type { Application } from "../dispatch/apply.ts";
import type { Device } from "../tensor/devices.ts";
import { default_generator } from "../tensor/generator.ts";
import type { Storage } from "../tensor/storage.ts";
import { requiresGrad, type Tensor } from "../tensor/tensor.ts";
import type { Variant } from "./variant.ts";

/** What a call has in common with the same call at other sizes, and the integers that may differ. */
interface Skeleton {
  readonly id: number;
  readonly integers: readonly number[];
}

const MAX_SKELETONS = 65_536;
const skeletonIds = new Map<string, number>();
const skeletons = new WeakMap<Signature, Skeleton>();
const recordIds = new WeakMap<object, number>();
let ids = 0;

export function skeletonOf(signature: Signature): Skeleton {
  return memoize(skeletons, signature, () => {
    const { record, args, ...rest } = signature.call;
    const parameters = Object.values(record.params);
    const fixed = args.map((arg, index) => {
      const { kind } = parameters[index];
      return (kind === "size" || kind === "sizes") && arg !== undefined ? [arg].flat().length : arg;
    });
    const inputs = signature.inputs.map(({ dtype, geometry }) => [dtype, geometry.sizes.length]);
    const outputs = signature.outputs.map((type) =>
      type.kind === "fresh" ? type.order : [type.kind, type.input, type.geometry.sizes.length],
    );
    const description = [
      memoize(recordIds, record, () => ids++),
      fixed,
      rest,
      inputs,
      outputs,
      signature.result,
      signature.draws,
    ];
    const key = JSON.stringify(description, (_, value: unknown) =>
      typeof value === "number" && !Number.isFinite(value) ? `${value}` : value,
    );
    if (skeletonIds.size >= MAX_SKELETONS) skeletonIds.clear();
    return { id: memoize(skeletonIds, key, () => ids++), integers: sizeArguments(signature.call) };
  });
}

const [NEW_INPUT, NEW_INPUT_WITH_GRAD] = [-1, -2];

/** One sequence of calls. Each call is its own guard: it picks the next node. */
export class TrieNode {
  private readonly children = new Map<string, TrieNode>();
  private latest?: TrieNode;
  /** The graphs of the segments that ended here, by the tensors that they store. */
  variants?: Map<string, Variant[]>;
  /** The integers of each segment that was compiled here. */
  examples?: (readonly number[])[];
  /** Tensors that are stored though nothing returns them: loose ends, and those that turned out to be needed. */
  escaped?: Set<number>;
  /** Whether a segment has ended here before. */
  hasRun?: boolean;

  /** `codes` are a call's skeleton, its grad mode and its inputs, and `step` is the same as text. */
  constructor(
    private readonly codes: readonly number[] = [],
    readonly step = "",
  ) {}

  /** Nearly every call repeats the last one's path, and comparing numbers is cheaper than hashing text. */
  next(codes: readonly number[]): TrieNode {
    const { latest } = this;
    if (latest?.codes.length === codes.length && codes.every((code, i) => code === latest.codes[i])) return latest;
    const [skeleton, grad, ...inputs] = codes;
    const names = inputs.map((code) => (code === NEW_INPUT ? "+" : code === NEW_INPUT_WITH_GRAD ? "*" : ` ${code}`));
    const step = `${skeleton}${grad ? "g" : ""}${names.join("")}`;
    return (this.latest = memoize(this.children, step, () => new TrieNode(codes, step)));
  }
}

export interface RecordedCall extends SegmentCall {
  /** The step in the trie that it took. */
  readonly step: string;
  readonly scalars: readonly number[];
  /** Of its inputs' storages, before it. */
  readonly versions: readonly number[];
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

export class Segment {
  readonly calls: RecordedCall[] = [];
  readonly tensors: Tensor[] = [];
  readonly externals: External[] = [];
  readonly scalars: number[] = [];
  /** Size arguments and the sizes of externals: all that may become symbolic. */
  readonly integers: number[] = [];
  /** Each storage that was made here, and the tensor that owns it. */
  readonly made = new Map<Storage, number>();
  /** Each storage from outside, and the externals that lie in it. */
  readonly borrowed = new Map<Storage, number[]>();
  /** The version of each when it was first used. */
  readonly firstVersions = new Map<Storage, number>();
  /** Whether the gradient is watched of a tensor that later calls used. The calls then run one by one. */
  isExposed = false;
  readonly overwritten = new Set<Storage>();
  readonly kept = new Set<Storage>();
  /** Of the default generator, before the first call that drew from it. */
  randomState = default_generator.get_state();
  /** Whether its calls drew the streams that follow `randomState`, as running them anew would. */
  drawsInOrder = true;
  private draws = 0;
  private readonly externalIds = new Map<Tensor, number>();

  constructor(
    readonly device: Device,
    public node: TrieNode,
  ) {}

  /** Why the call cannot join this graph, if it cannot. */
  conflict({ signature, device, inputs, outputs, gradient }: Application): string | undefined {
    if (device !== this.device) return `the work moved from ${this.device.name} to ${device.name}`;
    if (this.calls.length >= MAX_CALLS) return `a graph holds at most ${MAX_CALLS} operator calls`;
    const ALIASED = "a tensor is changed in place while another argument shares its storage";
    if (this.overwritten.size > 0 && inputs.some((input) => this.overwritten.has(input.storage) && !this.knows(input)))
      return ALIASED;
    if (!signature.mutates) return undefined;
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
      const newcomers = new Set(inputs.filter((input) => input.storage === target.storage && !this.knows(input)));
      if (owner === undefined && newcomers.size + (this.borrowed.get(target.storage)?.length ?? 0) > 1) return ALIASED;
    }
    return undefined;
  }

  private idOf(tensor: Tensor): number | undefined {
    return this.tensors[tensor.recordedAs] === tensor ? tensor.recordedAs : this.externalIds.get(tensor);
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
    this.externalIds.set(tensor, external.id);
    this.integers.push(...tensor.geometry.sizes);
    memoize(this.firstVersions, tensor.storage, () => tensor.storage.version);
    // The caller may dispose of it before the graph runs.
    memoize(this.borrowed, tensor.storage, (): number[] => (tensor.storage.retain(), [])).push(external.id);
    return external;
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
  private noteDraws({ draws }: Signature, scalars: readonly number[]): void {
    const now = default_generator.get_state();
    if (this.draws === 0) this.randomState = { ...now, offset: now.offset - draws };
    this.draws += draws;
    const { seed, offset } = this.randomState;
    // The last three scalars are the last stream's key and position.
    const isDefault = scalars.at(-3) === Number(BigInt.asIntN(32, seed)) && scalars.at(-1) === ((now.offset - 1) | 0);
    if (!isDefault || now.seed !== seed || now.offset !== offset + this.draws) this.drawsInOrder = false;
  }

  add({ signature, inputs, outputs, scalars, grad, gradient }: Application): void {
    const skeleton = skeletonOf(signature);
    if (signature.draws > 0) this.noteDraws(signature, scalars);
    const codes = [skeleton.id, Number(grad)];
    const inputIds = inputs.map((input) => {
      const known = this.idOf(input);
      codes.push(known ?? (requiresGrad(input) ? NEW_INPUT_WITH_GRAD : NEW_INPUT));
      return known ?? this.borrow(input).id;
    });
    this.node = this.node.next(codes);
    const outputIds = signature.outputs.map((type, index) => {
      const { storage } = outputs[index];
      if (type.kind === "write" && !this.made.has(storage)) this.overwritten.add(storage);
      const id =
        type.kind === "write"
          ? inputIds[type.input]
          : (outputs[index].recordedAs = this.tensors.push(outputs[index]) - 1);
      if (type.kind === "fresh") this.made.set(storage, id);
      return id;
    });
    this.calls.push({
      signature,
      inputs: inputIds,
      outputs: outputIds,
      grad,
      gradient,
      step: this.node.step,
      scalars,
      firstSlot: this.scalars.length,
      firstInteger: this.integers.length,
      versions: inputs.map(({ storage }) => storage.version),
      origin: currentOrigin(),
    });
    for (const scalar of scalars) this.scalars.push(scalar);
    for (const integer of skeleton.integers) this.integers.push(integer);
  }
}
