/** The operator calls that a compiled function has made since it last ran anything. */
import type { SegmentCall } from "../compiler/functionalize.ts";
import type { Signature } from "../compiler/signature.ts";
import type { Origin } from "../core/artifacts.ts";
import { memoize } from "../core/cache.ts";
import { currentOrigin } from "../core/events.ts";
import { sizeArguments } from "../ops/call.ts";
import type { Application } from "../tensor/apply.ts";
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

/** One sequence of calls. Each call is its own guard: it picks the next node. */
export class TrieNode {
  readonly children = new Map<string, TrieNode>();
  /** The graphs of the segments that ended here, by the tensors that they store. */
  variants?: Map<string, Variant[]>;
  /** The integers of each segment that was compiled here. */
  examples?: (readonly number[])[];
  /** Tensors that were not stored, and then turned out to be needed. */
  escaped?: Set<number>;
}

export interface RecordedCall extends SegmentCall {
  /** The step in the trie that it took. */
  readonly step: string;
  readonly scalars: readonly number[];
  /** Of its inputs' storages, before it. */
  readonly versions: readonly number[];
  readonly origin: Origin;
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
  readonly overwritten = new Set<Storage>();
  readonly kept = new Set<Storage>();
  /** Of the default generator, before the first call that drew from it. */
  randomState = default_generator.get_state();
  private readonly ids = new Map<Tensor, number>();

  constructor(
    readonly device: Device,
    public node: TrieNode,
  ) {}

  /** Why the call cannot join this graph, if it cannot. */
  conflict({ signature, device, inputs, outputs, gradient }: Application): string | undefined {
    if (device !== this.device) return `the work moved from ${this.device.name} to ${device.name}`;
    const ALIASED = "a tensor is changed in place while another argument shares its storage";
    if (
      this.overwritten.size > 0 &&
      inputs.some((input) => this.overwritten.has(input.storage) && !this.ids.has(input))
    )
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
      const newcomers = new Set(inputs.filter((input) => input.storage === target.storage && !this.ids.has(input)));
      if (owner === undefined && newcomers.size + (this.borrowed.get(target.storage)?.length ?? 0) > 1) return ALIASED;
    }
    return undefined;
  }

  private register(tensor: Tensor): number {
    this.ids.set(tensor, this.tensors.length);
    return this.tensors.push(tensor) - 1;
  }

  private borrow(tensor: Tensor): External {
    const external = {
      id: this.register(tensor),
      requiresGrad: requiresGrad(tensor),
      firstInteger: this.integers.length,
    };
    this.externals.push(external);
    this.integers.push(...tensor.geometry.sizes);
    // The caller may dispose of it before the graph runs.
    memoize(this.borrowed, tensor.storage, (): number[] => (tensor.storage.retain(), [])).push(external.id);
    return external;
  }

  /** Whether the tensor shares a storage of this segment without having come from one of its calls. */
  isStranger(tensor: Tensor): boolean {
    return this.made.has(tensor.storage) && !this.ids.has(tensor);
  }

  add({ signature, inputs, outputs, scalars, grad }: Application): void {
    const skeleton = skeletonOf(signature);
    // The segment begins with its first call, which has drawn its streams by then.
    if (this.calls.length === 0)
      this.randomState = { ...this.randomState, offset: this.randomState.offset - signature.draws };
    let step = `${skeleton.id}${grad ? "g" : ""}`;
    const inputIds = inputs.map((input) => {
      let id = this.ids.get(input);
      if (id === undefined) {
        const external = this.borrow(input);
        step += external.requiresGrad ? "*" : "+";
        id = external.id;
      }
      step += ` ${id}`;
      return id;
    });
    const outputIds = signature.outputs.map((type, index) => {
      const { storage } = outputs[index];
      if (type.kind === "write" && !this.made.has(storage)) this.overwritten.add(storage);
      const id = type.kind === "write" ? inputIds[type.input] : this.register(outputs[index]);
      if (type.kind === "fresh") this.made.set(storage, id);
      return id;
    });
    this.calls.push({
      signature,
      inputs: inputIds,
      outputs: outputIds,
      grad,
      step,
      scalars,
      firstSlot: this.scalars.length,
      firstInteger: this.integers.length,
      versions: inputs.map(({ storage }) => storage.version),
      origin: currentOrigin(),
    });
    for (const scalar of scalars) this.scalars.push(scalar);
    for (const integer of skeleton.integers) this.integers.push(integer);
    this.node = memoize(this.node.children, step, () => new TrieNode());
  }
}
