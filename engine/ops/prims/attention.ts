/** Fused attention, which runs as a template and never holds the score matrix. */
import { mathType } from "../../core/dtype.ts";
import * as S from "../../core/size.ts";
import type { Size } from "../../core/size.ts";
import type { AttentionProblem } from "../../ir/kernel.ts";
import { batchIntoFirstAxis } from "./batching.ts";
import { where } from "./elementwise.ts";
import { type BatchContext, definePrimitive, type Lowering } from "./primitive.ts";
import { dot } from "./reductions.ts";
import { positions, uniform } from "./sources.ts";
import { bindAll, type Value } from "./value.ts";

export interface AttentionOptions {
  readonly scale: number;
  readonly causal: boolean;
  readonly dropout: number;
}

/** All are [batch, heads, length, width]; key and value may have fewer heads. */
export interface AttentionInputs {
  readonly query: Value;
  readonly key: Value;
  readonly value: Value;
  /** [batch, heads, queries, keys]: a float to add, or a bool that is false where a key is hidden. */
  readonly bias?: Value;
  /** From `drawRandomState`, where there is dropout. */
  readonly random?: readonly Value[];
}

type Attributes = AttentionOptions & { readonly biased: boolean };

function pack({ query, key, value, bias, random = [] }: AttentionInputs): Value[] {
  return [query, key, value, ...(bias ? [bias] : []), ...random];
}

function unpack([query, key, value, ...rest]: readonly Value[], { biased, dropout }: Attributes): AttentionInputs {
  return { query, key, value, bias: biased ? rest[0] : undefined, random: dropout > 0 ? rest.slice(-3) : undefined };
}

const product = (a: Value, b: Value): Value => dot(a, b, { batch: 2, depth: 1 });
const widen = (x: Value): Value => x.to(mathType(x.dtype));

/** Gives each query head its own copy of its group's key or value head. */
function repeatHeads(x: Value, heads: Size): Value {
  const [batch, groups, ...rest] = x.sizes;
  if (S.equal(groups, heads)) return widen(x);
  return widen(x)
    .unsqueeze(2)
    .expand([batch, groups, S.floorDiv(heads, groups), ...rest])
    .reshape([batch, heads, ...rest]);
}

function sumHeads(grad: Value, like: Value): Value {
  const [batch, groups, ...rest] = like.sizes;
  if (S.equal(groups, grad.sizes[1])) return grad;
  return widen(grad)
    .reshape([batch, groups, S.floorDiv(grad.sizes[1], groups), ...rest])
    .sum([2]);
}

/** The probabilities, the factor that dropout gives each, and the rows' log-sum-exp. */
function weigh({ query, key, bias, random }: AttentionInputs, { scale, causal, dropout }: AttentionOptions): Value[] {
  let scores = product(widen(query), repeatHeads(key, query.sizes[1]).transpose(2, 3)).mul(scale);
  const { sizes } = scores;
  if (bias) scores = bias.dtype === "bool" ? where(bias, scores, -Infinity) : scores.add(bias);
  if (causal) scores = where(positions(sizes, 3).le(positions(sizes, 2)), scores, -Infinity);
  const peak = scores.amax([3], true).detach();
  const hidden = peak.eq(-Infinity);
  const weights = scores.sub(where(hidden, 0, peak)).exp();
  const sum = where(hidden, 1, weights.sum([3], true));
  const kept = random ? [where(uniform(sizes, random).ge(dropout), 1 / (1 - dropout), 0)] : [];
  return [weights.div(sum), where(hidden, Infinity, sum.log().add(peak)).squeeze([3]), ...kept];
}

/** The same results from ordinary primitives, with the score matrix in memory. */
export function unfusedAttention(
  inputs: AttentionInputs,
  options: AttentionOptions,
): [output: Value, logSumExp: Value] {
  const [probabilities, logSumExp, kept] = weigh(inputs, options);
  const weights = kept ? probabilities.mul(kept) : probabilities;
  const output = product(weights, repeatHeads(inputs.value, inputs.query.sizes[1]));
  return [output.to(inputs.query.dtype), logSumExp];
}

function problemOf(
  lowering: Lowering,
  inputs: AttentionInputs,
  attrs: Attributes,
  results: readonly Value[],
): AttentionProblem<Size> {
  const query = lowering.operand(inputs.query);
  const [seedLow, seedHigh, offset] = inputs.random?.map((value) => lowering.scalar(value)) ?? [];
  return {
    query,
    key: lowering.operand(inputs.key),
    value: lowering.operand(inputs.value),
    bias: inputs.bias && lowering.operand(inputs.bias),
    output: lowering.operand(results[0], query),
    logSumExp: lowering.operand(results[1]),
    causal: attrs.causal,
    scale: lowering.scalar(attrs.scale),
    dropout: inputs.random && { rate: attrs.dropout, seedLow, seedHigh, offset },
  };
}

