/** Runs a program's plan on a device. */
import { anyLate, later, releaseInTurn } from "../../backend/runtime/late.ts";
import type { DeviceBuffer, Launch } from "../../backend/runtime/backend.ts";
import type { Placement, Program } from "../../compiler/program.ts";
import { BoundedCache, memoize } from "../../core/cache.ts";
import { ArgumentError, invariant, StateError } from "../../core/errors.ts";
import { type Geometry, geometryOf } from "../../core/geometry.ts";
import { evaluate, type Size } from "../../core/size.ts";
import type { ScalarType } from "../../ir/loop.ts";
import type { Plan, PlanStep } from "../../ir/plan.ts";
import type { ScalarValue } from "../tensor/call.ts";
import { type Device, inBackground } from "../tensor/devices.ts";
import { frontEnd, type StepRole } from "../tensor/modes.ts";
import { type Located, Storage } from "../tensor/storage.ts";
import type { Numbers } from "../tensor/tape.ts";
import { autotune } from "./autotune.ts";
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
  return {
    plan,
    device,
    values,
    launches: plan.steps.map((step) =>
      size(step.points) === 0 ? null : device.backend.prepare(step.kernel, step.sizes.map(size)),
    ),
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
  const codes = [invocation.device.id, ...invocation.symbols];
  let storages = 0;
  for (const { storage, geometry, offset } of inputs) {
    if (storage.stamp !== stamp) {
      storage.stamp = stamp;
      storage.number = storages++;
    }
    codes.push(storage.number, geometry.id, offset);
  }
  const known = memoize(bindings, program, newBindings);
  const { latest } = known;
  if (latest && codes.every((code, index) => code === latest.codes[index])) return latest.bound;
  const place = ({ storage, geometry, offset }: Located): Placement => ({ storage: storage.number, geometry, offset });
  const bound = memoize(known.all, codes.join(), () => bindPlan(program, inputs.map(place), invocation));
  known.latest = { codes, bound };
  return bound;
}

/** Gives each temporary a storage for good. Those whose lives do not overlap share one where their sizes are equal. */
function reserveTemporaries({ plan, counts, device }: BoundPlan): (Storage | undefined)[] {
  const isTemporary = new Set(plan.steps.flatMap((step) => step.releaseAfter));
  const storages = new Array<Storage | undefined>(plan.buffers.length);
  const idle = new Map<string, Storage[]>();
  const idleLike = (id: number): Storage[] =>
    memoize(idle, `${plan.buffers[id].dtype} ${counts[id]}`, (): Storage[] => []);
  for (const { allocateBefore, releaseAfter } of plan.steps) {
    for (const id of allocateBefore.filter((buffer) => isTemporary.has(buffer))) {
      const storage = (storages[id] = idleLike(id).pop() ?? new Storage(device, plan.buffers[id].dtype));
      if (!storage.buffer) storage.allocate(counts[id]);
    }
    for (const id of releaseAfter) idleLike(id).push(storages[id] as Storage);
  }
  return storages;
}

/** Takes and frees the plan's memory as a run would, so that it throws if a run would. */
function checkRoom(bound: BoundPlan, present: readonly (DeviceBuffer | undefined)[]): void {
  const { plan, counts, device } = bound;
  const { runtime } = device.backend;
  const inUse = runtime.stats.bytes_allocated;
  if (inUse <= (bound.fitsBeside ?? -1)) return;
  const taken = new Map<number, DeviceBuffer>();
  try {
    for (const { allocateBefore, releaseAfter } of plan.steps) {
      for (const id of allocateBefore)
        if (!present[id]) taken.set(id, runtime.allocate(counts[id], plan.buffers[id].dtype));
      for (const id of releaseAfter) {
        if (taken.has(id)) runtime.release(taken.get(id) as DeviceBuffer);
        taken.delete(id);
      }
    }
    bound.fitsBeside = inUse;
  } finally {
    for (const buffer of taken.values()) runtime.release(buffer);
  }
}

