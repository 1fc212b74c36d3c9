/** Turns graphs and plans into the plain data that observers get. */
import type { GraphArtifact, KernelArtifact, NodeArtifact, Phase } from "../core/artifacts.ts";
import { memoize } from "../core/cache.ts";
import { ELEMENT_BYTES } from "../core/dtype.ts";
import { printAttributes, printType } from "../ir/graph.ts";
import {
  isProduct,
  type Kernel,
  type Listing,
  loopsOf,
  type Operand,
  productFlops,
  resolveExtent,
} from "../ir/kernel.ts";
import { interfaceOf } from "../ir/kernel-interface.ts";
import { printKernel } from "../ir/loop-printer.ts";
import { axisMasks, type Extent, roleMask } from "../ir/loop.ts";
import type { Plan, PlanStep } from "../ir/plan.ts";
import type { Graph, Value } from "../ops/prims/index.ts";
import { isView } from "./materialize.ts";
import type { GraphStage } from "./passes.ts";

/** Constants stand inside the nodes that use them: as nodes of their own they would bury the graph. */
function inlineText({ node, known }: Value): string | undefined {
  if (known !== undefined) return String(Number(known.toPrecision(6)));
  return node.op === "scalar" || node.op === "size" ? node.op : undefined;
}

export function describeGraph(
  { stage, phase, graph }: GraphStage,
  kernelsOf?: (node: number) => number[],
): GraphArtifact {
  const sources = (values: readonly Value[]): number[] => [
    ...new Set(values.filter((value) => inlineText(value) === undefined).map(({ node }) => node.id)),
  ];
  const nodes = graph.nodes
    .filter((node) => inlineText(node.outputs[0]) === undefined)
    .map(({ id, op, attrs, inputs, outputs, origins }): NodeArtifact => ({
      id,
      op,
      detail: [...inputs.map(inlineText), printAttributes(attrs)].filter(Boolean).join(", "),
      inputs: sources(inputs),
      types: outputs.map(printType),
      calls: origins,
      ...(kernelsOf && { kernels: kernelsOf(id) }),
    }));
  const ends = graph.outputs.map((value, index): NodeArtifact => ({
    id: graph.nodes.length + index,
    op: "output",
    detail: `index=${index}`,
    inputs: sources([value]),
    types: [printType(value)],
    calls: value.node.origins,
  }));
  return { stage, phase, nodes: [...nodes, ...ends] };
}

export function describeFused(graph: Graph, phase: Phase, plan: Plan, firstKernel: number): GraphArtifact {
  const kernels = new Map<number, number[]>();
  plan.steps.forEach(({ nodes }, step) =>
    nodes.forEach((node) => memoize(kernels, node, (): number[] => []).push(firstKernel + step)),
  );
  // A view is only a way of loading, so it belongs to the kernels that read it.
  for (const node of graph.nodes.toReversed()) {
    for (const { node: source } of node.inputs.filter((input) => isView(input.node))) {
      kernels.set(source.id, [...new Set([...(kernels.get(source.id) ?? []), ...(kernels.get(node.id) ?? [])])]);
    }
  }
  const refusals = plan.refusals.map(({ steps: [a, b], reason }) => ({
    kernels: [firstKernel + a, firstKernel + b] as const,
    reason,
  }));
  return { ...describeGraph({ stage: "fused", phase, graph }, (node) => kernels.get(node) ?? []), refusals };
}

const ARITHMETIC = new Set(["unary", "binary", "select", "reduce", "dot"]);

/** The least traffic and the arithmetic of one launch. */
export function measure(kernel: Kernel, sizes: readonly number[]): { bytes: number; flops: number } {
  const size = (extent: Extent): number => resolveExtent(extent, sizes);
  const count = (extents: readonly Extent[]): number =>
    extents.reduce<number>((total, extent) => total * size(extent), 1);
  const traffic = new Map<string, number>();
  const touch = (key: string, buffer: number, elements: number): unknown =>
    traffic.set(key, elements * ELEMENT_BYTES[kernel.buffers[buffer].dtype]);
  let flops = productFlops(kernel, sizes);
  for (const loop of loopsOf(kernel)) {
    const masks = axisMasks(loop);
    const points = (mask: number): number =>
      count(loop.axes.filter((_, axis) => mask & (1 << axis)).map(({ extent }) => extent));
    loop.body.forEach((instruction, ref) => {
      if (instruction.op === "load" || instruction.op === "store") {
        const { offset, strides, dynamic } = instruction.index;
        // Overlapping windows touch fewer elements than they have points.
        const span = strides.reduce<number>(
          (reach, stride, axis) => reach + Math.abs(size(stride)) * (size(loop.axes[axis].extent) - 1),
          1,
        );
        const elements = dynamic === undefined ? Math.min(points(masks[ref]), span) : points(masks[ref]);
        touch(`${instruction.op} ${instruction.buffer} ${size(offset)}`, instruction.buffer, elements);
      } else if (ARITHMETIC.has(instruction.op) && !isProduct(kernel)) {
        flops += points(masks[ref] | (instruction.op === "reduce" ? roleMask(loop, "reduce") : 0));
      }
    });
  }
  for (const [name, field] of Object.entries(kernel)) {
    const operand = field as Partial<Operand> | undefined;
    if (operand?.strides && operand.sizes && operand.buffer !== undefined) {
      touch(name, operand.buffer, count(operand.sizes.filter((_, axis) => operand.strides?.[axis] !== 0)));
    }
  }
  return { bytes: [...traffic.values()].reduce((total, bytes) => total + bytes, 0), flops };
}

export interface KernelContext {
  readonly id: number;
  readonly phase: Phase;
  readonly device: string;
  readonly sizes: readonly number[];
  readonly listings: readonly Listing[];
}

export function describeKernel(
  graph: Graph,
  step: PlanStep,
  { sizes, listings, ...identity }: KernelContext,
): KernelArtifact {
  const callsOf = (node: number): readonly number[] => graph.nodes[node].origins;
  const working = step.nodes.filter((node, position) => position === 0 || graph.nodes[node].inputs.length > 0);
  const calls = [...new Set(working.flatMap(callsOf))].sort((a, b) => a - b);
  const isTemplate = step.instructionNodes.length === 0;
  const all = listings.some(({ language }) => language === "loop") ? listings : [printKernel(step.kernel), ...listings];
  return {
    ...identity,
    name: step.name,
    kind: step.kernel.kind,
    calls,
    ...measure(step.kernel, sizes),
    interface: step.kernel.kind === "block" ? undefined : interfaceOf(step.kernel, sizes, identity.device),
    listings: all.map(({ lineInstructions, ...listing }) => ({
      ...listing,
      lineCalls: lineInstructions.map((ref) => {
        if (step.kernel.kind === "block" && ref > 0) return [-ref];
        return isTemplate ? calls : ref in step.instructionNodes ? callsOf(step.instructionNodes[ref]) : [];
      }),
    })),
  };
}
