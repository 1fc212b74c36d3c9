/** Under autocast a graph rounds its weights. It can read the rounded copies that the optimizer writes instead. */
import { type DType, isHalf } from "../core/dtype.ts";
import { defineComposite } from "../ops/prims/composite.ts";
import { type Graph, graphInput, type Node, trace } from "../ops/prims/index.ts";
import { inline, keepingOrigins } from "./rewrite.ts";

export interface HalfCopy {
  readonly input: number;
  readonly dtype: DType;
}

const copyOfWeight = defineComposite({
  name: "half_copy",
  forward: ([, copy]) => copy,
  vjp: ({ grad, inputs: [weight] }) => [grad.to(weight.dtype), null],
});

/** The graph with a further input for each of `copies`. A bias gets none: the kernel that adds it rounds it for nothing. */
export function readHalfCopies(graph: Graph, isWeight: readonly boolean[]): { graph: Graph; copies: HalfCopy[] } {
  const weights = new Map(graph.inputs.flatMap((x, input) => (isWeight[input] && x.ndim > 1 ? [[x, input]] : [])));
  const rounds = ({ op, inputs: [x], outputs: [y] }: Node): boolean =>
    op === "cast" && weights.has(x) && x.dtype === "float32" && isHalf(y.dtype) && !graph.outputs.includes(y);
  const dtypes = new Map(graph.nodes.filter(rounds).map(({ inputs, outputs }) => [inputs[0], outputs[0].dtype]));
  const copies = [...weights].flatMap(([x, input]) =>
    dtypes.has(x) ? [{ input, dtype: dtypes.get(x) as DType }] : [],
  );
  if (copies.length === 0) return { graph, copies };
  const rewritten = trace(() => {
    const inputs = graph.inputs.map(graphInput);
    const copyOf = new Map(
      copies.map(({ input, dtype }) => [inputs[input], graphInput({ dtype, sizes: inputs[input].sizes })]),
    );
    const visit = keepingOrigins((node, [x]) => {
      const copy = rounds(node) ? copyOf.get(x) : undefined;
      return copy?.dtype === node.outputs[0].dtype ? [copyOfWeight([x, copy])] : undefined;
    });
    return inline(graph, inputs, visit);
  });
  return { graph: rewritten, copies };
}
