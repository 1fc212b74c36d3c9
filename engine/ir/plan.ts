import type { DType } from "../core/dtype.ts";
import { invariant } from "../core/errors.ts";
import type { Layout } from "../core/layout.ts";
import type { Size } from "../core/size.ts";
import type { Kernel } from "./kernel.ts";

/** A kernel's scalar is one of the call's numbers, or fixed. */
export type ScalarSource = { readonly slot: number } | { readonly value: number };

export interface PlanBuffer {
  readonly dtype: DType;
  /** Absent for the storage of an input. */
  readonly count?: Size;
}

export interface Place {
  readonly buffer: number;
  readonly layout: Layout;
}

export interface PlanStep {
  readonly name: string;
  readonly kernel: Kernel;
  /** What fills the kernel's size slots, its buffers and its scalars. */
  readonly sizes: readonly Size[];
  readonly buffers: readonly number[];
  readonly scalars: readonly ScalarSource[];
  /** The step is skipped where this is 0. */
  readonly points: Size;
  readonly allocateBefore: readonly number[];
  readonly releaseAfter: readonly number[];
  /** The graph nodes that it computes, and the one behind each instruction. */
  readonly nodes: readonly number[];
  readonly instructionNodes: readonly number[];
}

/** What both eager and compiled mode run: kernels in order, with the lifetime of each buffer. */
export interface Plan {
  readonly buffers: readonly PlanBuffer[];
  /** The buffer of each input. Inputs that share a storage share a buffer. */
  readonly inputs: readonly number[];
  /** Null for an output that the caller makes itself. */
  readonly outputs: readonly (Place | null)[];
  readonly steps: readonly PlanStep[];
  /** Pairs of steps that were not fused, and why. */
  readonly refusals: readonly { readonly steps: readonly [number, number]; readonly reason: string }[];
}

export function printPlan({ buffers, steps, outputs }: Plan): string {
  const lines = steps.flatMap((step) => [
    ...step.allocateBefore.map((id) => `b${id} = allocate ${buffers[id].dtype}[${buffers[id].count}]`),
    `${step.name}(${step.buffers.map((id) => `b${id}`).join(", ")})`,
    ...step.releaseAfter.map((id) => `release b${id}`),
  ]);
  return [...lines, `return ${outputs.map((place) => (place ? `b${place.buffer}` : "_")).join(", ")}`].join("\n");
}

export function verifyPlan(plan: Plan): void {
  const live = new Set(plan.inputs);
  for (const step of plan.steps) {
    for (const id of step.allocateBefore) live.add(id);
    for (const id of step.buffers) invariant(live.has(id), `${step.name} uses b${id} outside its lifetime`);
    invariant(new Set(step.buffers).size === step.buffers.length, `${step.name} binds a buffer twice`);
    for (const id of step.releaseAfter) invariant(live.delete(id), `b${id} is released twice`);
  }
}
