/** Small rewrites that keep results exactly, and the merging of equal nodes. */
import { isHalf } from "../core/dtype.ts";
import * as S from "../core/size.ts";
import { printAttributes } from "../ir/graph.ts";
import {
  bind,
  castPrimitive,
  cat,
  catPrimitive,
  constant,
  type Graph,
  iota,
  isNodeOf,
  type Node,
  padPrimitive,
  permutePrimitive,
  reshapePrimitive,
  sizePrimitive,
  type Value,
  where,
} from "../ops/prims/index.ts";
import { isView } from "./materialize.ts";
import { copyNode, rewrite, usersOf } from "./rewrite.ts";

type Rule = (node: Node, inputs: readonly Value[]) => Value | undefined;

const mergeReshapes: Rule = (node, [x]) =>
  isNodeOf(node, reshapePrimitive) && isNodeOf(x.node, reshapePrimitive)
    ? x.node.inputs[0].reshape(node.attrs.sizes)
    : undefined;

const mergePermutes: Rule = (node, [x]) => {
  if (!isNodeOf(node, permutePrimitive) || !isNodeOf(x.node, permutePrimitive)) return undefined;
  const first = x.node.attrs.order;
  return x.node.inputs[0].permute(node.attrs.order.map((axis) => first[axis]));
};

const dropCastThereAndBack: Rule = (node, [x]) => {
  if (!isNodeOf(node, castPrimitive)) return undefined;
  const there = isNodeOf(x.node, reshapePrimitive) ? x.node.inputs[0].node : x.node;
  if (!isNodeOf(there, castPrimitive)) return undefined;
  const [source] = there.inputs;
  const isExact = (isHalf(source.dtype) && x.dtype === "float32") || (source.dtype === "int32" && x.dtype === "int64");
  return isExact && source.dtype === node.attrs.dtype ? source.reshape(x.sizes) : undefined;
};

const dropUnitFactor: Rule = ({ op }, [x, y]) => ((op === "mul" || op === "div") && y.known === 1 ? x : undefined);

/** The gradient of a split arrives as a sum of padded pieces. */
const joinAdjacentPads: Rule = ({ op }, inputs) => {
  if (op !== "add") return undefined;
  const [a, b] = inputs.map(({ node }) => node);
  if (!isNodeOf(a, padPrimitive) || !isNodeOf(b, padPrimitive) || a.attrs.dim !== b.attrs.dim) return undefined;
  if ([a, b].some(({ attrs }) => attrs.step !== 1 || attrs.value !== 0)) return undefined;
  if (!S.identical(inputs[0].sizes, inputs[1].sizes)) return undefined;
  const { dim } = a.attrs;
  const [first, second] = S.hint(a.attrs.before) < S.hint(b.attrs.before) ? [a, b] : [b, a];
  if (S.add(first.attrs.before, first.inputs[0].sizes[dim]) !== second.attrs.before) return undefined;
  const partsOf = (x: Value): readonly Value[] =>
    isNodeOf(x.node, catPrimitive) && x.node.attrs.dim === dim ? x.node.inputs : [x];
  const joined = cat([...partsOf(first.inputs[0]), ...partsOf(second.inputs[0])], dim);
  const attrs = { ...first.attrs, after: second.attrs.after };
  return attrs.before === 0 && attrs.after === 0 ? joined : bind(padPrimitive, [joined], attrs);
};

const FOLDS: Partial<Record<string, (x: number, y: number) => number>> = {
  add: (x, y) => x + y,
  sub: (x, y) => x - y,
  mul: (x, y) => x * y,
  div: (x, y) => x / y,
  neg: (x) => -x,
  sqrt: Math.sqrt,
  cast: (x) => x,
};

const foldConstants: Rule = ({ op, outputs: [{ dtype }] }, inputs) => {
  const fold = FOLDS[op];
  const isKnown = (x: Value): boolean => x.known !== undefined && (x.dtype === "float32" || x.dtype === "int32");
  if (!fold || dtype !== "float32" || !inputs.every(isKnown)) return undefined;
  const [x, y] = inputs.map((input) => Math.fround(input.known ?? 0));
  return constant(Math.fround(fold(x, y)), dtype);
};

const foldSizes: Rule = (node) =>
  isNodeOf(node, sizePrimitive) && typeof node.attrs.size === "number" ? constant(node.attrs.size, "int32") : undefined;

const RULES = [mergeReshapes, mergePermutes, dropCastThereAndBack, dropUnitFactor, joinAdjacentPads, foldConstants];
const MAX_ORIGINS = 16;

/** `fixSizes` turns sizes into constants, which suits a compiled graph but not a kernel that serves many shapes. */
export function simplify(graph: Graph, fixSizes: boolean): Graph {
  const rules = fixSizes ? [foldSizes, ...RULES] : RULES;
  const applyRules = (node: Node, inputs: readonly Value[]): Value[] | undefined => {
    for (const rule of rules) {
      const result = rule(node, inputs);
      if (result) return [result];
    }
    return undefined;
  };
  const simple = mergeEqualNodes(rewrite(graph, applyRules));
  return fixSizes ? chooseBetweenHalves(simple) : simple;
}

const isArithmetic = ({ op }: Node): boolean => op === "mul" || op === "add" || op === "cast";

/**
 * A concatenation is stored, piece by piece. Where it only rearranges the halves of one tensor for more arithmetic, as a
 * rotary embedding does, each element picks its half instead, and so all of that is one loop.
 */
function chooseBetweenHalves(graph: Graph): Graph {
  const users = usersOf(graph.nodes);
  const sourceOf = (x: Value): Value =>
    isView(x.node) || x.node.op === "neg" || x.node.op === "cast" ? sourceOf(x.node.inputs[0]) : x;
  const fits = (node: Node): boolean => {
    if (!isNodeOf(node, catPrimitive) || node.inputs.length !== 2 || graph.outputs.includes(node.outputs[0]))
      return false;
    const [x, y] = node.inputs;
    return S.identical(x.sizes, y.sizes) && sourceOf(x) === sourceOf(y) && users(node.outputs[0]).every(isArithmetic);
  };
  if (!graph.nodes.some(fits)) return graph;
  return rewrite(graph, (node, [x, y]) => {
    if (!fits(node) || !isNodeOf(node, catPrimitive)) return undefined;
    const { dim } = node.attrs;
    const isFirst = iota(2)
      .eq(0)
      .reshape([2, ...x.sizes.slice(dim).map(() => 1)]);
    return [where(isFirst, x.unsqueeze(dim), y.unsqueeze(dim)).reshape(node.outputs[0].sizes)];
  });
}

/** Common subexpressions. Random nodes merge too: their state is an input, so equal ones give equal bits. */
export function mergeEqualNodes(graph: Graph): Graph {
  const seen = new Map<string, readonly Value[]>();
  return rewrite(graph, (node, inputs) => {
    const key = `${node.op}(${inputs.map((input) => input.id).join()};${printAttributes(node.attrs)})`;
    const earlier = seen.get(key);
    if (!earlier) {
      const copy = copyNode(node, inputs);
      seen.set(key, copy);
      return copy;
    }
    const kept = earlier[0].node;
    if (kept.origins.length < MAX_ORIGINS) kept.origins = [...new Set([...kept.origins, ...node.origins])];
    return earlier;
  });
}
