/** Tables of vectors, and one-hot rows. */
import { isFloat, mathType } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import * as S from "../core/size.ts";
import {
  bind,
  bounded,
  cat,
  defineComposite,
  full,
  requiring,
  gather,
  iota,
  overwritePrimitive,
  pad,
  scatter,
  sizeValue,
  type Value,
  where,
} from "./prims/index.ts";
import { mutate } from "./context.ts";
import { type Arguments, defineOp } from "./define.ts";
import { vectorNorm } from "./distances.ts";
import * as p from "./parameters.ts";
import { flat, segmentNumbers } from "./positions.ts";

const scaleGradient = defineComposite({
  name: "scale_gradient",
  forward: ([x]) => x,
  vjp: ({ inputs: [, factor], grad }) => [grad.mul(factor)],
});

const tables = { input: p.index, weight: p.tensor };
const padding = { padding_idx: p.optional(p.int) };
const lookupOptions = {
  max_norm: p.optional(p.scalar),
  norm_type: p.withDefault(p.float, 2),
  scale_grad_by_freq: p.flag(false),
};
type Lookup = Arguments<typeof tables & typeof padding & typeof lookupOptions>;

/** How often each row is looked up. */
const countsOf = (input: Value, weight: Value): Value =>
  scatter(full([weight.sizes[0]], 0, "int32"), [input], full(input.sizes, 1, "int32"), "sum").to("float32");

function isPadding({ input, weight, padding_idx }: Lookup): Value | null {
  if (padding_idx === null) return null;
  const count = weight.size(0);
  check(-count <= padding_idx && padding_idx < count, () => `padding_idx ${padding_idx} is not among ${count} rows`);
  return input.eq(padding_idx < 0 ? padding_idx + count : padding_idx);
}

function lookUp(args: Lookup): Value {
  const { input, weight, max_norm, norm_type, scale_grad_by_freq } = args;
  check(weight.ndim === 2, () => `weight must be a matrix, but has shape ${S.show(weight.sizes)}`);
  const addressing = [input.unsqueeze(-1), input.ndim];
  const padded = isPadding(args);
  let rows = gather(weight, addressing, [...input.sizes, weight.sizes[1]]);
  if (max_norm && !rows.isEmpty) {
    check(isFloat(weight.dtype), () => `max_norm needs a floating point weight, not ${weight.dtype}`);
    const norms = vectorNorm(rows.to(mathType(rows.dtype)), norm_type, [input.ndim], true);
    const limit = max_norm.to(norms.dtype);
    const shortened = where(norms.gt(limit), rows.mul(limit.div(norms.add(1e-7))), rows).to(rows.dtype);
    mutate(weight, scatter(weight, addressing, shortened), { tracked: false });
    rows = bind(overwritePrimitive, [rows, shortened], undefined);
  }
  if (scale_grad_by_freq) {
    rows = scaleGradient([rows, gather(countsOf(input, weight), [input], input.sizes).rdiv(1).unsqueeze(-1)]);
  }
  return padded ? where(padded.unsqueeze(-1), rows.detach(), rows) : rows;
}

export const embedding = defineOp({
  name: "nn.functional.embedding",
  doc: "Looks up the row of `weight` for each index.",
  params: { ...tables, ...padding, ...lookupOptions, sparse: p.flag(false) },
  looksUp: true,
  decompose: (args) => lookUp(args),
});

const withGradient = defineComposite({
  name: "with_gradient",
  forward: ([x]) => full([], 0, x.dtype),
  vjp: ({ inputs: [, wanted] }) => [wanted],
});

defineOp({
  name: "_count_lookups",
  doc: "Gives the result of a lookup again. Its backward pass adds to the gradient of `counter` how often each row was used.",
  only: "internal",
  params: { result: p.rawTensor, counter: p.rawTensor, input: p.index, ...padding },
  decompose({ result, counter, input, padding_idx }) {
    const rows = counter.size(0);
    const counts = countsOf(input, counter);
    const used = padding_idx === null ? counts : where(iota(rows).eq((padding_idx + rows) % rows), 0, counts);
    return result.sub(withGradient([counter, used]).to(result.dtype));
  },
});

/** The bag of each of `length` indices. */
function bagsOf(offsets: Value, length: S.Size): Value {
  if (offsets.isEmpty) return full([length], 0, "int32");
  const previous = pad(offsets, 0, 1, -1);
  const isInOrder = where(iota(offsets.numel).eq(0), offsets.eq(0), offsets.ge(previous));
  return segmentNumbers(requiring(offsets, isInOrder, "offsets", offsets), length);
}