/** A larger batch would give the examples other random numbers than they have alone. */
const batchWithoutDropout = <A extends Attributes>(context: BatchContext<A>): Value[] | undefined =>
  context.attrs.dropout > 0 ? undefined : batchIntoFirstAxis(context);

const forwardPrimitive = definePrimitive<Attributes>({
  name: "attention",
  batch: batchWithoutDropout,
  reads: "memory",
  infer: ([query, , value]) => [
    { dtype: query.dtype, sizes: query.sizes.with(3, value.sizes[3]) },
    { dtype: "float32", sizes: query.sizes.slice(0, 3) },
  ],
  vjp: ({ inputs, attrs, outputs, grad, needs }) => {
    const gradBias = attrs.biased && needs[3];
    const grads = bindAll(backwardPrimitive, [grad, ...outputs, ...inputs], { ...attrs, gradBias });
    return grads.map((result, index) => (index === 1 || index === 2 ? sumHeads(result, inputs[index]) : result));
  },
  fallback: (inputs, attrs) => unfusedAttention(unpack(inputs, attrs), attrs),
  lower: (lowering, { inputs, attrs, outputs }) =>
    lowering.template({ kind: "attention", ...problemOf(lowering, unpack(inputs, attrs), attrs, outputs) }),
});

const backwardPrimitive = definePrimitive<Attributes & { readonly gradBias: boolean }>({
  name: "attention_backward",
  batch: batchWithoutDropout,
  reads: "memory",
  infer: ([, , , query, key, value, bias], { gradBias }) => [
    query,
    ...[key, value].map(({ dtype, sizes }) => ({ dtype, sizes: sizes.with(1, query.sizes[1]) })),
    ...(gradBias ? [bias] : []),
  ],
  fallback: ([incoming, , , ...rest], attrs) => {
    const inputs = unpack(rest, attrs);
    const [grad, heads] = [widen(incoming), inputs.query.sizes[1]];
    const [probabilities, , kept] = weigh(inputs, attrs);
    const drop = (x: Value): Value => (kept ? x.mul(kept) : x);
    const gradWeights = drop(product(grad, repeatHeads(inputs.value, heads).transpose(2, 3)));
    const gradScores = probabilities.mul(gradWeights.sub(probabilities.mul(gradWeights).sum([3], true)));
    const grads = [
      product(gradScores, repeatHeads(inputs.key, heads)).mul(attrs.scale),
      product(gradScores.transpose(2, 3), widen(inputs.query)).mul(attrs.scale),
      product(drop(probabilities).transpose(2, 3), grad),
    ].map((result) => result.to(incoming.dtype));
    return attrs.gradBias && inputs.bias ? [...grads, gradScores.to(inputs.bias.dtype)] : grads;
  },
  lower: (lowering, { inputs: [grad, output, logSumExp, ...rest], attrs, outputs }) => {
    const problem = problemOf(lowering, unpack(rest, attrs), attrs, [output, logSumExp]);
    lowering.template({
      kind: "attention_backward",
      ...problem,
      gradOutput: lowering.operand(grad),
      gradQuery: lowering.operand(outputs[0], problem.query),
      gradKey: lowering.operand(outputs[1], problem.key),
      gradValue: lowering.operand(outputs[2], problem.value),
      gradBias: attrs.gradBias ? lowering.operand(outputs[3]) : undefined,
    });
  },
});

/** No size may be 0. */
export const fusedAttention = (inputs: AttentionInputs, options: AttentionOptions): Value =>
  bindAll(forwardPrimitive, pack(inputs), { ...options, biased: inputs.bias !== undefined })[0];

const paddedPrimitive = definePrimitive<Attributes>({
  name: "padded_attention",
  reads: "memory",
  infer: forwardPrimitive.infer,
  fallback: (inputs, attrs) => bindAll(forwardPrimitive, inputs.slice(0, -1), attrs),
  lower: (lowering, { inputs, attrs, outputs }) =>
    lowering.template({
      kind: "attention",
      ...problemOf(lowering, unpack(inputs, attrs), attrs, outputs),
      lengths: lowering.operand(inputs[4]),
    }),
});

/** Attention that skips padding: `bias` hides the keys past `lengths`, and the results past it are undefined. */
export const paddedAttention = (
  inputs: Required<Omit<AttentionInputs, "random">>,
  lengths: Value,
  scale: number,
): Value => bindAll(paddedPrimitive, [...pack(inputs), lengths], { scale, causal: false, dropout: 0, biased: true })[0];
