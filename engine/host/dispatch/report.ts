/** Tells observers what a program's kernels are, the first time that each of its plans runs. */
import type { Runtime } from "../../backend/runtime/backend.ts";
import { describeFused, describeGraph, describeKernel, measure } from "../../compiler/describe.ts";
import type { Program } from "../../compiler/program.ts";
import type { Signature } from "../../compiler/signature.ts";
import type { CallArtifact, GraphArtifact, KernelTiming, ProgramArtifact } from "../../core/artifacts.ts";
import { memoize } from "../../core/cache.ts";
import { currentOrigin, emit, isObserved, position } from "../../core/events.ts";
import { evaluate } from "../../core/size.ts";
import { printType } from "../../ir/graph.ts";
import type { Plan } from "../../ir/plan.ts";
import type { Device } from "../tensor/devices.ts";
import type { BoundPlan } from "./executor.ts";

let programs = 0;
/** Tag 0 is for kernels that nobody was told of. */
let kernels = 1;

let profiles = 0;
const resized = new Map<BoundPlan, { readonly announced: number; readonly tag: number }>();

export function startProfile({ backend, step }: Device, isCoarse?: boolean): void {
  step?.flush();
  backend.runtime.startProfile(isCoarse);
  profiles++;
}

/** A launch of a compiled kernel comes with its own bytes and FLOPs. */
export async function stopProfile({ backend, step }: Device): ReturnType<Runtime["stopProfile"]> {
  step?.flush();
  const stopped = backend.runtime.stopProfile();
  const launches = new Map<number, Partial<KernelTiming>>();
  for (const [{ plan, values }, { announced, tag }] of resized)
    plan.steps.forEach(({ kernel, sizes }, index) =>
      launches.set(tag + index, {
        kernel: announced + index,
        ...measure(
          kernel,
          sizes.map((size) => evaluate(size, values)),
        ),
      }),
    );
  if ((profiles = Math.max(profiles - 1, 0)) === 0) resized.clear();
  const { method, timings } = await stopped;
  return { method, timings: timings.map((timing) => ({ ...timing, ...launches.get(timing.kernel) })) };
}

export const typesOf = ({ outputs }: Signature): string[] =>
  outputs.map(({ dtype, geometry }) => printType({ dtype, sizes: geometry.sizes }));

export class Report {
  private readonly number = programs++;
  private readonly firstKernels = new WeakMap<Plan, number>();

  private readonly firstCalls = new Map<Report, number>([[this, 0]]);

  constructor(
    private readonly name: string,
    private calls: readonly CallArtifact[],
    /** For a compiled segment: the operator calls as a graph, and the time that tracing them took. */
    private readonly capture?: { readonly graph: GraphArtifact; readonly milliseconds: number },
  ) {}

  /** Takes in the calls of a program that has joined its own, and gives the number of the first. */
  include(other: Report | undefined): number | undefined {
    if (!other) return undefined;
    return memoize(
      this.firstCalls,
      other,
      () => (this.calls = [...this.calls, ...other.calls]).length - other.calls.length,
    );
  }

  /** The id of the plan's first kernel, or 0 while nobody observes. */
  announce(program: Program, bound: BoundPlan): number {
    let first = this.firstKernels.get(bound.plan);
    if (first === undefined && isObserved()) {
      const id = (first = kernels);
      kernels += bound.plan.steps.length;
      this.firstKernels.set(bound.plan, id);
      emit({ type: "program", mode: program.options.mode, describe: () => this.describe(program, bound, id) });
    }
    if (first === undefined) return 0;
    if (profiles === 0 || !program.options.scope) return first;
    // Its sizes may be symbolic, so each binding gets tags of its own.
    const announced = first;
    return memoize(resized, bound, () => ({
      announced,
      tag: (kernels += bound.plan.steps.length) - bound.plan.steps.length,
    })).tag;
  }

  describe(program: Program, bound: BoundPlan, first: number): ProgramArtifact {
    const { mode, phase, scope, firstBackwardNode = Infinity } = program.options;
    const { plan, launches, values, device } = bound;
    const capture = phase === "forward" ? this.capture : undefined;
    return {
      program: this.number,
      mode,
      name: this.name,
      calls: this.calls,
      graphs: [
        ...(capture ? [capture.graph] : []),
        ...program.history.map((snapshot) => describeGraph(snapshot)),
        describeFused(program.lowered, phase, plan, first),
      ],
      kernels: plan.steps.map((step, index) =>
        describeKernel(program.lowered, step, {
          id: first + index,
          phase: step.nodes[0] >= firstBackwardNode ? "backward" : phase,
          device: device.name,
          sizes: step.sizes.map((size) => evaluate(size, values)),
          listings: launches[index]?.listings() ?? [],
        }),
      ),
      guards: [...(scope?.guards.keys() ?? [])],
      compileMilliseconds: (capture?.milliseconds ?? 0) + bound.milliseconds,
    };
  }
}

export const describeCall = (signature: Signature, origin = currentOrigin()): CallArtifact => ({
  op: signature.call.record.name + (signature.call.inplace ? "_" : ""),
  origin,
  // A call that only measures the result has none yet.
  types: signature.call.record.measure && !signature.call.measured ? [] : typesOf(signature),
  ...(signature.remarks.length > 0 && { remarks: signature.remarks }),
});

const eagerReports = new WeakMap<Signature, Map<string, Report>>();

/** One report for each place that an operator is called from. */
export function eagerReport(signature: Signature): Report | undefined {
  if (!isObserved()) return undefined;
  return memoize(
    memoize(eagerReports, signature, () => new Map<string, Report>()),
    `${position.site} ${position.module}`,
    () => {
      const call = describeCall(signature);
      return new Report(call.op, [call]);
    },
  );
}