type BagMode = "sum" | "mean" | "max";

/** Reduces `rows` into `count` bags. Rows whose bag is `count` are left out, and an empty bag gives zeros. */
function reduceBags(rows: Value, bags: Value, count: S.Size, mode: BagMode): Value {
  const [addressing, slots] = [[bags.unsqueeze(1), 1], S.add(count, 1)];
  const collect = (x: Value, start: number, combiner: "sum" | "max" | "min"): Value =>
    scatter(full([slots, x.sizes[1]], start, x.dtype), addressing, x, combiner);
  const members = collect(full([rows.sizes[0], 1], 1, "int32"), 0, "sum");
  if (mode !== "max" || rows.isEmpty) {
    const total = collect(rows, 0, "sum");
    return (mode === "mean" ? total.div(members.maximum(1).to(rows.dtype)) : total).slice(0, 0, count);
  }
  // The first of equal maxima gets the whole gradient.
  const largest = gather(collect(rows.detach(), -Infinity, "max"), addressing, rows.sizes);
  const last = sizeValue(S.sub(rows.sizes[0], 1), "int32");
  const candidates = where(rows.eq(largest).or(rows.isnan()), iota(rows.sizes[0]).unsqueeze(1), last);
  const winners = collect(candidates, 2 ** 31 - 1, "min").minimum(last);
  return where(members.gt(0), gather(rows, [winners, 1], winners.sizes), 0).slice(0, 0, count);
}

defineOp({
  name: "nn.functional.embedding_bag",
  doc: "The sum, mean or maximum of each bag of rows of `weight`.",
  params: {
    ...tables,
    offsets: p.optional(p.index),
    ...lookupOptions,
    mode: p.withDefault(p.choice("sum", "mean", "max"), "mean"),
    sparse: p.flag(false),
    per_sample_weights: p.optional(p.tensor),
    include_last_offset: p.flag(false),
    ...padding,
  },
  looksUp: true,
  decompose: ({ offsets, mode, per_sample_weights: scales, include_last_offset, ...args }) => {
    const { input, weight } = args;
    check(
      input.ndim === 2 ? !offsets : input.ndim === 1 && offsets?.ndim === 1,
      () => `expected a matrix of indices, or a vector with 1-D offsets, but input has shape ${S.show(input.sizes)}`,
    );
    check(isFloat(weight.dtype), () => `weight must be floating point, not ${weight.dtype}`);
    check(mode !== "max" || !args.scale_grad_by_freq, "mode max does not support scale_grad_by_freq");
    const lookup = { ...args, input: flat(input) };
    let rows = lookUp(lookup).to(mathType(weight.dtype));
    if (scales) {
      check(mode === "sum", () => `per_sample_weights needs mode sum, not ${mode}`);
      check(
        S.allEqual(scales.sizes, input.sizes),
        () => `per_sample_weights has shape ${S.show(scales.sizes)}, but input has ${S.show(input.sizes)}`,
      );
      rows = rows.mul(flat(scales).unsqueeze(1));
    }
    const count = offsets ? S.sub(offsets.numel, Number(include_last_offset)) : input.sizes[0];
    check(S.atMost(0, count), "include_last_offset needs at least one offset");
    let bags = offsets ? bagsOf(offsets, input.numel) : flat(iota(count).unsqueeze(1).expand(input.sizes));
    const padded = isPadding(lookup);
    if (padded) bags = where(padded, sizeValue(count, "int32"), bags);
    return reduceBags(rows, bags, count, mode).to(weight.dtype);
  },
});

defineOp({
  name: "nn.functional.one_hot",
  doc: "Turns class numbers into rows of zeros with a single one.",
  params: { tensor: p.index, num_classes: p.withDefault(p.size, -1) },
  sizedBy: "num_classes",
  measure: ({ tensor, num_classes }) => {
    if (num_classes !== -1) return null;
    check(!tensor.isEmpty, "cannot infer the number of classes from an empty tensor");
    return cat([tensor.amin().reshape([1]), tensor.amax().reshape([1])], 0);
  },
  decompose: ({ tensor, num_classes }, [least, most]) => {
    check(!(least < 0), () => `class numbers cannot be negative, but got ${least}`);
    const count = num_classes === -1 ? most + 1 : num_classes;
    check(S.less(0, count), () => `num_classes must be positive, but is ${S.hint(count)}`);
    return bounded(tensor, sizeValue(count, "int32")).unsqueeze(-1).eq(iota(count)).to("int64");
  },
});
