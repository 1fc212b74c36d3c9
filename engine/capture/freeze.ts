/** `jit.freeze`: makes a graph's weights constants, and does ahead all that depends on them alone. */
import { check } from "../core/errors.ts";
import { SymbolicSize } from "../core/size.ts";
import { leavesOf, mapLeaves } from "../core/tree.ts";
import { keep, no_grad, scope, type Tensor } from "../tensor/index.ts";
import {
  type Argument,
  type CallNode,
  eliminateDeadCode,
  type Graph,
  inputsOf,
  nameMaker,
  type Node,
  NodeValue,
  valuesIn,
} from "./graph.ts";
import { callNode } from "./interpret.ts";

const constantOf = (arg: Argument | undefined): Tensor | undefined =>
  arg instanceof NodeValue && arg.node.op === "get_attr" ? arg.node.tensor : undefined;

/** The weight and the bias of `layer` with the batch norm that follows it folded in, if all of them are known. */
function foldBatchNorm(layer: CallNode, norm: CallNode): [Tensor, Tensor] | undefined {
  const isChannelsFirst =
    /^nn\.functional\.conv\dd$/.test(layer.target) ||
    (layer.target === "nn.functional.linear" && layer.types[0].sizes.length === 2);
  const given = [
    layer.args.weight,
    layer.args.bias,
    ...["running_mean", "running_var", "weight", "bias"].map((name) => norm.args[name]),
  ];
  const [weight, bias, mean, variance, gain, shift] = given.map(constantOf);
  const eps = norm.args.eps ?? 1e-5;
  if (!isChannelsFirst || norm.args.training || !weight || !mean || !variance || typeof eps !== "number")
    return undefined;
  if (given.some((arg) => arg && !constantOf(arg)) || layer.types[0].sizes.length !== weight.ndim) return undefined;
  const factor = variance
    .float()
    .add(eps)
    .rsqrt()
    .mul(gain ?? 1);
  const folded = weight.mul(factor.view([-1, ...weight.shape.slice(1).map(() => 1)]));
  return [
    folded.to(weight.dtype),
    mean
      .neg()
      .add(bias ?? 0)
      .mul(factor)
      .add(shift ?? 0)
      .to(weight.dtype),
  ];
}

/** Larger results of folding are left to be computed, since a broadcast is cheaper than its copy. */
const MAX_GROWTH = 4;

function fold(graph: Graph): Graph {
  const name = nameMaker(graph.nodes.map((node) => node.name));
  const nodes: Node[] = [];
  const replacements = new Map<Node, readonly NodeValue[]>();
  const replace = <T>(tree: T): T =>
    mapLeaves(tree, (leaf) =>
      leaf instanceof NodeValue ? (replacements.get(leaf.node)?.[leaf.index] ?? leaf) : leaf,
    ) as T;
  const addConstant = (target: string, tensor: Tensor): NodeValue => {
    const own = name(target);
    return new NodeValue(
      nodes[
        nodes.push({
          op: "get_attr",
          name: own,
          target: own,
          tensor,
          types: [{ dtype: tensor.dtype, sizes: tensor.shape }],
        }) - 1
      ],
    );
  };
  const addCall = (original: Node, call: CallNode): void => {
    nodes.push(call);
    replacements.set(
      original,
      call.types.map((_, index) => new NodeValue(call, index)),
    );
  };
  const uses = new Map<Node, number>();
  for (const { node } of [...graph.nodes.flatMap(inputsOf), ...valuesIn(graph.output)])
    uses.set(node, (uses.get(node) ?? 0) + 1);
  // What is written to or returned must be made anew by each run, and so must all that it may be a view of.
  const volatile = new Set(
    [...graph.nodes.flatMap((node) => (node.op === "call_function" ? node.writes : [])), ...valuesIn(graph.output)].map(
      ({ node }) => node,
    ),
  );
  for (const node of graph.nodes.toReversed()) {
    if (node.op === "call_function" && node.aliases && volatile.has(node))
      for (const input of inputsOf(node)) volatile.add(input.node);
  }
  const isFixed = new Set<Node>();

  for (const node of graph.nodes) {
    if (node.op === "placeholder" || (node.op === "get_attr" && volatile.has(node))) {
      nodes.push(node);
    } else if (node.op === "get_attr") {
      nodes.push({ ...node, tensor: node.tensor.clone() });
      replacements.set(node, [new NodeValue(nodes[nodes.length - 1])]);
      isFixed.add(node);
    } else {
      const call: CallNode = { ...node, args: replace(node.args), writes: replace(node.writes), grad: false };
      const inputs = inputsOf(node);
      const size = (types: readonly Node["types"][number][]): number =>
        types.reduce((total, { sizes }) => total + (sizes as number[]).reduce((a, b) => a * b, 1), 0);
      const isKnown =
        inputs.every((input) => isFixed.has(input.node)) &&
        !leavesOf(node.args).some((leaf) => leaf instanceof SymbolicSize);
      const isSmall =
        node.aliases || (inputs.length > 0 && size(node.types) <= MAX_GROWTH * size(inputs.map(({ type }) => type)));
      if (isKnown && isSmall && !node.random && node.writes.length === 0 && !volatile.has(node)) {
        const tensors = callNode(
          call,
          mapLeaves(call.args, (leaf) => constantOf(leaf as Argument) ?? leaf),
        );
        replacements.set(
          node,
          tensors.map((tensor) => addConstant(`${node.name}_folded`, tensor)),
        );
        isFixed.add(node);
        continue;
      }
      const source =
        node.target === "nn.functional.batch_norm" && uses.get(inputs[0].node) === 1
          ? inputsOf(call)[0].node
          : undefined;
      const hasFixedState = (layer: Node): boolean =>
        inputsOf(layer)
          .slice(1)
          .every((input) => isFixed.has(input.node));
      const folded =
        source?.op === "call_function" &&
        hasFixedState(node) &&
        hasFixedState(inputs[0].node) &&
        foldBatchNorm(source, call);
      if (!folded || source?.op !== "call_function") addCall(node, call);
      else {
        // The layer keeps its place in the order, since its input may be overwritten later.
        const later = nodes.splice(nodes.indexOf(source)).slice(1);
        const [weight, bias] = folded.map((tensor, index) =>
          addConstant(`${source.name}_${["weight", "bias"][index]}`, tensor),
        );
        addCall(node, { ...source, args: { ...source.args, weight, bias } });
        nodes.push(...later);
      }
    }
  }
  return eliminateDeadCode({ nodes, output: replace(graph.output) });
}

export function freezeGraph(graph: Graph): Graph {
  const training = graph.nodes.find(
    (node) => node.op === "call_function" && node.target === "nn.functional.batch_norm" && node.args.training,
  );
  check(!training, "freeze: the module was traced in training mode; call eval() first");
  return no_grad(() =>
    scope(() => {
      const frozen = fold(graph);
      for (const node of frozen.nodes) if (node.op === "get_attr") keep(node.tensor);
      return frozen;
    }),
  );
}
