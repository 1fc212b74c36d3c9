import { isFloat } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import type { Size } from "../core/size.ts";
import { cat, pad, uniform, type Value, where } from "./prims/index.ts";
import { scaledDotProductAttention } from "./attention.ts";
import { drawRandomState } from "./context.ts";
import { type Arguments, defineOp } from "./define.ts";
import { linear, matmul } from "./matmul.ts";
import * as p from "./parameters.ts";
import { softmax } from "./softmax.ts";

const maybe = p.optional(p.tensor);
const mask = p.optional(p.rawTensor);

const params = {
  query: p.tensor,
  key: p.tensor,
  value: p.tensor,
  embed_dim_to_check: p.int,
  num_heads: p.int,
  in_proj_weight: maybe,
  in_proj_bias: maybe,
  bias_k: maybe,
  bias_v: maybe,
  add_zero_attn: p.flag(false),
  dropout_p: p.withDefault(p.float, 0),
  out_proj_weight: maybe,
  out_proj_bias: maybe,
  training: p.flag(true),
  key_padding_mask: mask,
  need_weights: p.flag(true),
  attn_mask: mask,
  use_separate_proj_weight: p.flag(false),
  q_proj_weight: maybe,
  k_proj_weight: maybe,
  v_proj_weight: maybe,
  static_k: maybe,
  static_v: maybe,
  average_attn_weights: p.flag(true),
  is_causal: p.flag(false),
};
type Attention = Arguments<typeof params>;

/** Neighbours among query, key and value that are one tensor share one product. */
function project(inputs: readonly Value[], args: Attention): Value[] {
  const { embed_dim_to_check: width, in_proj_weight: packed, in_proj_bias: bias } = args;
  const rows = (x: Value, first: number, count: number): Value => x.slice(0, first * width, count * width);
  check(!bias || S.allEqual(bias.sizes, [3 * width]), () => `in_proj_bias must have shape [${3 * width}]`);
  if (args.use_separate_proj_weight) {
    return [args.q_proj_weight, args.k_proj_weight, args.v_proj_weight].map((weight, index) => {
      check(weight, "use_separate_proj_weight needs q_proj_weight, k_proj_weight and v_proj_weight");
      return linear({ input: inputs[index], weight, bias: bias && rows(bias, index, 1) });
    });
  }
  check(
    packed && S.allEqual(packed.sizes, [3 * width, width]),
    () => `in_proj_weight must be [${3 * width}, ${width}]`,
  );
  const results: Value[] = [];
  while (results.length < 3) {
    const first = results.length;
    let count = 1;
    while (inputs[first + count] === inputs[first]) count++;
    const all = linear({
      input: inputs[first],
      weight: rows(packed, first, count),
      bias: bias && rows(bias, first, count),
    });
    for (let part = 0; part < count; part++) results.push(all.slice(2, part * width, width));
  }
  return results;
}

/** Both masks as one that broadcasts to [batch, heads, queries, keys]: a bias, or a bool that is true where hidden. */
function mergeMasks(attention: Value | null, padding: Value | null, sizes: readonly Size[]): Value | null {
  const [batch, heads, queries, keys] = sizes;
  const fit = (name: string, x: Value, expected: readonly Size[], shape: readonly Size[]): Value => {
    check(x.dtype === "bool" || isFloat(x.dtype), () => `${name} must be bool or float, but is ${x.dtype}`);
    check(S.allEqual(x.sizes, expected), () => `${name} has shape ${S.show(x.sizes)}, not ${S.show(expected)}`);
    return x.reshape(shape);
  };
  const [square, stacked] = [sizes.slice(2), [S.mul(batch, heads), queries, keys]];
  const first =
    attention &&
    (attention.ndim === 3 ? fit("attn_mask", attention, stacked, sizes) : fit("attn_mask", attention, square, square));
  const second = padding && fit("key_padding_mask", padding, [batch, keys], [batch, 1, 1, keys]);
  if (!first || !second) return first ?? second;
  return first.dtype === "bool" && second.dtype === "bool" ? first.or(second) : asBias(first).add(asBias(second));
}

const asBias = (x: Value): Value => (x.dtype === "bool" ? where(x, -Infinity, 0) : x);

function checkShapes({ query, key, value, embed_dim_to_check: width, num_heads: heads }: Attention): void {
  const shapes = (): string =>
    `query ${S.show(query.sizes)}, key ${S.show(key.sizes)} and value ${S.show(value.sizes)}`;
  check(
    (query.ndim === 2 || query.ndim === 3) && key.ndim === query.ndim && value.ndim === query.ndim,
    () => `${shapes()} must all have 2 dimensions, or all have 3`,
  );
  check(query.size(-1) === width, () => `${shapes()}: expected an embedding of width ${width}`);
  check(S.allEqual(key.sizes.slice(0, -1), value.sizes.slice(0, -1)), () => `${shapes()}: key and value do not match`);
  check(heads > 0 && width % heads === 0, () => `the width ${width} is not divisible by ${heads} heads`);
}

