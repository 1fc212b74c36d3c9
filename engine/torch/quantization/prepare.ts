import { memoize } from "../../core/cache.ts";
import { check } from "../../core/errors.ts";
import { isPlainObject } from "../../core/tree.ts";
import { bindInputs, type ExportedProgram } from "../graph/exported-program.ts";
import { traceProgram } from "../graph/free-sizes.ts";
import { freezeGraph } from "../graph/freeze.ts";
import { type Node, writtenIn } from "../graph/graph.ts";
import { interpret } from "../graph/interpret.ts";
import { Module } from "../nn/module.ts";
import { checkGiven, isTensor, no_grad, type Tensor, unrecorded } from "../tensor/index.ts";
import { GraphModule } from "./graph-module.ts";
import { type Layer, layerOf, ownersOf } from "./layers.ts";
import { type ObserverBase, PerChannelMinMaxObserver } from "./observers.ts";
import { lineageOf, modulesByPath } from "./paths.ts";
import { checkQConfig, type QConfig, QConfigMapping } from "./qconfig.ts";
import { modeOf } from "./weights.ts";

/** A layer that is to be quantized. */
export interface Site {
  readonly layer: Layer;
  /** Of the module that holds its weight. */
  readonly path: string;
  readonly qconfig: QConfig;
  /** Watches its input, under static quantization. Layers with one input share it. */
  readonly observer?: ObserverBase;
}

export const SITES = Symbol("sites");

/** Computes what the float model does, while observers watch the inputs of its layers. */
export class ObservedGraphModule<A extends unknown[], R> extends GraphModule<A, R> {
  /** @internal By the name of the layer's node. */
  readonly [SITES]: ReadonlyMap<string, Site>;

  /** @internal */
  constructor(program: ExportedProgram<A, R>, sites: ReadonlyMap<string, Site>) {
    super(program);
    this[SITES] = sites;
    const observers = new Set([...sites.values()].flatMap(({ observer }) => observer ?? []));
    [...observers].forEach((observer, index) => this.add_module(`activation_post_process_${index}`, observer));
  }

  override forward(...args: A): R {
    const { graph, face } = this.currentProgram();
    const results = new Map<string, readonly Tensor[]>();
    const called = new Set<ObserverBase>();
    // An input is looked at when its layer runs, since it may have been written to since it was made.
    const observe = (node: Node, tensors: readonly Tensor[]): void => {
      results.set(node.name, tensors);
      const { layer, observer } = this[SITES].get(node.name) ?? {};
      if (!layer || !observer || called.has(observer)) return;
      called.add(observer);
      observer((results.get(layer.input.node.name) as Tensor[])[layer.input.index]);
    };
    return unrecorded(() => interpret(graph, { ...bindInputs(face, graph, args), observe }) as R);
  }
}

function mappingOf(given: unknown): QConfigMapping {
  if (given instanceof QConfigMapping) return given;
  checkGiven(
    isPlainObject(given) && Object.keys(given).join() === "" && "" in given,
    'prepare_fx: expected a QConfigMapping, such as get_default_qconfig_mapping("x86")',
    given,
  );
  return new QConfigMapping().set_global(checkQConfig("prepare_fx", given[""]));
}

function newObserver(qconfig: QConfig): ObserverBase {
  const observer = qconfig.activation();
  check(
    !(observer instanceof PerChannelMinMaxObserver),
    "prepare_fx: activations have one scale for the whole tensor, so their observer cannot be per channel",
  );
  return observer;
}

type Inputs<A> = Readonly<A> | (A extends [Tensor, ...unknown[]] ? Tensor : never);

/**
 * Traces a model, folds its batch norms, and adds observers. Call the result on typical inputs, and then pass it to
 * `convert_fx`. The model itself is not changed.
 */
export function prepare_fx<A extends unknown[], R>(
  model: (...args: A) => R,
  qconfig_mapping: QConfigMapping | { "": QConfig },
  example_inputs: NoInfer<Inputs<A> | { example_inputs: Inputs<A> }>,
): ObservedGraphModule<A, R> {
  checkGiven(typeof model === "function", "prepare_fx: expected a module", model);
  const mapping = mappingOf(qconfig_mapping);
  const examples = isPlainObject(example_inputs) ? example_inputs.example_inputs : example_inputs;
  checkGiven(
    isTensor(examples) || Array.isArray(examples),
    "prepare_fx: example_inputs must be an array of the model's arguments",
    examples,
  );
  const holder = model instanceof Module ? model : new Module();
  const modules = modulesByPath("prepare_fx", holder, mapping.module_name_qconfigs.keys());
  const traced = no_grad(() => traceProgram(model, (isTensor(examples) ? [examples] : examples) as A, "all"));
  const owners = ownersOf(traced.graph);
  const graph = freezeGraph(traced.graph, { caller: "prepare_fx" });

  const sites = new Map<string, Site>();
  const written = new Set(writtenIn(graph).map(({ node }) => node));
  const shared = new Map<QConfig, Map<string, ObserverBase>>();
  for (const node of graph.nodes) {
    if (node.op !== "call_function") continue;
    if (node.writes.length > 0) shared.clear();
    const layer = layerOf(node);
    if (layer?.weight.node.op !== "get_attr" || written.has(layer.weight.node)) continue;
    const path = owners.get(node.name) ?? "";
    const [own, ...outer] = lineageOf(path).map((name) => modules.get(name)?.constructor);
    const qconfig = mapping.find(path, [own, layer.callee, ...outer]);
    const mode = qconfig && modeOf(qconfig);
    // As in PyTorch, a QConfig that does not suit a kind of layer leaves it in floating point.
    if (!qconfig || (layer.kind === "conv" && mode === "dynamic")) continue;
    if (layer.kind === "embedding" && mode !== "weight-only") continue;
    const observers = memoize(shared, qconfig, () => new Map<string, ObserverBase>());
    const observer =
      mode === "static" ? memoize(observers, String(layer.input), () => newObserver(qconfig)) : undefined;
    sites.set(node.name, { layer, path, qconfig, observer });
  }
  return new ObservedGraphModule(traced.with_graph(graph), sites);
}
