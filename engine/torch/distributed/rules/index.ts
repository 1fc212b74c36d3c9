/** Finds an operator's sharding rule. Pointwise operators are recognised by their decompositions. */
import { decompose } from "../../../compiler/rewrite.ts";
import type { Signature } from "../../../compiler/signature.ts";
import { memoize } from "../../../core/cache.ts";
import { isFloat, mathType } from "../../../core/dtype.ts";
import { range, wrapDim, wrapDims } from "../../../core/layout.ts";
import { batchPointwise } from "../../../ops/prims/batching.ts";
import { type Node, primitiveNamed } from "../../../ops/prims/index.ts";
import type { Tensor } from "../../tensor/index.ts";
import { product } from "../mesh.ts";
import { productRules } from "./products.ts";
import {
  always,
  broadcastLabels,
  type Call,
  labelled,
  type Labels,
  labelsExcept,
  type Rule,
  type RuleTable,
} from "./rule.ts";
import { viewRules } from "./views.ts";

const SHAPELESS = new Set(["input", "constant", "scalar", "empty", "expand"]);
const pointwise = new WeakMap<Signature, boolean>();

function isPointwise({ signature, outputs, tensors }: Call): boolean {
  return memoize(pointwise, signature, () => {
    const shape = outputs[0]?.join();
    const isLocal = ({ op, outputs: [value] }: Node): boolean =>
      op === "random" ? value.sizes.join() === shape : SHAPELESS.has(op) || primitiveNamed(op).batch === batchPointwise;
    return (
      outputs.length > 0 &&
      outputs.every((sizes) => sizes.join() === shape) &&
      tensors.every((tensor) =>
        broadcastLabels(tensor.shape, outputs[0]).every((label, dim) => label !== null || tensor.size(dim) === 1),
      ) &&
      // These name dimensions or sizes of the whole, which a shard does not have.
      Object.values(signature.call.record.params).every(
        ({ kind }) => !["size", "sizes", "ints", "tensors"].includes(kind),
      ) &&
      !("dim" in signature.call.record.params) &&
      decompose(signature.program.graph).nodes.every(isLocal)
    );
  });
}

function broadcasting(call: Call, labels: Labels = range(call.outputs[0].length)): Rule {
  const inputs = call.tensors.map(({ shape }) =>
    broadcastLabels(shape, call.outputs[0]).map((dim) => (dim === null ? null : (labels[dim as number] ?? null))),
  );
  return labelled(call, { inputs, outputs: call.outputs.map(() => labels) });
}

const arithmetic =
  (isLinear: (pending: readonly boolean[], call: Call) => boolean) =>
  (call: Call): Rule => ({ ...broadcasting(call), isLinear: (pending) => isLinear(pending, call) });

/** Operators that mix the elements along some dimensions and keep the shape. */
const along = (dims: (call: Call) => readonly number[]) => (call: Call) =>
  call.tensors[0].ndim === 0 ? undefined : broadcasting(call, labelsExcept(call.tensors[0].ndim, dims(call)));

function reducing(call: Call, sums: boolean): Rule | undefined {
  const { ndim } = call.tensors[0];
  if (ndim === 0) return undefined;
  const named = [call.args.dim ?? []].flat() as number[];
  const dims = named.length > 0 ? wrapDims(named, ndim) : range(ndim);
  const output =
    call.outputs[0].length === ndim ? labelsExcept(ndim, dims) : range(ndim).filter((dim) => !dims.includes(dim));
  return labelled(call, {
    inputs: [sums ? range(ndim) : labelsExcept(ndim, dims)],
    outputs: call.outputs.map(() => output),
  });
}