function attend(args: Attention, batchFirst: boolean): [output: Value, weights: Value | null] {
  checkShapes(args);
  const { embed_dim_to_check: width, num_heads: heads, bias_k: keyBias, bias_v: valueBias } = args;
  const batched = args.query.ndim === 3;
  const given = [args.query, args.key, args.value];
  const arranged = given.map((x) => (!batched ? x.unsqueeze(0) : batchFirst ? x : x.transpose(0, 1)));
  const [batch, queries] = arranged[0].sizes;
  check(S.equal(arranged[1].sizes[0], batch), "query and key have different batch sizes");
  check(!keyBias === !valueBias, "give both bias_k and bias_v, or neither");
  check(args.out_proj_weight, "out_proj_weight is needed");
  check(!args.is_causal || args.attn_mask, "is_causal is a hint about attn_mask, which must be given too");

  const splitHeads = (x: Value): Value => x.reshape([batch, x.sizes[1], heads, width / heads]).transpose(1, 2);
  const extend = (x: Value, bias: Value | null, fixed: Value | null): Value => {
    check(!bias || !fixed, "bias_k and bias_v cannot be added to static_k and static_v");
    const longer = bias ? cat([x, bias.reshape([1, 1, width]).expand([batch, 1, width])], 1) : x;
    const split = fixed ? fixed.reshape([batch, heads, fixed.sizes[1], width / heads]) : splitHeads(longer);
    return pad(split, 2, 0, Number(args.add_zero_attn));
  };
  const projected = project(
    given.map((x) => arranged[given.indexOf(x)]),
    args,
  );
  const query = splitHeads(projected[0]);
  const [key, value] = [extend(projected[1], keyBias, args.static_k), extend(projected[2], valueBias, args.static_v)];

  const added = Number(keyBias !== null) + Number(args.add_zero_attn);
  const causal = args.is_causal && !args.key_padding_mask && !args.need_weights;
  const padding = batched ? args.key_padding_mask : (args.key_padding_mask?.unsqueeze(0) ?? null);
  const merged = mergeMasks(causal ? null : args.attn_mask, padding, [
    batch,
    heads,
    queries,
    S.sub(key.sizes[2], added),
  ]);
  const hiding = merged && pad(merged, merged.ndim - 1, 0, added);
  const dropout = args.training ? args.dropout_p : 0;

  let mixed: Value;
  let weights: Value | null = null;
  if (args.need_weights) {
    const scores = matmul({ input: query.mul(Math.sqrt(heads / width)), other: key.transpose(2, 3) });
    weights = softmax({ input: hiding ? scores.add(asBias(hiding).to(scores.dtype)) : scores, dim: -1 });
    if (dropout > 0) {
      weights = where(
        uniform(weights.sizes, drawRandomState()).ge(dropout),
        weights.mul(dropout < 1 ? 1 / (1 - dropout) : 0),
        0,
      );
    }
    mixed = matmul({ input: weights, other: value });
    if (args.average_attn_weights) weights = weights.mean([1]);
    if (!batched) weights = weights.squeeze([0]);
  } else {
    const allowed = hiding?.dtype === "bool" ? hiding.not() : hiding;
    mixed = scaledDotProductAttention({ query, key, value, attn_mask: allowed, dropout_p: dropout, is_causal: causal });
  }
  const rows = mixed.transpose(1, 2).reshape([batch, queries, width]);
  const input = !batched ? rows.squeeze([0]) : batchFirst ? rows : rows.transpose(0, 1);
  return [linear({ input, weight: args.out_proj_weight, bias: args.out_proj_bias }), weights];
}

defineOp({
  name: "nn.functional.multi_head_attention_forward",
  doc: "The work of nn.MultiheadAttention: projections, attention over each head, and the output projection.",
  params,
  autocast: "low",
  returns: "[Tensor, Tensor | null]",
  decompose: (args) => attend(args, false),
});

defineOp({
  name: "multi_head_attention",
  doc: "multi_head_attention_forward for either order of axes. No key means the query, and no value means the key.",
  params: { ...params, key: maybe, value: maybe, batch_first: p.flag(false) },
  only: "internal",
  autocast: "low",
  decompose: (args) => {
    const key = args.key ?? args.query;
    return attend({ ...args, key, value: args.value ?? key }, args.batch_first);
  },
});
