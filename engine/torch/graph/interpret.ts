/** Runs a public graph, one operator call for each node. */
import { check } from "../../core/errors.ts";
import { position } from "../../core/events.ts";
import type { Arguments } from "../../core/signature.ts";
import { evaluate, SymbolicSize } from "../../core/size.ts";
import { leavesOf, mapLeaves } from "../../core/tree.ts";
import { bindOperator, dispatch, modes, operatorTable, type ScalarValue } from "../../host/index.ts";
import { withModes } from "../tensor/blocks.ts";
import { tagArguments } from "../tensor/calls.ts";
import { isTensor, type Tensor } from "../tensor/index.ts";
import { type CallNode, type Graph, type Node, NodeValue, RuntimeNumber } from "./graph.ts";

export interface Environment {
  /** One for each placeholder. */
  readonly inputs: readonly Tensor[];
  readonly symbols?: readonly number[];
  readonly scalars?: readonly ScalarValue[];
  /** Sees the tensors of each node as they are made. */
  readonly observe?: (node: Node, tensors: readonly Tensor[]) => void;
}

export function callNode({ target, grad, settings, measured, form, hasFloats }: CallNode, args: unknown): Tensor[] {
  const forms = form?.record.name === target ? [form] : operatorTable().all.get(target);
  check(forms, () => `the graph calls an unknown operator, ${target}`);
  const change = { grad: grad ?? modes().grad, settings: { ...modes().settings, ...settings } };
  const given: Arguments = [[], args as Record<string, unknown>];
  const run = (): unknown =>
    dispatch(Object.assign(bindOperator(forms, hasFloats ? given : tagArguments(given)), { measured }));
  return leavesOf(withModes(change, run)).filter(isTensor);
}

export function interpret(graph: Graph, { inputs, symbols = [], scalars, observe }: Environment): unknown {
  const results = new Map<Node, readonly Tensor[]>();
  const resolve = (leaf: unknown): unknown => {
    if (leaf instanceof NodeValue) return results.get(leaf.node)?.[leaf.index];
    if (leaf instanceof SymbolicSize) return evaluate(leaf, symbols);
    if (!(leaf instanceof RuntimeNumber)) return leaf;
    const value = scalars?.[leaf.slot] ?? leaf.example;
    return leaf.isBoolean ? value !== 0 : value;
  };
  const { site, module } = position;
  let next = 0;
  try {
    for (const node of graph.nodes) {
      if (node.op === "placeholder") results.set(node, [inputs[next++]]);
      else if (node.op === "get_attr") results.set(node, [node.local ? node.tensor.clone() : node.tensor]);
      else {
        Object.assign(position, node.origin);
        results.set(node, callNode(node, mapLeaves(node.args, resolve)));
      }
      observe?.(node, results.get(node) ?? []);
    }
  } finally {
    Object.assign(position, { site, module });
  }
  return mapLeaves(graph.output, resolve);
}
