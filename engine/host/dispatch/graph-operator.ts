/** Lets a graph be called like any operator, so that it can be differentiated, captured and transformed. */
import { inline, specialize } from "../../compiler/rewrite.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import type { OperatorRecord } from "../../ops/define.ts";
import { type Graph, isNodeOf, scalarPrimitive, type Value } from "../../ops/prims/index.ts";
import type { Form } from "../tensor/call.ts";
import type { Numbers } from "../tensor/tape.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { formOf } from "./bind.ts";
import { callOperator } from "./dispatcher.ts";
import * as p from "../../ops/parameters.ts";

const forms = new WeakMap<Graph, BoundedCache<string, Form>>();

function recordOf(name: string, graph: Graph, aliasing: OperatorRecord["aliasing"]): OperatorRecord {
  return {
    name,
    doc: "Runs a graph.",
    params: { tensors: p.tensors, scalars: p.operands, device: p.device },
    only: "internal",
    aliasing,
    decompose: ({ tensors, scalars }) =>
      // The graph has its sizes built in. Expanding to them pins those that a capture made symbolic.
      inline(
        graph,
        (tensors as Value[]).map((tensor, index) => tensor.expand(graph.inputs[index].sizes)),
        (node) => {
          if (!isNodeOf(node, scalarPrimitive)) return undefined;
          const scalar = (scalars as Value[])[node.attrs.slot];
          return [node.attrs.weak ? scalar : scalar.to(node.attrs.dtype)];
        },
      ),
  };
}

/** `scalars` fills the graph's scalar slots, and `symbols` its symbolic sizes. */
export function callGraph(
  name: string,
  graph: Graph,
  tensors: readonly Tensor[],
  { device, scalars, symbols }: Numbers,
  aliasing?: OperatorRecord["aliasing"],
): Tensor[] {
  const bySymbols = memoize(forms, graph, () => new BoundedCache<string, Form>(16));
  const form = memoize(bySymbols, symbols.join(), () =>
    formOf(recordOf(name, symbols.length > 0 ? specialize(graph, symbols) : graph, aliasing)),
  );
  return callOperator([form], [[tensors, scalars, tensors.length === 0 ? device.name : null]]) as Tensor[];
}
