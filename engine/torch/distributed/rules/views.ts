/** Operators that only move elements. */
import { range, wrapDim } from "../../../core/layout.ts";
import { resolveSlice } from "../../../ops/views.ts";
import type { Tensor } from "../../tensor/index.ts";
import { product } from "../mesh.ts";
import type { Shard } from "../placement.ts";
import { cutsOf } from "../spec.ts";
import {
  always,
  broadcastLabels,
  type Call,
  labelled,
  type Labels,
  labelsExcept,
  partsOf,
  type Rule,
  type RuleTable,
} from "./rule.ts";

/** A cut survives where the elements before it in row-major order still form whole blocks of one dimension. */
function reshaping({ tensors, outputs: [to] }: Call): Rule {
  const from = tensors[0].shape;
  const before = (shape: readonly number[], dim: number): number => product(shape.slice(0, dim));
  const destination = (shard: Shard, parts: number, isNested: boolean): Shard | undefined => {
    const kept = to.findIndex((size, dim) => size === from[shard.dim] && before(to, dim) === before(from, shard.dim));
    if (kept >= 0) return shard.on(kept);
    const blocks = before(from, shard.dim) * shard.split_factor;
    const dim = to.findIndex((_, at) => before(to, at + 1) > blocks);
    const factor = blocks / before(to, dim);
    const divides = from[shard.dim] % (shard.split_factor * parts) === 0 && to[dim] % (factor * parts) === 0;
    const isPlain = !isNested || (factor === 1 && shard.split_factor === 1);
    return Number.isInteger(factor) && divides && isPlain ? shard.on(dim, factor) : undefined;
  };
  return {
    follow(input, shard, ranks, earlier) {
      const parts = partsOf(0, shard.dim, earlier);
      const cut = input === 0 ? destination(shard, parts * ranks, parts > 1) : undefined;
      if (!cut) return undefined;
      // Two cuts can share a dimension of the result only if they shared one before, and in the same way.
      const clashes = earlier.some(({ inputs: [source], outputs: [result] }) =>
        source.is_shard(shard.dim)
          ? !result.is_shard(cut.dim) || (source as Shard).split_factor !== (result as Shard).split_factor
          : result.is_shard(cut.dim),
      );
      return clashes ? undefined : { inputs: [shard], outputs: [cut] };
    },
    isLinear: always,
    local: ({ args, outputs }) => (args.input as Tensor).reshape([...outputs[0]]),
  };
}

/** The rule of an operator that moves the elements of one tensor. */
const moving = (call: Call, input: Labels, output: Labels): Rule => ({
  ...labelled(call, { inputs: [input], outputs: call.outputs.map(() => output) }),
  isLinear: always,
});

const permuting = (call: Call, order: readonly number[]): Rule => {
  const output = order.map((dim) => wrapDim(dim, order.length));
  return moving(call, range(order.length), output);
};

function swapping(call: Call, first: number, second: number): Rule {
  const order = range(call.tensors[0].ndim);
  if (order.length < 2) return permuting(call, order);
  const [a, b] = [wrapDim(first, order.length), wrapDim(second, order.length)];
  return permuting(call, order.with(a, b).with(b, a));
}

/** Runs of one dimension, which start at `starts`. A cut of that dimension survives if they are whole blocks of it. */
function slicing(call: Call, starts: readonly number[] | undefined): Rule {
  const [source] = call.tensors;
  const dim = wrapDim(call.args.dim as number, source.ndim);
  const lengths = call.outputs.map((shape) => shape[dim]);
  const labels = labelsExcept(source.ndim, [dim]);
  const others = moving(call, labels, labels);
  return {
    follow(input, shard, ranks, earlier) {
      if (shard.dim !== dim) return others.follow(input, shard, ranks, earlier);
      const block = source.size(dim) / shard.split_factor;
      const isAligned = starts?.every(
        (start, at) => start % block === 0 && lengths[at] % block === 0 && lengths[at] > 0,
      );
      if (!isAligned || earlier.some(({ inputs }) => inputs[0].is_shard(dim))) return undefined;
      return { inputs: [shard], outputs: lengths.map((length) => shard.on(dim, length / block)) };
    },
    isLinear: always,
    local({ args, inputs, outputs }) {
      if (cutsOf(inputs[0].placements, dim).length === 0) return undefined;
      const local = args[call.roles[0]] as Tensor;
      return starts?.map((start, at) =>
        local.narrow(dim, (start * local.size(dim)) / source.size(dim), outputs[at][dim]),
      );
    },
  };
}

/** The result has one dimension fewer. */
function dropping(call: Call): Rule {
  const { ndim } = call.tensors[0];
  const dim = wrapDim(call.args.dim as number, ndim);
  const labels = labelsExcept(ndim, [dim]);
  return moving(call, labels, labels.toSpliced(dim, 1));
}

function joining(call: Call): Rule | undefined {
  const { tensors, outputs, name } = call;
  const dim = wrapDim(call.args.dim as number, outputs[0].length);
  const labels = labelsExcept(outputs[0].length, [dim]);
  const own = name === "stack" ? labels.toSpliced(dim, 1) : labels;
  if (tensors.some(({ ndim }) => ndim !== own.length)) return undefined;
  return {
    ...labelled(call, { inputs: tensors.map(() => own), outputs: [labels] }),
    isLinear: (pending) => pending.every(Boolean),
  };
}

export const viewRules: RuleTable = {
  "view reshape flatten unflatten squeeze unsqueeze ravel": reshaping,
  permute: (call) => permuting(call, call.args.dims as number[]),
  transpose: (call) => swapping(call, call.args.dim0 as number, call.args.dim1 as number),
  swapaxes: (call) => swapping(call, call.args.axis0 as number, call.args.axis1 as number),
  "t adjoint": (call) => swapping(call, -2, -1),
  "clone contiguous detach": (call) => permuting(call, range(call.tensors[0].ndim)),
  "expand broadcast_to": (call) => ({
    ...moving(call, broadcastLabels(call.tensors[0].shape, call.outputs[0]), range(call.outputs[0].length)),
    local: ({ args, outputs }) => (args.input as Tensor).expand([...outputs[0]]),
  }),
  "split chunk": (call) => {
    let end = 0;
    const lengths = call.outputs.map((shape) => shape.at(call.args.dim as number) ?? 0);
    const starts = lengths.map((length) => (end += length) - length);
    return slicing(call, starts);
  },
  "narrow slice": (call) => {
    const size = call.tensors[0].size(call.args.dim as number);
    const [start] = resolveSlice(size, call.args.start as number | null, null, 1);
    return slicing(call, (call.args.step ?? 1) === 1 ? [start as number] : undefined);
  },
  "select unbind": dropping,
  "cat stack": joining,
  index_select: (call) => {
    const labels = labelsExcept(call.tensors[0].ndim, [call.args.dim as number]);
    const rule = labelled(call, { inputs: [labels, call.tensors[1].shape.map(() => null)], outputs: [labels] });
    return { follow: (input, ...rest) => (input === 0 ? rule.follow(0, ...rest) : undefined) };
  },
  // Each copy stays beside its original, so even a cut of that dimension survives: grouped-query attention needs that.
  repeat_interleave: (call) => {
    const { tensors, args } = call;
    if (tensors.length > 1 || args.dim === null || args.output_size !== null || tensors[0].ndim === 0) return undefined;
    const labels = range(tensors[0].ndim);
    return labelled(call, { inputs: [labels], outputs: [labels], even: [wrapDim(args.dim as number, labels.length)] });
  },
};
