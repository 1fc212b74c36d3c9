/** Finds the calls of a graph that can take a quantized weight. */
import { type Argument, type CallNode, type Graph, inputsOf, type Node, NodeValue } from "../graph/graph.ts";
import { isFloat } from "../../core/dtype.ts";
import { functional as F } from "../tensor/generated/nn.functional.ts";
import * as torch from "../tensor/generated/torch.ts";
import { parentOf } from "./paths.ts";

export interface Layer {
  readonly kind: "linear" | "conv" | "embedding";
  /** The function that the model called. */
  readonly callee: unknown;
  readonly input: NodeValue;
  readonly weight: NodeValue;
  /** Whether the weight has the output channels last. */
  readonly isTransposed: boolean;
  readonly bias: Argument;
  /** A convolution's stride, padding, dilation and groups. */
  readonly settings: Record<string, Argument>;
}

const FUNCTIONS: Partial<Record<string, readonly [Layer["kind"], unknown]>> = {
  "nn.functional.linear": ["linear", F.linear],
  "nn.functional.conv1d": ["conv", F.conv1d],
  "nn.functional.conv2d": ["conv", F.conv2d],
  "nn.functional.conv3d": ["conv", F.conv3d],
  "nn.functional.embedding": ["embedding", F.embedding],
  matmul: ["linear", torch.matmul],
  mm: ["linear", torch.mm],
  addmm: ["linear", torch.addmm],
};

/** The call as a layer, whether or not its weight is a constant. */
export function layerOf({ target, args }: CallNode): Layer | undefined {
  const [kind, callee] = FUNCTIONS[target] ?? [];
  const isTransposed = !("weight" in args);
  const [input, weight, bias = null] =
    target === "addmm"
      ? [args.mat1, args.mat2, args.input]
      : [args.input, args.weight ?? args.other ?? args.mat2, args.bias];
  if (!kind || !(input instanceof NodeValue) || !(weight instanceof NodeValue)) return undefined;
  const { dtype, sizes } = weight.type;
  const hasPlainBias = !(bias instanceof NodeValue) || bias.type.sizes.length === 1;
  const isPlain = (args.alpha ?? 1) === 1 && (args.beta ?? 1) === 1 && (args.max_norm ?? null) === null;
  if (!isFloat(dtype) || !hasPlainBias || !isPlain || (kind !== "conv" && sizes.length !== 2)) return undefined;
  const settings = Object.entries(args).filter(([name]) => /^(stride|padding|dilation|groups)$/.test(name));
  return { kind, callee, input, weight, isTransposed, bias, settings: Object.fromEntries(settings) };
}

/** For each layer's node, by name: the path of the module that holds its weight. */
export function ownersOf(graph: Graph): Map<string, string> {
  const source = (node: Node | undefined): string =>
    node?.op === "get_attr" ? node.target : node?.op === "call_function" ? source(inputsOf(node)[0]?.node) : "";
  return new Map(
    graph.nodes.flatMap((node): [string, string][] => {
      const layer = node.op === "call_function" && layerOf(node);
      return layer ? [[node.name, parentOf(source(layer.weight.node))]] : [];
    }),
  );
}
