/** `compiler.explain`: what `compile` made of a function, and why. */
import type { NoticeArtifact, ProgramArtifact } from "../../core/artifacts.ts";
import { locatingByStack, nameOfSite } from "../../core/events.ts";
import { type CompiledGraph, stepPlansOf } from "../../host/index.ts";
import { printGraph } from "../../ir/graph.ts";
import { printPlan } from "../../ir/plan.ts";
import { cacheOf, type Callable, compile } from "./compile.ts";

export interface Reason {
  readonly reason: string;
  /** Such as `main.ts:12`; null where it is not known. */
  readonly line: string | null;
}

export interface ExplainedGraph extends Pick<ProgramArtifact, "calls" | "kernels" | "guards"> {
  /** The printed graph after each pass, by names such as `forward: simplified`, and the plans. */
  readonly passes: Readonly<Record<string, string>>;
  /** If it has begun a training step: the kernels of the latest, which ran in place of those of all the step's parts. */
  readonly step_kernels: ProgramArtifact["kernels"] | null;
  readonly refused_fusions: readonly (Reason & { readonly kernels: readonly [string, string] })[];
}

export interface Explanation {
  readonly graph_count: number;
  readonly graph_break_count: number;
  readonly op_count: number;
  readonly graphs: readonly ExplainedGraph[];
  readonly break_reasons: readonly Reason[];
  readonly recompile_reasons: readonly Reason[];
  /** Why some of it ran eagerly. */
  readonly fallback_reasons: readonly Reason[];
  toString(): string;
}

const lineOf = (site: number): string | null => (site === 0 ? null : nameOfSite(site));

function explainGraph({ variant, halves }: CompiledGraph): ExplainedGraph {
  const prepared = halves();
  let kernelCount = 0;
  const artifacts = prepared.map(({ program, bound }) =>
    variant.report.describe(program, bound, (kernelCount += bound.plan.steps.length) - bound.plan.steps.length),
  );
  const [{ calls, guards }] = artifacts;
  const kernels = artifacts.flatMap((artifact) => artifact.kernels);
  const passes = prepared.flatMap(({ program, bound }) => [
    ...program.history.map(({ phase, stage, graph }) => [`${phase}: ${stage}`, printGraph(graph)]),
    [`${program.options.phase}: plan`, printPlan(bound.plan)],
  ]);
  const refusals = artifacts.flatMap(({ graphs }) => graphs.flatMap((graph) => graph.refusals ?? []));
  const refused_fusions = refusals.map(({ kernels: [first, second], reason }) => ({
    kernels: [kernels[first].name, kernels[second].name] as const,
    reason,
    line: lineOf(calls[kernels[second].calls[0]]?.origin.site ?? 0),
  }));
  const step = [...stepPlansOf(variant.report)].at(-1);
  if (step) passes.push(["step: joined", printGraph(step[0].graph)], ["step: plan", printPlan(step[1].plan)]);
  const step_kernels = step ? variant.report.describe(...step, 0).kernels : null;
  return { calls, guards, kernels, step_kernels, passes: Object.fromEntries(passes), refused_fusions };
}

function summarize({
  graphs,
  break_reasons,
  recompile_reasons,
  fallback_reasons,
}: Omit<Explanation, "toString">): string {
  const item = ({ reason, line }: Reason, lead = ""): string => `  ${line ? `${line}: ` : ""}${lead}${reason}`;
  const section = (title: string, reasons: readonly Reason[]): string[] => [
    `${title}: ${reasons.length}`,
    ...reasons.map((reason) => item(reason)),
  ];
  return [
    `Graphs: ${graphs.length}`,
    ...graphs.flatMap(({ calls, kernels, step_kernels, guards, refused_fusions }, index) => [
      `Graph ${index}: ${calls.length} operator calls in ${kernels.length} kernels`,
      ...(step_kernels ? [`  begins a training step of ${step_kernels.length} kernels`] : []),
      ...guards.map((guard) => `  guard: ${guard}`),
      ...refused_fusions.map((refusal) => item(refusal, `${refusal.kernels.join(" and ")} were not fused: `)),
    ]),
    ...section("Graph breaks", break_reasons),
    ...section("Recompiles", recompile_reasons),
    ...section("Fallbacks to eager mode", fallback_reasons),
  ].join("\n");
}

/** Calls `fn` once. For a function that is compiled already, the account covers its earlier calls too. */
export async function explain<A extends unknown[]>(fn: (...args: A) => unknown, ...args: A): Promise<Explanation> {
  const compiled = cacheOf(fn as Callable) ? fn : compile(fn);
  await locatingByStack(() => compiled(...args));
  const cache = cacheOf(compiled as Callable);
  const reasons = (kind: NoticeArtifact["kind"]): Reason[] =>
    (cache?.notices ?? [])
      .filter((notice) => notice.kind === kind)
      .map(({ reason, origin }) => ({ reason, line: lineOf(origin.site) }));
  const graphs = (cache?.graphs ?? []).map(explainGraph);
  const facts = {
    graph_count: graphs.length,
    graph_break_count: reasons("graph-break").length,
    op_count: graphs.reduce((count, graph) => count + graph.calls.length, 0),
    graphs,
    break_reasons: reasons("graph-break"),
    recompile_reasons: reasons("recompile"),
    fallback_reasons: reasons("fallback"),
  };
  return { ...facts, toString: () => summarize(facts) };
}
