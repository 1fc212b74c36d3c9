/** The sequences of calls that a compiled function has made. */
import type { Signature } from "../../compiler/signature.ts";
import { memoize } from "../../core/cache.ts";
import { type CallTemplate, sizeArguments } from "../../ops/call.ts";
import type { RecordedCall } from "./segment.ts";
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

export const skeletonOf = (signature: Signature): Skeleton => skeletons.get(signature) ?? findSkeleton(signature);

function findSkeleton(signature: Signature): Skeleton {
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

export const NEW_INPUT = -1;
export const NEW_INPUT_WITH_GRAD = -2;

/** One sequence of calls. Each call is its own guard: it picks the next node. */
export class TrieNode {
  private readonly children = new Map<string, TrieNode>();
  private latest?: TrieNode;
  /** The graphs of the segments that ended here, by the tensors that they store. */
  variants?: Map<string, Variant[]>;
  /** The integers of each segment that was compiled here. */
  examples?: (readonly number[])[];
  /** Tensors that are stored though nothing returns them: those that were guessed to be wanted, and those that turned out to be needed. */
  escaped?: Set<number>;
  /** The last call that led here. */
  recorded?: RecordedCall;
  /** Whether a segment has ended here before. */
  hasRun?: boolean;

  /** `codes` are a call's skeleton, its grad mode and its inputs, and `step` is the same as text. */
  constructor(
    private readonly codes: readonly number[] = [],
    readonly step = "",
    private readonly call?: CallTemplate,
  ) {}

  get expected(): CallTemplate | undefined {
    return this.latest?.call;
  }

  /** Takes the first `count` codes. Nearly every call repeats the last path, and numbers compare faster than text hashes. */
  next(codes: readonly number[], count: number, call: CallTemplate): TrieNode {
    const { latest } = this;
    let same = 0;
    while (latest && same < count && codes[same] === latest.codes[same]) same++;
    return latest && same === count ? latest : this.branch(codes.slice(0, count), call);
  }

  private branch(codes: readonly number[], call: CallTemplate): TrieNode {
    const [skeleton, grad, ...inputs] = codes;
    const names = inputs.map((code) => (code === NEW_INPUT ? "+" : code === NEW_INPUT_WITH_GRAD ? "*" : ` ${code}`));
    const step = `${skeleton}${grad ? "g" : ""}${names.join("")}`;
    return (this.latest = memoize(this.children, step, () => new TrieNode(codes, step, call)));
  }
}
