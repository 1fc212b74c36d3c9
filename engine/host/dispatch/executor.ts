/** Finds a program's plan for given inputs, and runs it on a device. */
import type { Launch } from "../../backend/runtime/backend.ts";
import type { Placement, Program } from "../../compiler/program.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import { type Geometry, geometryOf } from "../../core/geometry.ts";
import { evaluate, type Size } from "../../core/size.ts";
import type { Plan, PlanStep } from "../../ir/plan.ts";
import type { Device } from "../tensor/devices.ts";
import { frontEnd, type StepRole } from "../tensor/modes.ts";
import type { Located, Storage } from "../tensor/storage.ts";
import type { Numbers } from "../tensor/tape.ts";
import { autotune } from "./autotune.ts";
import { PlanRun, scriptOf } from "./plan-run.ts";
import type { Report } from "./report.ts";

/** A plan at known values of its symbols. */
export interface BoundPlan {
  readonly plan: Plan;
  readonly device: Device;
  readonly values: readonly number[];
  /** Null for a step over no elements. */
  readonly launches: readonly (Launch | null)[];
  readonly counts: readonly number[];
  readonly outputs: readonly ({
    readonly buffer: number;
    readonly geometry: Geometry;
    readonly offset: number;
  } | null)[];
  readonly milliseconds: number;
  readonly script: Int32Array;
  /** A run that has had a head start, and that the next may take over. */
  begun?: PlanRun;
  /** The storages that its temporaries keep between runs, by buffer. */
  temporaries?: readonly (Storage | undefined)[];
  /** The most bytes that were in use when it was last found to fit. */
  fitsBeside?: number;
}

/** What one run needs beside its tensors. A backward pass reuses that of its forward pass. */
export interface Invocation extends Numbers {
  readonly report?: Report;
  /** Whether temporaries stay allocated, so that each run binds the same buffers. */
  readonly keepsTemporaries?: boolean;
  readonly autotunes?: boolean;
  readonly step?: StepRole;
  /** Whether a lack of memory must be found before anything is overwritten. */
  readonly isAllOrNothing?: boolean;
}

const MAX_BINDINGS = 256;

interface Bindings {
  readonly all: BoundedCache<string, BoundPlan>;
  /** Nearly every run repeats the last one's layout, and comparing numbers is cheaper than hashing text. */
  latest?: { readonly codes: readonly number[]; readonly bound: BoundPlan };
}

const bindings = new WeakMap<Program, Bindings>();
const newBindings = (): Bindings => ({ all: new BoundedCache(MAX_BINDINGS) });
let stamps = 0;

function bindPlan(program: Program, placements: readonly Placement[], { device, symbols }: Invocation): BoundPlan {
  const start = performance.now();
  const placed = program.plan(device.backend.runtime.target, placements);
  const { plan } = placed;
  const values = [...symbols];
  for (const { index, input, axis } of placed.symbols) {
    values[index] = axis < 0 ? placements[input].offset : placements[input].geometry.strides[axis];
  }
  const size = (expression: Size): number => evaluate(expression, values);
  const launch = (step: PlanStep): Launch | null =>
    size(step.points) === 0 ? null : device.backend.prepare(step.kernel, step.sizes.map(size));
  // Shaders are built side by side, so the longest start first.
  const long = plan.steps.map((step) => /^attention|^matmul_/.test(step.kernel.kind) && launch(step));
  return {
    plan,
    device,
    values,
    launches: plan.steps.map((step, at) => long[at] || launch(step)),
    script: scriptOf(plan),
    counts: plan.buffers.map(({ count }) => size(count ?? 0)),
    outputs: plan.outputs.map((place) => {
      if (!place) return null;
      const { sizes, strides, offset } = place.layout;
      return {
        buffer: place.buffer,
        geometry: geometryOf({ sizes: sizes.map(size), strides: strides.map(size) }),
        offset: size(offset),
      };
    }),
    milliseconds: performance.now() - start,
  };
}

/** Finds or builds the plan and its kernels, and runs nothing. */
export function prepare(program: Program, inputs: readonly Located[], invocation: Invocation): BoundPlan {
  const stamp = ++stamps;
  const { device, symbols } = invocation;
  const known = memoize(bindings, program, newBindings);
  const { latest } = known;
  let storages = 0;
  let isSame = latest?.bound.device === device;
  for (let input = 0; input < inputs.length; input++) {
    const { storage, geometry, offset } = inputs[input];
    if (storage.stamp !== stamp) {
      storage.stamp = stamp;
      storage.number = storages++;
    }
    const codes = latest?.codes;
    const at = 3 * input;
    isSame &&= codes?.[at] === storage.number && codes[at + 1] === geometry.id && codes[at + 2] === offset;
  }
  for (let i = 0; i < symbols.length; i++) isSame &&= latest?.codes[3 * inputs.length + i] === symbols[i];
  if (latest && isSame) return latest.bound;
  const layouts = inputs.flatMap(({ storage, geometry, offset }) => [storage.number, geometry.id, offset]);
  const codes = [...layouts, ...symbols, device.id];
  const place = ({ storage, geometry, offset }: Located): Placement => ({ storage: storage.number, geometry, offset });
  const bound = memoize(known.all, codes.join(), () => bindPlan(program, inputs.map(place), invocation));
  known.latest = { codes, bound };
  return bound;
}

/** Whether a storage that the program writes is among its inputs twice. */
export function writesAlias({ overwritten }: Program, inputs: readonly Located[]): boolean {
  if (overwritten.size === 0) return false;
  for (const { storage } of inputs) storage.number = 0;
  for (const { storage } of inputs) storage.number++;
  return [...overwritten].some((index) => inputs[index].storage.number > 1);
}

/** Gives each output, or null for one that is the caller's. An output goes into its entry of `targets`, if it has one. */
export function execute(
  program: Program,
  inputs: readonly Located[],
  invocation: Invocation,
  targets: readonly (Located | undefined)[] = [],
): (Located | null)[] {
  for (const input of program.overwritten) {
    inputs[input].storage.postponed?.step.flush();
    inputs[input].storage.dropHalfCopy();
  }
  const bound = prepare(program, inputs, invocation);
  if (invocation.autotunes) void autotune(bound);
  const { begun } = bound;
  bound.begun = undefined;
  const run = begun?.canGoOn(inputs, invocation) ? begun : new PlanRun(program, bound, invocation);
  try {
    for (let input = 0; input < inputs.length; input++) run.provide(input, inputs[input].storage);
    if (invocation.isAllOrNothing && program.overwritten.size > 0) run.checkRoom();
    return run.finish(targets);
  } catch (error) {
    run.abandon();
    throw frontEnd.explainShortage(error);
  }
}

/** The plan that the program last ran, or was prepared for. */
export const latestPlanOf = (program: Program): BoundPlan | undefined => bindings.get(program)?.latest?.bound;
