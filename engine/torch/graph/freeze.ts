/** `jit.freeze`: makes a graph's weights constants, and does ahead all that depends on them alone. */
import { memoize } from "../../core/cache.ts";
import type { DType } from "../../core/dtype.ts";
import { check } from "../../core/errors.ts";
import { SymbolicSize } from "../../core/size.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { operatorTable } from "../../host/index.ts";
import { keep, type Tensor, unrecorded } from "../tensor/index.ts";
import {
  type Argument,
  type AttributeNode,
  type CallNode,
  eliminateDeadCode,
  type Graph,
  inputsOf,
  type Node,
  NodeValue,
  valuesIn,
  writtenIn,
} from "./graph.ts";
import { callNode } from "./interpret.ts";
import { GraphRewriter } from "./rewriter.ts";

const constantOf = (arg: Argument | undefined): Tensor | undefined =>
  arg instanceof NodeValue && arg.node.op === "get_attr" ? arg.node.tensor : undefined;

/** The weight and the bias of `layer` with the batch norm that follows it folded in, if all of them are known. */
function foldBatchNorm(layer: CallNode, norm: CallNode): [Tensor, Tensor] | undefined {
  const isChannelsFirst =
    /^nn\.functional\.conv\dd$/.test(layer.target) ||
    (layer.target === "nn.functional.linear" && layer.types[0].sizes.length === 2);
  const { running_mean, running_var } = norm.args;
  const given = [layer.args.weight, layer.args.bias, running_mean, running_var, norm.args.weight, norm.args.bias];
  const [weight, bias, mean, variance, gain, shift] = given.map(constantOf);
  const eps = norm.args.eps ?? 1e-5;
  if (!isChannelsFirst || norm.args.training || !weight || !mean || !variance || typeof eps !== "number")
    return undefined;
  if (given.some((arg) => arg && !constantOf(arg)) || layer.types[0].sizes.length !== weight.ndim) return undefined;
  const inverse = variance.float().add(eps).rsqrt();
  const factor = inverse.mul(gain ?? 1);
  const folded = weight.mul(factor.view([-1, ...weight.shape.slice(1).map(() => 1)]));
  const centred = mean.neg().add(bias ?? 0);
  const offset = centred.mul(factor).add(shift ?? 0);
  return [folded.to(weight.dtype), offset.to(weight.dtype)];
}

/** Larger results of folding are left to be computed, since a broadcast is cheaper than its copy. */
const MAX_GROWTH = 4;
const sizeOf = (types: Node["types"]): number =>
  types.reduce((total, { sizes }) => total + (sizes as number[]).reduce((a, b) => a * b, 1), 0);

