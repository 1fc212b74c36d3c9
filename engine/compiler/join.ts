/** Makes one program of several that run in turn, such as a backward pass and an optimizer's step. */
import type { DType } from "../core/dtype.ts";
import type { TensorType } from "../ir/graph.ts";
import {
  addNode,
  graphInput,
  isNodeOf,
  type Node,
  scalarPrimitive,
  setOrigins,
  trace,
  type Value,
} from "../ops/prims/index.ts";
import type { OutputSpec } from "./lower.ts";
import { isView } from "./materialize.ts";
import { Program } from "./program.ts";
import { copyNode, extract, inline } from "./rewrite.ts";

/** Tensors are numbered across the parts. */
export interface Part {
  readonly program: Program;
  readonly inputs: readonly number[];
  /** One for each output: the tensor that it makes or overwrites, or -1 for a view. */
  readonly outputs: readonly number[];
  /** Where its scalars, and its operator calls, start among those of all parts. */
  readonly firstSlot: number;
  readonly firstCall: number;
}

export interface Joining {
  readonly parts: readonly Part[];
  readonly externals: readonly (TensorType & { readonly id: number })[];
  /** One with a `dtype` is a rounded copy of its tensor. */
  readonly results: readonly { readonly id: number; readonly spec: OutputSpec; readonly dtype?: DType }[];
}

const behindViews = (value: Value): Value => (isView(value.node) ? behindViews(value.node.inputs[0]) : value);

/**
 * The parts have been through their passes, which are not run again: merging equal nodes would undo the partition. For
 * the same reason, what one part hands to another stays stored, unless a kernel takes in both its ends. `partOf` has
 * the part that each node came from.
 */
export function joinPrograms({ parts, externals, results }: Joining): { program: Program; partOf: number[] } {
  const first = parts[0].program;
  const handedOn = new Set<Value>();
  const sources = new Map<Node, number>();
  const whole = trace(() => {
    const contents = new Map(externals.map((external) => [external.id, graphInput(external)]));
    for (const [part, { program, inputs, outputs, firstSlot, firstCall }] of parts.entries()) {
      const given = inputs.map((id) => contents.get(id) as Value);
      for (const value of given.map(behindViews)) if (value.node.inputs.length > 0) handedOn.add(value);
      const computed = inline(program.lowered, given, (node, operands) => {
        setOrigins(
          firstCall < 0 ? [] : node.origins.length > 0 ? node.origins.map((call) => firstCall + call) : [firstCall],
        );
        const copy = isNodeOf(node, scalarPrimitive)
          ? addNode(node.op, [], { ...node.attrs, slot: firstSlot + node.attrs.slot }, node.outputs)
          : copyNode(node, operands);
        sources.set(copy[0].node, part);
        return copy;
      });
      outputs.forEach((id, index) => id >= 0 && contents.set(id, computed[index]));
    }
    return results.map(({ id, dtype }) => {
      const value = contents.get(id) as Value;
      setOrigins(value.node.origins);
      return value.to(dtype ?? value.dtype);
    });
  });

  // Only the results that are still wanted are computed.
  const stored = new Set<Value>();
  const partOf: number[] = [];
  const graph = extract(whole, whole.inputs, whole.outputs, (node, operands) => {
    const copy = copyNode(node, operands);
    node.outputs.forEach((output, index) => handedOn.has(output) && stored.add(copy[index]));
    partOf[copy[0].node.id] = sources.get(node) ?? parts.length - 1;
    return copy;
  });
  const backward = parts.findIndex(({ program }) => program.options.phase === "backward");
  const start = backward < 0 ? -1 : partOf.findIndex((part) => part >= backward);
  const firstBackwardNode = start < 0 ? Infinity : start;
  const { mode, phase } = first.options;
  const earlier = parts.length > 1 ? first.history : first.history.slice(0, -1);
  const stage = parts.length > 1 ? "joined into a step" : first.history[earlier.length].stage;
  const program = new Program(
    graph,
    results.map(({ spec }) => spec),
    { mode, phase, fuse: true, history: [...earlier, { stage, phase, graph }], stored, firstBackwardNode },
  );
  return { program, partOf };
}
