/** One run of a plan: it allocates the buffers, launches the kernels in order, and frees what they are done with. */
import type { DeviceBuffer, Launch } from "../../backend/runtime/backend.ts";
import { anyLate, later, releaseInTurn } from "../../backend/runtime/late.ts";
import type { Program } from "../../compiler/program.ts";
import { memoize } from "../../core/cache.ts";
import { ArgumentError, invariant, StateError } from "../../core/errors.ts";
import type { ScalarType } from "../../ir/loop.ts";
import type { Plan, PlanStep } from "../../ir/plan.ts";
import type { ScalarValue } from "../tensor/call.ts";
import { inBackground } from "../tensor/devices.ts";
import { type Located, Storage } from "../tensor/storage.ts";
import type { BoundPlan, Invocation } from "./executor.ts";

/** A long plan's steps have left the processor's cache by its next run, and one flat list comes back far faster. */
export const scriptOf = ({ steps }: Plan): Int32Array =>
  Int32Array.from(
    steps.flatMap(({ allocateBefore, buffers, scalars, releaseAfter }) => [
      ...[allocateBefore.length, ...allocateBefore],
      ...[buffers.length, ...buffers, scalars.length],
      ...[releaseAfter.length, ...releaseAfter],
    ]),
  );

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

const numbersOf = ({ scalars: sources, kernel }: PlanStep, scalars: readonly ScalarValue[]): ScalarValue[] =>
  sources.map((source, at) =>
    convertScalar("slot" in source ? scalars[source.slot] : source.value, kernel.scalars[at]),
  );

export class PlanRun {
  /** A buffer that has a storage belongs to it; the others are this run's. */
  private readonly storages: (Storage | undefined)[];
  private readonly buffers: (DeviceBuffer | undefined)[];
  private readonly firstTag: number;
  private step = 0;
  /** Where that step starts in the script. */
  private at = 0;

  constructor(
    program: Program,
    private readonly bound: BoundPlan,
    private readonly invocation: Invocation,
  ) {
    this.firstTag = invocation.report?.announce(program, bound) ?? 0;
    const kept = invocation.keepsTemporaries && (bound.temporaries ??= reserveTemporaries(bound));
    const { length } = bound.counts;
    this.storages = kept ? [...kept] : new Array<Storage | undefined>(length);
    this.buffers = kept ? kept.map((storage) => storage?.buffer) : new Array<DeviceBuffer | undefined>(length);
  }

  provide(input: number, storage: Storage): void {
    const { plan } = this.bound;
    const id = plan.inputs[input];
    this.storages[id] = storage;
    if (!(this.buffers[id] = storage.buffer) && plan.steps.some((step) => step.buffers.includes(id)))
      throw new StateError("a tensor was used after its memory was freed");
  }

  /** Whether the steps so far are those that a run with these inputs would have made. */
  canGoOn(inputs: readonly Located[], { scalars }: Invocation): boolean {
    const ids = this.bound.plan.inputs;
    const isAsGiven = ({ storage }: Located, input: number): boolean =>
      !this.storages[ids[input]] ||
      (this.storages[ids[input]] === storage && this.buffers[ids[input]] === storage.buffer);
    return scalars === this.invocation.scalars && inputs.every(isAsGiven);
  }

  /** Takes and frees the plan's memory as the run will, so that it throws now if that would. */
  checkRoom(): void {
    const { bound, buffers } = this;
    const { plan, counts, device } = bound;
    const { runtime } = device.backend;
    const inUse = runtime.stats.bytes_allocated;
    if (inUse <= (bound.fitsBeside ?? -1)) return;
    const taken = new Map<number, DeviceBuffer>();
    try {
      for (const { allocateBefore, releaseAfter } of plan.steps) {
        for (const id of allocateBefore)
          if (!buffers[id]) taken.set(id, runtime.allocate(counts[id], plan.buffers[id].dtype));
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

  /** Runs the steps before `end`. */
  advance(end: number): void {
    const { storages, buffers, firstTag } = this;
    const { plan, script, launches, device } = this.bound;
    const { runtime } = device.backend;
    let { at } = this;
    for (let { step } = this; step < end; step++) {
      for (let left = script[at++]; left > 0; left--, at++) if (!storages[script[at]]) this.allocate(script[at]);
      const named = new Array<DeviceBuffer>(script[at++]);
      for (let i = 0; i < named.length; i++) named[i] = buffers[script[at++]] as DeviceBuffer;
      const launch = launches[step];
      const numbers = script[at++] > 0 && launch ? numbersOf(plan.steps[step], this.invocation.scalars) : NO_NUMBERS;
      if (launch) this.launch(launch, named, numbers, firstTag && firstTag + step);
      for (let left = script[at++]; left > 0; left--, at++) {
        if (storages[script[at]]) continue;
        releaseInTurn(runtime, buffers[script[at]] as DeviceBuffer);
        buffers[script[at]] = undefined;
      }
    }
    this.step = end;
    this.at = at;
  }

  /** Runs the rest. An output goes into its entry of `targets`, if it has one. */
  finish(targets: readonly (Located | undefined)[]): (Located | null)[] {
    const { storages, buffers } = this;
    const { plan, counts, outputs, device } = this.bound;
    this.advance(plan.steps.length);
    for (const output of outputs) if (output && !buffers[output.buffer]) this.allocate(output.buffer);
    return outputs.map((output, index) => {
      if (!output) return null;
      const { buffer: id, geometry, offset } = output;
      const target = targets[index];
      invariant(
        !target || target.geometry.numel === geometry.numel,
        "a plan's output has another size than was promised",
      );
      const storage = (storages[id] ??= (target?.storage ?? new Storage(device, plan.buffers[id].dtype)).fill(
        buffers[id] as DeviceBuffer,
        counts[id],
      ));
      return { storage, geometry, offset };
    });
  }

  /** Frees what is still the run's own. */
  abandon(): void {
    const { runtime } = this.bound.device.backend;
    this.buffers.forEach((buffer, id) => buffer && !this.storages[id] && releaseInTurn(runtime, buffer));
    this.buffers.fill(undefined);
  }

  private allocate(id: number): void {
    const { plan, counts, device } = this.bound;
    this.buffers[id] = device.backend.runtime.allocate(counts[id], plan.buffers[id].dtype);
  }

  private launch(launch: Launch, buffers: DeviceBuffer[], numbers: readonly ScalarValue[], tag: number): void {
    if (!anyLate(buffers)) return launch.run(buffers, numbers, tag);
    inBackground(this.bound.device, later(buffers, launch.run.bind(launch, buffers, numbers, tag)));
  }
}
