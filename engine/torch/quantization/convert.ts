import { memoize } from "../../core/cache.ts";
import { StateError } from "../../core/errors.ts";
import { PROGRAM } from "../graph/exported-program.ts";
import { type Argument, type CallNode, eliminateDeadCode, type Graph, NodeValue } from "../graph/graph.ts";
import { GraphRewriter, mapNodes } from "../graph/rewriter.ts";
import { joinPath } from "../nn/fields.ts";
import { checkGiven, keep, type Tensor, unrecorded } from "../tensor/index.ts";
import { reducesRange } from "./engine.ts";
import { GraphModule } from "./graph-module.ts";
import { type ObserverBase, UniformQuantizationObserverBase } from "./observers.ts";
import { ObservedGraphModule, type Site, SITES } from "./prepare.ts";
import type { QConfig } from "./qconfig.ts";
import { int8MappingOf, modeOf, quantizeWeight } from "./weights.ts";

type Arguments = Record<string, Argument>;

class Converter extends GraphRewriter {
  private readonly inputs = new Map<ObserverBase, Arguments>();
  private readonly weights = new Map<QConfig, Map<string, Arguments>>();

  private constants(path: string, tensors: Readonly<Record<string, Tensor | null>>): Arguments {
    const present = Object.entries(tensors).flatMap(([name, tensor]): [string, NodeValue][] =>
      tensor ? [[name, this.addConstant(joinPath(path, name), tensor)]] : [],
    );
    return Object.fromEntries(present);
  }

  private quantizedInput(node: CallNode, { layer, path }: Site, observer: ObserverBase): Arguments {
    const mapping = int8MappingOf(observer);
    const { input_scale, input_zero_point } = this.constants(path, {
      input_scale: mapping.scale.reshape([]),
      input_zero_point: mapping.zeroPoint.reshape([]),
    });
    const [quant_min, quant_max] = mapping.limits;
    const args = { scale: input_scale, zero_point: input_zero_point, quant_min, quant_max, dtype: "int8" };
    const type = { dtype: "int8", sizes: layer.input.type.sizes } as const;
    const input = this.addCallBeside(node, "quantize_affine", { input: this.mapped(layer.input), ...args }, type);
    return { input, input_scale, input_zero_point, reduce_range: quant_min >= 0 };
  }

  private quantizedWeight({ layer: { isTransposed }, path, qconfig }: Site, tensor: Tensor): Arguments {
    const { weight: qweight, ...rest } = quantizeWeight(isTransposed ? tensor.t() : tensor, qconfig);
    const stored = this.addConstant(joinPath(path, "qweight"), qweight);
    return { weight: stored, ...this.constants(path, rest) };
  }

  /** A bias that folding made gets the key that the layer's own would have. */
  private biasOf({ layer: { bias }, path }: Site): Argument {
    const node = bias instanceof NodeValue ? bias.node : undefined;
    const isFolded = node?.op === "get_attr" && node.target === node.name && node.target.endsWith("_bias");
    return isFolded ? this.addConstant(joinPath(path, "bias"), node.tensor) : this.mapped(bias);
  }

  convert(node: CallNode, site: Site, weight: Tensor): void {
    const { layer, qconfig, observer } = site;
    const known = memoize(this.weights, qconfig, () => new Map<string, Arguments>());
    const isDynamic = modeOf(qconfig) === "dynamic";
    const args = {
      ...(observer
        ? memoize(this.inputs, observer, () => this.quantizedInput(node, site, observer))
        : { input: this.mapped(layer.input) }),
      ...memoize(known, `${layer.weight} ${layer.isTransposed}`, () => this.quantizedWeight(site, weight)),
      ...(layer.bias !== null && { bias: this.biasOf(site) }),
      ...(isDynamic ? { reduce_range: reducesRange() } : { dtype: node.types[0].dtype }),
      ...layer.settings,
    };
    this.replace(node, { ...node, target: `quantized_${layer.kind}${isDynamic ? "_dynamic" : ""}`, args });
  }
}

function convertGraph(graph: Graph, sites: ReadonlyMap<string, Site>): Graph {
  const converter = new Converter(graph);
  for (const node of graph.nodes) {
    const site = sites.get(node.name);
    const weight = site?.layer.weight.node;
    if (site && node.op === "call_function" && weight?.op === "get_attr") converter.convert(node, site, weight.tensor);
    else converter.copy(node);
  }
  const converted = eliminateDeadCode(converter.finish());
  // The result shares nothing with the observed model, which may be moved or converted again.
  return mapNodes(converted, (node) =>
    node.op === "get_attr" ? { ...node, tensor: keep(node.tensor.clone()) } : node,
  );
}

/** The quantized model, from a prepared one that has seen typical inputs. It is compiled, so each layer is fused with what follows it. */
export function convert_fx<A extends unknown[], R>(graph_module: ObservedGraphModule<A, R>): GraphModule<A, R> {
  checkGiven(
    graph_module instanceof ObservedGraphModule,
    "convert_fx: expected the result of prepare_fx",
    graph_module,
  );
  const sites = graph_module[SITES];
  for (const [name, { observer, path }] of sites) {
    if (observer instanceof UniformQuantizationObserverBase && !observer.hasObserved) {
      throw new StateError(
        `convert_fx: the model has had no calibration: the observer of "${path || name}" has seen no data. ` +
          "Call the prepared model on typical inputs first",
      );
    }
  }
  const program = graph_module[PROGRAM];
  return new GraphModule(program.with_graph(unrecorded(() => convertGraph(program.graph, sites))));
}
