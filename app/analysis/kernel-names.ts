import type { KernelArtifact, ProgramArtifact } from "../../engine/protocol/index.ts";
import { unique } from "./collections.ts";

/** Operators and primitives that only change how a kernel loads. */
export const VIEWS = new Set(
  "view reshape flatten permute transpose t expand slice select get split chunk unbind squeeze unsqueeze window strided detach contiguous".split(
    " ",
  ),
);

/** They are in a kernel only to feed the operator that people know it by. */
const FEEDERS = new Set(["arange", "zeros", "ones", "full", "to", "float", "half", "long"]);
const MAX_OPERATORS = 4;

/** `nn.functional.gelu` as `gelu`: a box or a table has room for little more. */
const shorten = <T extends { op: string }>(item: T): T => ({ ...item, op: item.op.replace(/^nn\.functional\./, "") });

/** The engine names a kernel by its primitives, but people know the operators that they called: `matmul_linear_gelu`. */
export function withOperatorNames(program: ProgramArtifact): ProgramArtifact {
  const calls = program.calls.map(shorten);
  const graphs = program.graphs.map((graph) => ({ ...graph, nodes: graph.nodes.map(shorten) }));
  const rename = (kernel: KernelArtifact): KernelArtifact => {
    const operators = kernel.calls.flatMap((call) => calls[call]?.op.replace(/^.*\.|_$/g, "") ?? []);
    const working = operators.filter((op) => !VIEWS.has(op) && !FEEDERS.has(op));
    const parts = unique([kernel.kind, ...(working.length > 0 ? working : operators)]).slice(0, 1 + MAX_OPERATORS);
    return parts.length === 1 || /^(attention|block)/.test(kernel.kind) ? kernel : { ...kernel, name: parts.join("_") };
  };
  return { ...program, calls, graphs, kernels: program.kernels.map(rename) };
}
