/** A sharding rule says under which placements each rank can run an operator on its own shards. */
import type { Signature } from "../../../compiler/signature.ts";
import { range } from "../../../core/layout.ts";
import type { Tensor } from "../../tensor/index.ts";
import { type Placement, REPLICATE, type Shard, SUM } from "../placement.ts";
import type { Spec } from "../spec.ts";

/** One call of an operator, as if its tensors were whole. */
export interface Call {
  readonly name: string;
  /** By name, with the defaults filled in. */
  readonly args: Readonly<Record<string, unknown>>;
  readonly tensors: readonly Tensor[];
  /** For each of `tensors`, the parameter that it was passed to. */
  readonly roles: readonly string[];
  /** The shape of each tensor of the result. */
  readonly outputs: readonly (readonly number[])[];
  readonly signature: Signature;
}

/** The placements along one mesh dimension of a call's tensors and results. */
export interface Strategy {
  readonly inputs: readonly Placement[];
  readonly outputs: readonly Placement[];
}

/** A mesh dimension that has its strategy already. */
export interface Decision extends Strategy {
  readonly ranks: number;
}

/** What one rank computes with. */
export interface LocalCall {
  readonly args: Readonly<Record<string, unknown>>;
  readonly inputs: readonly Spec[];
  readonly position: number;
  readonly outputs: readonly (readonly number[])[];
}

export interface Rule {
  /** The strategy in which tensor number `input` stays cut by `shard` over `ranks`, if there is one. */
  follow(input: number, shard: Shard, ranks: number, earlier: readonly Decision[]): Strategy | undefined;
  /** Whether the result is linear in the tensors that `pending` marks, so that their sum can wait. */
  isLinear?(pending: readonly boolean[]): boolean;
  /** A rank's results, where the call's own arguments do not suit a shard. Undefined where they do. */
  local?(call: LocalCall): Tensor | readonly Tensor[] | undefined;
}

/** Undefined where these arguments allow no sharding. */
export type RuleMaker = (call: Call) => Rule | undefined;
/** A key names one or more operators, with spaces between them and `F` for `nn.functional`. */
export type RuleTable = Record<string, RuleMaker>;

/** Dimensions with one label are cut together. One without must stay whole. */
export type Labels = readonly (string | number | null)[];

export interface Labelling {
  readonly inputs: readonly Labels[];
  /** A label that they lack is summed over, which leaves a pending sum. */
  readonly outputs: readonly Labels[];
  /** The input that is added after that sum, and so must count once. */
  readonly bias?: number;
  /** Labels that stand for sizes which differ, and line up only if all divide evenly. */
  readonly even?: Labels;
}

/** The rule of an operator that can be written as an einsum is. */
export function labelled({ tensors }: Call, { inputs, outputs, bias, even = [] }: Labelling): Rule {
  const follow: Rule["follow"] = (input, shard, ranks, earlier) => {
    const label = inputs[input][shard.dim];
    if (label === null) return undefined;
    if (even.includes(label)) {
      const parts = partsOf(input, shard.dim, earlier) * ranks * shard.split_factor;
      if (inputs.some((labels, at) => labels.includes(label) && tensors[at].size(labels.indexOf(label)) % parts !== 0))
        return undefined;
    }
    const cut = (labels: Labels, otherwise: Placement): Placement =>
      labels.includes(label) ? shard.on(labels.indexOf(label)) : otherwise;
    const isSummed = !outputs[0].includes(label);
    return {
      inputs: inputs.map((labels, at) => cut(labels, isSummed && at === bias ? SUM : REPLICATE)),
      outputs: outputs.map((labels) => cut(labels, SUM)),
    };
  };
  return { follow };
}

/** Into how many parts the earlier mesh dimensions cut one dimension of an input. */
export const partsOf = (input: number, dim: number, earlier: readonly Decision[]): number =>
  earlier.reduce((parts, { inputs, ranks }) => {
    const placement = inputs[input];
    return placement.is_shard(dim) ? parts * ranks * (placement as Shard).split_factor : parts;
  }, 1);

/** Labels `shape` by the dimensions of `whole` that it is broadcast to. A stretched dimension gets none. */
export function broadcastLabels(shape: readonly number[], whole: readonly number[]): Labels {
  const extra = whole.length - shape.length;
  return shape.map((size, dim) => (size === whole[dim + extra] ? dim + extra : null));
}

/** Each dimension is its own label, but for those of `whole`. */
export const labelsExcept = (ndim: number, whole: readonly number[] = []): Labels =>
  range(ndim).map((dim) => (whole.includes(dim) || whole.includes(dim - ndim) ? null : dim));

export const always = (): boolean => true;
