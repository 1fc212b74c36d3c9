import { ArgumentError } from "../core/errors.ts";
import type { Place, Plan, PlanStep } from "../ir/plan.ts";
import type { Graph, Value } from "../ops/prims/index.ts";
import type { Target } from "../backend/runtime/backend.ts";
import { lower, type OutputSpec } from "./lower.ts";
import { isView } from "./materialize.ts";
import { schedule } from "./schedule.ts";
import { sealCompiled, sealKernel } from "./seal-kernel.ts";

export interface PlanRequest {
  readonly inputs: readonly Place[];
  readonly outputs: readonly OutputSpec[];
  readonly target: Target;
  readonly fuse: boolean;
  readonly stored?: ReadonlySet<Value>;
  /** Whether kernels take all sizes at run time, as eager ones do. */
  readonly generic: boolean;
}

const MAX_NAME_PARTS = 4;

function nameOf(graph: Graph, nodes: readonly number[], kind: string): string {
  const working = nodes
    .toSorted((a, b) => a - b)
    .map((id) => graph.nodes[id])
    .filter((node) => node.inputs.length > 0 && !isView(node));
  const ops = [...new Set(working.map(({ op }) => op))].filter((op) => op !== kind && op !== "dot");
  return kind.startsWith("attention") && ops.length === 1 ? ops[0] : [kind, ...ops.slice(0, MAX_NAME_PARTS)].join("_");
}

/** Lowers a graph of primitives, fuses it, and gives each buffer the shortest life that the order allows. */
export function buildPlan(graph: Graph, { inputs, outputs, target, fuse, stored, generic }: PlanRequest): Plan {
  if (!target.hasFloat64 && graph.nodes.some((node) => node.outputs[0].dtype === "float64" && !node.outputs[0].weak)) {
    throw new ArgumentError("float64 is not available on a GPU: use float32, or the cpu device");
  }
  const lowered = lower(graph, { inputs, outputs, maxBuffers: target.maxBuffers, fuse, stored, prologues: !generic });
  const { steps, refusals } = schedule(lowered, graph, target, fuse);
  const kernels = generic
    ? steps.map((stages) => sealKernel(stages, lowered.buffers, "all"))
    : sealCompiled(steps, lowered.buffers);

  const [firstUse, lastUse] = [new Map<number, number>(), new Map<number, number>()];
  kernels.forEach(({ buffers }, step) => {
    for (const buffer of buffers) {
      if (lowered.buffers[buffer].count === undefined) continue;
      if (!firstUse.has(buffer)) firstUse.set(buffer, step);
      lastUse.set(buffer, step);
    }
  });
  for (const place of lowered.outputs) if (place) lastUse.delete(place.buffer);

  const planned = kernels.map((sealed, step): PlanStep => {
    const nodes = [...new Set(steps[step].flatMap((stage) => stage.nodes))];
    return {
      ...sealed,
      name: sealed.kernel.kind === "block" ? sealed.kernel.program.name : nameOf(graph, nodes, sealed.kernel.kind),
      nodes,
      allocateBefore: sealed.buffers.filter((buffer) => firstUse.get(buffer) === step),
      releaseAfter: sealed.buffers.filter((buffer) => lastUse.get(buffer) === step),
    };
  });
  return {
    buffers: lowered.buffers,
    inputs: inputs.map(({ buffer }) => buffer),
    outputs: lowered.outputs,
    steps: planned,
    refusals,
  };
}
