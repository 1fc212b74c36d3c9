/** Replaces attention that was written out by hand with the fused primitive. */
import { isHalf } from "../core/dtype.ts";
import * as S from "../core/size.ts";
import {
  dotPrimitive,
  fusedAttention,
  type Graph,
  isNodeOf,
  type Node,
  randomPrimitive,
  type Value,
  where,
} from "../ops/prims/index.ts";
import { rewrite, usersOf } from "./rewrite.ts";

/** `softmax(query · keyᵀ, scaled and masked) · value`, in values of the old graph. */
interface Pattern {
  readonly query: Value;
  readonly transposedKey: Value;
  readonly value: Value;
  /** From the product to the softmax. Each has the scores as its input number `scores`. */
  readonly steps: readonly { readonly node: Node; readonly scores: number }[];
  readonly dropout?: { readonly rate: number; readonly state: readonly Value[] };
}

const isBatchedProduct = (node: Node): boolean =>
  isNodeOf(node, dotPrimitive) &&
  node.attrs.depth === 1 &&
  node.inputs.every(({ ndim }) => ndim === node.attrs.batch + 2) &&
  [1, 2].includes(node.attrs.batch);

/** The keep-or-drop factor as `dropout` builds it: where(rate <= uniform, 1 / (1 - rate), 0). */
function matchDropout(factor: Value): Pattern["dropout"] {
  const [kept, scale, zero] = factor.node.op === "where" ? factor.node.inputs : [];
  if (kept?.node.op !== "le") return undefined;
  const [{ known: rate }, uniform] = kept.node.inputs;
  let bits = uniform;
  for (const op of ["mul", "cast", "and", "shr"]) bits = bits.node.op === op ? bits.node.inputs[0] : bits;
  const fits =
    rate !== undefined && scale.known === 1 / (1 - rate) && zero.known === 0 && isNodeOf(bits.node, randomPrimitive);
  return fits && bits.node.inputs.every(({ node }) => node.op === "scalar")
    ? { rate, state: bits.node.inputs }
    : undefined;
}

function findPattern(last: Node, isPrivate: (value: Value) => boolean): Pattern | undefined {
  if (!isBatchedProduct(last) || last.outputs[0].dtype !== "float32" || last.outputs[0].sizes.includes(0))
    return undefined;
  const { sizes } = last.inputs[0];
  // Roundings to half precision between the steps are dropped, which only adds accuracy.
  const behind = (value: Value): Value | undefined =>
    !isPrivate(value) || !S.identical(value.sizes, sizes)
      ? undefined
      : value.node.op === "cast"
        ? behind(value.node.inputs[0])
        : value;
  let current = behind(last.inputs[0]);
  const factor = current?.node.op === "mul" ? current.node.inputs[1] : undefined;
  const dropout = factor && S.identical(factor.sizes, sizes) ? matchDropout(factor) : undefined;
  if (dropout) current = current && behind(current.node.inputs[0]);
  if (
    current?.node.op !== "softmax" ||
    (current.node.attrs as { dim: number }).dim !== sizes.length - 1 ||
    sizes.includes(0)
  )
    return undefined;

  const steps: Pattern["steps"][number][] = [];
  for (current = behind(current.node.inputs[0]); current && !isBatchedProduct(current.node);) {
    const { node }: Value = current;
    const isScale = (node.op === "mul" || node.op === "div") && node.inputs[1].ndim === 0;
    const isFill = node.op === "where" && node.inputs[1].known === -Infinity;
    // Scaling is moved onto the query, so it has to come before any mask.
    if (
      !isScale &&
      (steps.some((step) => step.node.op !== "add" && step.node.op !== "where") || (!isFill && node.op !== "add"))
    )
      return undefined;
    const scores = isFill ? 2 : 0;
    steps.unshift({ node, scores });
    current = behind(node.inputs[scores]);
  }
  if (current?.dtype !== "float32" || current.node.inputs[0].sizes.includes(0)) return undefined;
  const [query, transposedKey] = current.node.inputs;
  return { query, transposedKey, value: last.inputs[1], steps, dropout };
}

function buildAttention({ steps, dropout, ...operands }: Pattern, mapped: (value: Value) => Value): Value {
  const narrowed = (x: Value): Value => (x.node.op === "cast" && isHalf(x.node.inputs[0].dtype) ? x.node.inputs[0] : x);
  const wide = [operands.query, operands.transposedKey, operands.value].map(mapped);
  const halves = wide.map(narrowed);
  const [unscaled, transposedKey, value] = halves.every(({ dtype }) => dtype === halves[0].dtype) ? halves : wide;
  let query = unscaled;
  let [bias, visible]: (Value | undefined)[] = [];
  for (const { node } of steps) {
    const other = mapped(node.inputs[node.op === "where" ? 0 : 1]);
    if (node.op === "where") visible = visible ? visible.and(other.not()) : other.not();
    else if (node.op === "add") bias = bias ? bias.add(other) : other.to("float32");
    else query = query.to("float32")[node.op as "mul" | "div"](other).to(unscaled.dtype);
  }
  const mask = bias && visible ? where(visible, bias, -Infinity) : (bias ?? visible);
  const rank = query.ndim;
  const fourAxes = (x: Value): Value => (rank === 3 ? x.unsqueeze(1) : x);
  const scores = [...query.sizes.slice(0, -1), transposedKey.sizes[rank - 1]];
  const inputs = {
    query: fourAxes(query),
    key: fourAxes(transposedKey.transpose(-2, -1)),
    value: fourAxes(value),
    bias: mask && fourAxes(mask.expand(scores)),
    random: dropout?.state.map(mapped),
  };
  const fused = fusedAttention(inputs, { scale: 1, causal: false, dropout: dropout?.rate ?? 0 }).to("float32");
  const output = rank === 3 ? fused.squeeze([1]) : fused;
  if (!mask) return output;
  // Where the fused kernel gives zeros for a row with every key hidden, softmax gave NaN.
  const seen = mask.dtype === "bool" ? mask : mask.ne(-Infinity);
  return where(seen.ndim > 0 ? seen.amax([seen.ndim - 1], true) : seen, output, NaN);
}

/** Gives the graph itself if it holds no such attention. */
export function recognizeAttention(graph: Graph): Graph {
  const [users, outputs] = [usersOf(graph.nodes), new Set(graph.outputs)];
  const isPrivate = (value: Value): boolean => users(value).length === 1 && !outputs.has(value);
  const patterns = new Map(graph.nodes.map((node) => [node, findPattern(node, isPrivate)]));
  if (![...patterns.values()].some(Boolean)) return graph;
  return rewrite(
    rewrite(graph, (node, _, mapped) => {
      const pattern = patterns.get(node);
      return pattern && [buildAttention(pattern, mapped)];
    }),
  );
}