/** Operators that treat the examples of a batch alike. `rank` is that of an input with a batch. */
const perExample = (rank: (call: Call) => number) => (call: Call) => {
  if (call.tensors[0].ndim < rank(call)) return undefined;
  const labels = (ndim: number, isBatch: boolean): Labels =>
    range(ndim).map((dim) => (isBatch && dim === 0 ? "batch" : null));
  const inputs = call.tensors.map(({ ndim }, at) => labels(ndim, at === 0 || call.roles[at] === "target"));
  return labelled(call, { inputs, outputs: call.outputs.map(({ length }) => labels(length, true)) });
};

const spatial = ["conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool", "dropout"]
  .flatMap((family) => [1, 2, 3].map((dims) => `F.${family}${dims}d`))
  .join(" ");

const table: RuleTable = {
  ...viewRules,
  ...productRules,
  "add sub": arithmetic((pending, { roles }) => roles.join() === "input,other" && pending.every(Boolean)),
  neg: arithmetic(always),
  mul: arithmetic((pending) => pending.filter(Boolean).length === 1),
  "div true_divide": arithmetic(
    ([first, ...rest], { roles, args }) => first && roles[0] === "input" && !rest.includes(true) && !args.rounding_mode,
  ),
  sum: (call) => {
    const rule = reducing(call, call.args.dtype !== "bool");
    return rule && { ...rule, isLinear: always };
  },
  // Dividing by the whole count, and not averaging the ranks' means, is what makes uneven shards right.
  mean: (call) => {
    const [rule, count] = [reducing(call, true), call.tensors[0].numel() / product(call.outputs[0])];
    const { dtype } = call.signature.outputs[0];
    const local: Rule["local"] = ({ args }) => {
      const [dim, keepdim] = [args.dim as number[] | null, args.keepdim as boolean];
      return (args.input as Tensor)
        .sum({ dim, keepdim, dtype: mathType(dtype) })
        .div(count)
        .to(dtype);
    };
    return rule && isFloat(dtype) ? { ...rule, isLinear: always, local } : undefined;
  },
  "amax amin argmax argmin prod all any logsumexp var std var_mean std_mean norm linalg.vector_norm": (call) =>
    reducing(call, false),
  "max min": (call) => (call.tensors.length === 2 ? broadcasting(call) : reducing(call, false)),
  "softmax log_softmax cumsum cumprod logcumsumexp sort argsort F.normalize": (call) =>
    call.args.dim === null ? undefined : along(() => [call.args.dim as number].flat())(call),
  "topk F.glu gather": (call) => {
    const [input, index] = call.tensors;
    if (input.ndim === 0) return undefined;
    const dim = wrapDim((call.args.dim as number | null) ?? -1, input.ndim);
    const labels = input.shape.map((size, axis) =>
      axis === dim || (index && index.shape[axis] !== size) ? null : axis,
    );
    return index && index.ndim !== input.ndim
      ? undefined
      : labelled(call, { inputs: call.tensors.map(() => labels), outputs: call.outputs.map(() => labels) });
  },
  "tril triu": along(() => [-2, -1]),
  "F.layer_norm F.rms_norm": along(({ args }) => (args.normalized_shape as number[]).map((_, dim) => -1 - dim)),
  [spatial]: perExample(({ name }) => 2 + Number(name.at(-2))),
  "F.group_norm F.interpolate": perExample(() => 2),
  "F.pad": perExample(({ args }) => (args.pad as number[]).length / 2 + 1),
  "F.batch_norm": (call) => (call.args.training ? undefined : perExample(() => 2)(call)),
  "F.cross_entropy F.nll_loss": (call) => (call.outputs[0].length > 0 ? perExample(() => 2)(call) : undefined),
};

const rules = new Map(
  Object.entries(table).flatMap(([names, maker]) =>
    names
      .replaceAll("F.", "nn.functional.")
      .split(" ")
      .map((name) => [name, maker] as const),
  ),
);

/** Undefined where every rank has to run the operator on whole tensors. */
export const ruleFor = (call: Call): Rule | undefined =>
  rules.has(call.name) ? rules.get(call.name)?.(call) : isPointwise(call) ? broadcasting(call) : undefined;
