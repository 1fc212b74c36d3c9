/** A compiled graph is one node to autograd, where eager mode has many. These tell its parts apart again. */
import { activeValues } from "../../compiler/differentiate.ts";
import { isView } from "../../compiler/materialize.ts";
import type { Gradient } from "../../compiler/program.ts";
import { memoize } from "../../core/cache.ts";
import type { Graph, Value } from "../../ops/prims/index.ts";

const reads = new WeakMap<Graph, readonly boolean[]>();

/** For each input of a graph, whether anything reads it. */
export const inputsRead = (graph: Graph): readonly boolean[] =>
  memoize(reads, graph, () => {
    const read = new Set([...graph.outputs, ...graph.nodes.flatMap((node) => node.inputs)]);
    return graph.inputs.map((input) => read.has(input));
  });

/** Eager mode saves nothing for these, so it can go back through them any number of times. */
const SAVES_NOTHING = new Set([
  "input",
  "cast",
  "add",
  "sub",
  "neg",
  "sum",
  "cat",
  "replace",
  "overwrite",
  "update_slice",
]);

const openings = new WeakMap<Gradient, Map<string, readonly boolean[] | null>>();

/** The outputs, if any, that eager mode could still go back from, once it has from those that `used` marks. */
export function untouchedOutputs(gradient: Gradient, used: readonly boolean[]): readonly boolean[] | undefined {
  return (
    memoize(
      memoize(openings, gradient, () => new Map<string, readonly boolean[] | null>()),
      used.join(),
      () => {
        const { graph } = gradient.program;
        const active = activeValues(graph, gradient.wanted);
        const outputs = gradient.seeded.map((index) => graph.outputs[index]);
        const passed = new Set(outputs.filter((_, index) => used[index]));
        for (const value of passed) for (const input of value.node.inputs) if (active.has(input)) passed.add(input);
        const spent = new Set<Value>();
        for (const node of graph.nodes) {
          const isFreed =
            !SAVES_NOTHING.has(node.op) && !isView(node) && node.outputs.some((output) => passed.has(output));
          if (isFreed || node.inputs.some((input) => spent.has(input)))
            for (const output of node.outputs) if (active.has(output)) spent.add(output);
        }
        const open = outputs.map((output, index) => !used[index] && !spent.has(output));
        return open.includes(true) ? open : null;
      },
    ) ?? undefined
  );
}
