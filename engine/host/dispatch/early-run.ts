/**
 * The first steps of a plan, run before it is certain that the plan will be asked for. They write only new buffers,
 * so they can be dropped.
 */
import type { Program } from "../../compiler/program.ts";
import type { Plan, PlanStep } from "../../ir/plan.ts";
import type { ScalarValue } from "../tensor/call.ts";
import type { Located, Storage } from "../tensor/storage.ts";
import { type BoundPlan, type Invocation, latestPlanOf } from "./executor.ts";
import { PlanRun } from "./plan-run.ts";

/** Fewer steps than this are not worth the checks. */
export const LEAST_STEPS = 8;

/** A run that the next is expected to repeat. It holds no tensor. */
export interface LastRun {
  readonly program: Program;
  readonly bound: BoundPlan;
  readonly invocation: Invocation;
  readonly layouts: readonly Omit<Located, "storage">[];
}

/** For a program that has just run. Undefined where no run of it may start early. */
export function lastRunOf(
  program: Program,
  inputs: readonly Omit<Located, "storage">[],
  invocation: Invocation,
): LastRun | undefined {
  const bound = latestPlanOf(program);
  const isGpu = invocation.device.backend.runtime.target.kind === "gpu";
  // Temporaries that are kept would be shared with any other run of the plan.
  if (!bound || !isGpu || invocation.keepsTemporaries || program.options.scope) return undefined;
  return { program, bound, invocation, layouts: inputs.map(({ geometry, offset }) => ({ geometry, offset })) };
}

/** The steps before the first that overwrites an input. */
export function harmlessSteps({ steps, buffers: all }: Plan): readonly PlanStep[] {
  const end = steps.findIndex(({ buffers, kernel }) =>
    buffers.some((buffer, at) => all[buffer].count === undefined && kernel.buffers[at].access !== "read"),
  );
  return end < 0 ? steps : steps.slice(0, end);
}

export class EarlyRun {
  private readonly run: PlanRun;
  /** The storage of each input buffer so far. */
  private readonly storages: Storage[] = [];

  constructor(
    readonly last: LastRun,
    scalars: readonly ScalarValue[],
  ) {
    this.run = new PlanRun(last.program, last.bound, { ...last.invocation, scalars });
  }

  /** False unless the input lies as it did last time. */
  take(input: number, { storage, geometry, offset }: Located): boolean {
    const { layouts, bound } = this.last;
    if (geometry !== layouts[input].geometry || offset !== layouts[input].offset) return false;
    if ((this.storages[bound.plan.inputs[input]] ??= storage) !== storage) return false;
    this.run.provide(input, storage);
    return true;
  }

  /** Runs the steps before `end`. */
  advance(end: number): void {
    this.run.advance(end);
  }

  /** Lets the plan's next run go on from here, if that has the same inputs. */
  offer(): void {
    this.last.bound.begun = this.run;
  }

  /** Frees all that no run has taken over. */
  drop(): void {
    const { bound } = this.last;
    if (bound.begun === this.run) bound.begun = undefined;
    this.run.abandon();
  }
}