/** Gives the new graph, and the names of its nodes that may change from one run to the next. */
function fold(graph: Graph): [Graph, Set<string>] {
  const rewriter = new GraphRewriter(graph);
  const { nodes } = rewriter;
  const uses = new Map<Node, number>();
  for (const { node } of [...graph.nodes.flatMap(inputsOf), ...valuesIn(graph.output)])
    uses.set(node, (uses.get(node) ?? 0) + 1);
  // What is written to or returned must be made anew by each run, and so must all that it may be a view of.
  const volatile = new Set([...writtenIn(graph), ...valuesIn(graph.output)].map(({ node }) => node));
  for (const node of graph.nodes.toReversed()) {
    if (node.op === "call_function" && node.aliases && volatile.has(node))
      for (const input of inputsOf(node)) volatile.add(input.node);
  }
  const isFixed = new Set<Node>();
  const hasFixedState = (call: Node): boolean => inputsOf(call).every(({ node }, at) => at === 0 || isFixed.has(node));

  function foldConstants(node: CallNode, call: CallNode): boolean {
    const inputs = inputsOf(node);
    const isKnown =
      inputs.every((input) => isFixed.has(input.node)) &&
      !leavesOf(node.args).some((leaf) => leaf instanceof SymbolicSize);
    const isSmall =
      node.aliases || (inputs.length > 0 && sizeOf(node.types) <= MAX_GROWTH * sizeOf(inputs.map(({ type }) => type)));
    if (!isKnown || !isSmall || node.random || node.writes.length > 0 || volatile.has(node)) return false;
    const args = mapLeaves(call.args, (leaf) => constantOf(leaf as Argument) ?? leaf);
    const constants = callNode(call, args).map((tensor) => rewriter.addConstant(`${node.name}_folded`, tensor));
    rewriter.redirect(node, constants);
    isFixed.add(node);
    return true;
  }

  function foldIntoLayer(node: CallNode, call: CallNode): boolean {
    if (node.target !== "nn.functional.batch_norm") return false;
    const [original, layer] = [node, call].map((norm) => inputsOf(norm)[0].node);
    if (layer.op !== "call_function" || uses.get(original) !== 1 || ![node, original].every(hasFixedState))
      return false;
    const folded = foldBatchNorm(layer, call);
    if (!folded) return false;
    // The layer keeps its place in the order, since its input may be overwritten later.
    const later = nodes.splice(nodes.indexOf(layer)).slice(1);
    const [weight, bias] = ["weight", "bias"].map((name, at) =>
      rewriter.addConstant(`${layer.name}_${name}`, folded[at]),
    );
    rewriter.replace(node, { ...layer, args: { ...layer.args, weight, bias } });
    nodes.push(...later);
    return true;
  }

  for (const node of graph.nodes) {
    if (node.op === "call_function") {
      const call: CallNode = { ...rewriter.moved(node), grad: false };
      if (!foldConstants(node, call) && !foldIntoLayer(node, call)) rewriter.replace(node, call);
    } else rewriter.replace(node, node.op === "get_attr" ? { ...node, tensor: node.tensor.clone() } : node);
    if (node.op === "get_attr" && !volatile.has(node)) isFixed.add(node);
  }
  return [eliminateDeadCode(rewriter.finish()), new Set([...volatile].map(({ name }) => name))];
}

/** Stores the constants of products in the dtype that autocast would give them, or for fast math in bfloat16. */
function narrowWeights(graph: Graph, volatile: ReadonlySet<string>, fastMath: boolean): Graph {
  const rewriter = new GraphRewriter(graph);
  const copies = new Map<string, NodeValue>();
  for (const node of graph.nodes) {
    if (node.op !== "call_function" || operatorTable().all.get(node.target)?.[0].record.autocast !== "low") {
      rewriter.copy(node);
      continue;
    }
    const narrow = (arg: Argument, name: string): Argument => {
      const tensor = constantOf(arg);
      if (!tensor || !(arg instanceof NodeValue) || volatile.has(arg.node.name) || /mask/.test(name)) return arg;
      const { target } = arg.node as AttributeNode;
      const stored = (dtype: DType): NodeValue =>
        memoize(copies, `${target} ${dtype}`, () => rewriter.addConstant(`${target}_${dtype}`, tensor.to(dtype)));
      const low = node.settings.autocast?.[tensor.device];
      if (tensor.dtype !== "float32" || node.writes.length > 0) return arg;
      if (low) return stored(low);
      if (!fastMath || tensor.ndim < 2) return arg;
      // The product widens it as it reads, so no float32 copy is made.
      return rewriter.addCallBeside(node, "type", { input: stored("bfloat16"), dtype: "float32" }, arg.type);
    };
    const call = rewriter.moved(node);
    const args = Object.entries(call.args).map(([name, arg]) => [name, narrow(arg, name)]);
    rewriter.replace(node, { ...call, args: Object.fromEntries(args) });
  }
  return eliminateDeadCode(rewriter.finish());
}

export function freezeGraph(graph: Graph, { caller = "freeze", fastMath = false } = {}): Graph {
  // With no running statistics, batch norm uses those of the batch in eval mode too.
  const norms = graph.nodes.filter(
    (node): node is CallNode => "args" in node && node.target === "nn.functional.batch_norm",
  );
  check(
    !norms.some(({ args }) => args.training && args.running_mean),
    `${caller}: the module was traced in training mode; call eval() first`,
  );
  return unrecorded(() => {
    const frozen = narrowWeights(...fold(graph), fastMath);
    for (const node of frozen.nodes) if (node.op === "get_attr") keep(node.tensor);
    return frozen;
  });
}
