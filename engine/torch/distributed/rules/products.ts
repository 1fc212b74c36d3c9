/** Matrix products, attention and look-ups. */
import { range } from "../../../core/layout.ts";
import { parseEquation } from "../../../ops/einsum-equation.ts";
import { functional as F } from "../../tensor/generated/nn.functional.ts";
import type { Tensor } from "../../tensor/index.ts";
import { cutsOf, localRuns } from "../spec.ts";
import {
  broadcastLabels,
  type Call,
  labelled,
  type Labels,
  type LocalCall,
  type Rule,
  type RuleTable,
} from "./rule.ts";

function matmul(call: Call): Rule {
  const [a, b] = call.tensors.slice(-2).map(({ shape }) => shape);
  const [result] = call.outputs;
  const [rows, columns] = [a.length > 1 ? ["m"] : [], b.length > 1 ? ["n"] : []];
  const batch = result.slice(0, result.length - rows.length - columns.length);
  const output = [...range(batch.length), ...rows, ...columns];
  const inputs = [
    [...broadcastLabels(a.slice(0, -2), batch), ...rows, "k"],
    [...broadcastLabels(b.slice(0, -2), batch), "k", ...columns],
  ];
  if (call.tensors.length === 2) return labelled(call, { inputs, outputs: [output] });
  const added = broadcastLabels(call.tensors[0].shape, result).map((dim) =>
    dim === null ? null : output[dim as number],
  );
  return labelled(call, { inputs: [added, ...inputs], outputs: [output], bias: 0 });
}

function einsum(call: Call): Rule | undefined {
  const ranks = call.tensors.map(({ ndim }) => ndim);
  const { inputs, output } = parseEquation(call.args.equation as string, ranks);
  const sizesOf = (label: string): number[] =>
    inputs.flatMap((labels, at) => (labels.includes(label) ? call.tensors[at].size(labels.indexOf(label)) : []));
  // A diagonal, or a label that is broadcast, stays whole.
  const isFree = (label: string): boolean =>
    new Set(sizesOf(label)).size === 1 && inputs.every((labels) => labels.indexOf(label) === labels.lastIndexOf(label));
  return labelled(call, {
    inputs: inputs.map((labels) => labels.map((label) => (isFree(label) ? label : null))),
    outputs: [output],
  });
}

function attention(call: Call): Rule {
  const batch = call.outputs[0].slice(0, -2);
  const heads = batch.length - 1;
  const inputs = call.tensors.map(({ shape }, at): Labels => {
    const labels = broadcastLabels(shape.slice(0, -2), batch);
    const isGrouped = call.roles[at] !== "attn_mask" && (shape.at(-3) ?? 1) > 1;
    return [...(isGrouped ? labels.with(-1, heads) : labels), ...shape.slice(-2).map(() => null)];
  });
  const even = call.args.enable_gqa ? [heads] : [];
  return labelled(call, { inputs, outputs: [[...range(batch.length), null, null]], even });
}

/** With the table cut by rows, a rank looks up the ones that it has and gives zeros for the rest. */
function lookUpOwnRows({ args, inputs: [, table], position }: LocalCall): Tensor | undefined {
  if (cutsOf(table.placements, 0).length === 0) return undefined;
  const [indices, weight] = [args.input, args.weight] as Tensor[];
  const [[start, length] = [0, 0]] = localRuns(table, position, 0);
  const isOwn = indices.ge(start).logical_and(indices.lt(start + length));
  // An index outside the whole table is passed on, to raise its error.
  const isStray = indices.lt(0).logical_or(indices.ge(table.shape[0]));
  const own = indices.sub(start).where(isOwn, indices.where(isStray, 0));
  const padding =
    args.padding_idx === null ? -1 : (((args.padding_idx as number) + table.shape[0]) % table.shape[0]) - start;
  const rows = F.embedding(own, length > 0 ? weight : F.pad(weight, [0, 0, 0, 1]), {
    padding_idx: padding >= 0 && padding < length ? padding : null,
  });
  return rows.where(isOwn.unsqueeze(-1), 0);
}

function embedding(call: Call): Rule | undefined {
  if (call.args.max_norm !== null || call.args.scale_grad_by_freq) return undefined;
  const indices = range(call.tensors[0].ndim);
  const rule = labelled(call, { inputs: [indices, ["row", "width"]], outputs: [[...indices, "width"]] });
  return {
    follow: (input, shard, ...rest) =>
      input === 1 && shard.dim === 0 && shard.split_factor > 1 ? undefined : rule.follow(input, shard, ...rest),
    local: lookUpOwnRows,
  };
}

export const productRules: RuleTable = {
  "matmul mm bmm mv dot": matmul,
  "addmm baddbmm": (call) => (call.tensors.length === 3 ? matmul(call) : undefined),
  einsum,
  "F.linear": (call) => {
    const [input, weight, bias] = call.tensors;
    if (weight.ndim !== 2 || (bias && bias.shape.join() !== `${weight.size(0)}`)) return undefined;
    const rows = range(input.ndim - 1);
    const inputs = [[...rows, "k"], ["n", "k"], ["n"]].slice(0, call.tensors.length);
    return labelled(call, { inputs, outputs: [[...rows, "n"]], bias: 2 });
  },
  "F.scaled_dot_product_attention": attention,
  "F.embedding": embedding,
};
