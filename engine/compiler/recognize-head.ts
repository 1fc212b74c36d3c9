/**
 * A language model's logits can take more memory than all its other tensors. Where only a cross entropy reads them,
 * they are made for a part of the vocabulary at a time, and made again for the gradient.
 */
import { type DType, isHalf } from "../core/dtype.ts";
import { range } from "../core/layout.ts";
import * as S from "../core/size.ts";
import { defineComposite } from "../ops/prims/composite.ts";
import {
  cat,
  dot,
  dotPrimitive,
  gather,
  type Graph,
  iota,
  isNodeOf,
  type Node,
  type Value,
  where,
} from "../ops/prims/index.ts";
import { rewrite, usersOf } from "./rewrite.ts";

/** With fewer logits than this, their memory is not worth a further product. */
const LEAST_LOGITS = 2 ** 26;
const PARTS = 16;

const times = (a: Value, b: Value): Value => dot(a.to("float32"), b.to("float32"), { batch: 0, depth: 1 });

/**
 * `x` is [rows, width], `weight` [vocabulary, width], and `labels` [rows, 1]. Kernels keep the order of their nodes, so
 * each part is used up before the next is made. Gives a list for each of the three results of `use`.
 */
function overParts(
  [x, weight, labels, bias]: readonly Value[],
  use: (logits: Value, isLabel: Value, weight: Value) => Value[],
): Value[][] {
  const vocabulary = S.hint(weight.sizes[0]);
  const step = 128 * Math.ceil(vocabulary / PARTS / 128);
  // The gather reports a label that is out of range.
  const checked = gather(iota(vocabulary), [labels], labels.sizes);
  const parts = range(Math.ceil(vocabulary / step)).map((part) => {
    const [start, length] = [part * step, Math.min(step, vocabulary - part * step)];
    const own = weight.slice(0, start, length);
    const product = times(x, own.transpose(0, 1));
    const logits = bias ? product.add(bias.slice(0, start, length).to("float32")) : product;
    return use(logits.to(x.dtype).to("float32"), iota(length).eq(checked.sub(start)), own);
  });
  return range(3).map((kind) => parts.map((results) => results[kind]));
}

function statisticsOf(inputs: readonly Value[]): { score: Value; top: Value; logTotal: Value } {
  const columns = overParts(inputs, (logits, isLabel) => {
    // A part may be masked whole.
    const top = logits.amax([1], true).maximum(-3e38);
    return [where(isLabel, logits, 0).sum([1], true), top, logits.sub(top).exp().sum([1], true)];
  });
  const [scores, tops, totals] = columns.map((list) => cat(list, 1));
  const top = tops.amax([1], true);
  return { score: scores.sum([1], true), top, logTotal: totals.mul(tops.sub(top).exp()).sum([1], true).log() };
}

const headLogSoftmax = defineComposite({
  name: "head_log_softmax",
  forward(inputs) {
    const { score, top, logTotal } = statisticsOf(inputs);
    return score.sub(top).sub(logTotal);
  },
  vjp({ inputs, grad }) {
    const [x, ...others] = inputs;
    const { top, logTotal } = statisticsOf(inputs);
    // Depending on the gradient keeps these products apart from the forward pass's, which would be saved.
    const isIgnored = grad.eq(0);
    const [ofInput, ofWeight, ofBias] = overParts([where(isIgnored, 0, x), ...others], (logits, isLabel, own) => {
      const chances = logits.sub(top).sub(logTotal).exp();
      const slope = where(isIgnored, 0, grad.mul(isLabel.to("float32").sub(chances))).to(x.dtype);
      return [times(slope, own), times(slope.transpose(0, 1), x), slope.to("float32").sum([0])];
    });
    return [ofInput.reduce((sum, term) => sum.add(term)), cat(ofWeight, 0), null, cat(ofBias, 0)];
  },
});

/** The input of a head, its transposed weight, and its bias if it has one. */
function findHead(loss: Node, isPrivate: (value: Value) => boolean): Value[] | undefined {
  const [scores] = loss.inputs;
  if (loss.op !== "label_log_softmax" || scores.ndim !== 2 || scores.dtype !== "float32") return undefined;
  const [, vocabulary] = scores.sizes;
  if (typeof vocabulary !== "number" || S.hint(scores.numel) < LEAST_LOGITS) return undefined;
  let [value, bias]: (Value | undefined)[] = [scores];
  let rounding: DType = "float32";
  while (isPrivate(value) && value.sizes.at(-1) === vocabulary) {
    const { node }: Value = value;
    if (isNodeOf(node, dotPrimitive)) {
      const [wide, weight] = node.inputs;
      const x = wide.node.op === "cast" && isHalf(wide.node.inputs[0].dtype) ? wide.node.inputs[0] : wide;
      const fits = node.attrs.batch === 0 && node.attrs.depth === 1 && weight.ndim === 2 && x.dtype === rounding;
      return fits ? [x, weight, ...(bias ? [bias] : [])] : undefined;
    }
    if (value.dtype !== "float32") rounding = value.dtype;
    if (node.op === "add" && !bias && node.inputs[1].node.op === "expand") {
      [bias] = node.inputs[1].node.inputs;
      if (!S.identical(bias.sizes, [vocabulary])) return undefined;
    } else if ((node.op !== "cast" && node.op !== "reshape") || !(rounding === "float32" || isHalf(rounding)))
      return undefined;
    [value] = node.inputs;
  }
  return undefined;
}

/** Gives the graph itself if it has no such head. */
export function recognizeHead(graph: Graph): Graph {
  const users = usersOf(graph.nodes);
  const isPrivate = (value: Value): boolean => users(value).length === 1 && !graph.outputs.includes(value);
  const heads = new Map(graph.nodes.map((node) => [node, findHead(node, isPrivate)]));
  if (![...heads.values()].some(Boolean)) return graph;
  return rewrite(
    rewrite(graph, (node, [scores, labels], mapped) => {
      const [x, weight, ...bias] = heads.get(node)?.map(mapped) ?? [];
      const rows = x?.reshape([scores.sizes[0], weight.sizes[0]]);
      return rows && [headLogSoftmax([rows, weight.transpose(0, 1), labels, ...bias])];
    }),
  );
}