function convertScalar(value: ScalarValue, type: ScalarType): ScalarValue {
  if (type === "f32" || type === "f64") return Number(value);
  if (type === "bool") return value === 0 ? 0 : 1;
  const limit = type === "i64" ? 2 ** 63 : 2 ** 31;
  if (!(value >= -limit && value < limit))
    throw new ArgumentError(`the value ${value} does not fit an integer tensor of this dtype`);
  if (typeof value === "bigint") return value;
  return Math.abs(value) <= Number.MAX_SAFE_INTEGER ? Math.trunc(value) : BigInt(value);
}

const NO_NUMBERS: readonly ScalarValue[] = [];

function runStep(
  launch: Launch,
  step: PlanStep,
  buffers: readonly (DeviceBuffer | undefined)[],
  { device, scalars }: Invocation,
  tag: number,
): void {
  const named = step.buffers.map((id) => buffers[id] as DeviceBuffer);
  const types = step.kernel.scalars;
  const numbers =
    types.length === 0
      ? NO_NUMBERS
      : step.scalars.map((source, at) =>
          convertScalar("slot" in source ? scalars[source.slot] : source.value, types[at]),
        );
  if (!anyLate(named)) return launch.run(named, numbers, tag);
  inBackground(device, later(named, launch.run.bind(launch, named, numbers, tag)));
}

/** Gives each output, or null for one that is the caller's. An output goes into its entry of `targets`, if it has one. */
export function execute(
  program: Program,
  inputs: readonly Located[],
  invocation: Invocation,
  targets: readonly (Located | undefined)[] = [],
): (Located | null)[] {
  if (invocation.device.step) for (const input of program.overwritten) inputs[input].storage.postponed?.step.flush();
  const bound = prepare(program, inputs, invocation);
  const { plan, launches, counts } = bound;
  const { device } = invocation;
  const { runtime } = device.backend;
  const firstTag = invocation.report?.announce(program, bound) ?? 0;

  if (invocation.autotunes) void autotune(bound);

  // A buffer that has a storage belongs to it; the others are this run's.
  const storages = invocation.keepsTemporaries
    ? [...(bound.temporaries ??= reserveTemporaries(bound))]
    : new Array<Storage | undefined>(plan.buffers.length).fill(undefined);
  const buffers = storages.map((storage) => storage?.buffer);
  inputs.forEach(({ storage }, input) => {
    if (!storage.buffer && plan.steps.some((step) => step.buffers.includes(plan.inputs[input])))
      throw new StateError("a tensor was used after its memory was freed");
    buffers[plan.inputs[input]] = storage.buffer;
    storages[plan.inputs[input]] = storage;
  });
  const allocate = (id: number): DeviceBuffer => (buffers[id] = runtime.allocate(counts[id], plan.buffers[id].dtype));
  try {
    if (invocation.isAllOrNothing && program.overwritten.size > 0) checkRoom(bound, buffers);
    for (let index = 0; index < plan.steps.length; index++) {
      const step = plan.steps[index];
      for (const id of step.allocateBefore) if (!storages[id]) allocate(id);
      const launch = launches[index];
      if (launch) runStep(launch, step, buffers, invocation, firstTag && firstTag + index);
      for (const id of step.releaseAfter) {
        if (storages[id]) continue;
        releaseInTurn(runtime, buffers[id] as DeviceBuffer);
        buffers[id] = undefined;
      }
    }
    for (const output of bound.outputs) if (output && !buffers[output.buffer]) allocate(output.buffer);
  } catch (error) {
    buffers.forEach((buffer, id) => buffer && !storages[id] && releaseInTurn(runtime, buffer));
    throw frontEnd.explainShortage(error);
  }

  return bound.outputs.map((output, index) => {
    if (!output) return null;
    const { buffer: id, geometry, offset } = output;
    const target = targets[index];
    invariant(
      !target || target.geometry.numel === geometry.numel,
      "a plan's output has another size than was promised",
    );
    storages[id] ??= (target?.storage ?? new Storage(device, plan.buffers[id].dtype)).fill(
      buffers[id] as DeviceBuffer,
      counts[id],
    );
    return { storage: storages[id], geometry, offset };
  });
}
