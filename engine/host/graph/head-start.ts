/**
 * A GPU would idle while a body is recorded. So while the calls repeat those of the last graph, each part of its plan
 * starts as soon as its calls have been made. Only steps that write new buffers do, and a call that differs drops them.
 */
import type { Program } from "../../compiler/program.ts";
import type { Signature } from "../../compiler/signature.ts";
import { memoize } from "../../core/cache.ts";
import { type BoundPlan, type Invocation, latestPlanOf } from "../dispatch/executor.ts";
import { PlanRun } from "../dispatch/plan-run.ts";
import type { Storage } from "../tensor/storage.ts";
import type { Segment } from "./segment.ts";
import type { Variant } from "./variant.ts";

/** Each part has at least this many steps, and as many as all before it. */
const LEAST_STEPS = 8;

/** A plan's first `steps` can run after this many calls. */
interface Part {
  readonly calls: number;
  readonly steps: number;
}

/** What a segment did, as far as another must repeat it. It holds no tensor. */
export interface Forecast {
  readonly program: Program;
  readonly bound: BoundPlan;
  readonly invocation: Invocation;
  readonly calls: readonly { readonly signature: Signature; readonly step: string }[];
  readonly offsets: readonly number[];
  readonly parts: readonly Part[];
}

function partsOf({ lowered }: Program, { plan }: BoundPlan, { calls, externals }: Segment): Part[] {
  const inputOf = new Map(externals.map(({ id }, input) => [id, input]));
  /** How many calls have been made when each input's buffer is first known. */
  const known = new Map<number, number>();
  calls.forEach(({ inputs }, call) => {
    for (const buffer of inputs.flatMap((id) => plan.inputs[inputOf.get(id) ?? -1] ?? []))
      if (!known.has(buffer)) known.set(buffer, call + 1);
  });
  const parts: Part[] = [];
  let needed = 0;
  for (const [index, { buffers, kernel, scalars, nodes }] of plan.steps.entries()) {
    if (buffers.some((buffer, at) => known.has(buffer) && kernel.buffers[at].access !== "read")) break;
    needed = Math.max(
      needed,
      ...buffers.map((buffer) => known.get(buffer) ?? 0),
      ...scalars.map((source) => ("slot" in source ? calls.findLastIndex((c) => c.firstSlot <= source.slot) + 1 : 0)),
      ...nodes.flatMap((node) => lowered.nodes[node].origins.map((call) => call + 1)),
    );
    if (needed >= calls.length) break;
    if (index + 1 >= Math.max(LEAST_STEPS, 2 * (parts.at(-1)?.steps ?? 0)))
      parts.push({ calls: needed, steps: index + 1 });
  }
  return parts;
}

const forecasts = new WeakMap<BoundPlan, Forecast>();

/** For a segment that has just run as a plan. */
export function forecastOf(segment: Segment, variant: Variant, invocation: Invocation): Forecast | undefined {
  const program = variant.gradient?.halves.forward ?? variant.program;
  const bound = latestPlanOf(program);
  const isGpu = segment.device.backend.runtime.target.kind === "gpu";
  // Temporaries that are kept would be shared with any other run of the plan.
  if (!bound || !isGpu || invocation.keepsTemporaries || program.options.scope) return undefined;
  return memoize(forecasts, bound, () => {
    const offsets = segment.inputs.map(({ offset }) => offset);
    return { program, bound, invocation, calls: segment.calls, offsets, parts: partsOf(program, bound, segment) };
  });
}

export class HeadStart {
  /** The number of calls at which `advance` has work to do. */
  due: number;
  private run: PlanRun | undefined;
  private part = 0;
  private checkedCalls = 0;
  /** The storage of each input buffer so far. */
  private readonly storages: Storage[] = [];
  private checkedInputs = 0;

  constructor(
    private readonly forecast: Forecast,
    private readonly segment: Segment,
  ) {
    this.due = forecast.parts[0]?.calls ?? Infinity;
  }

  advance(): void {
    const { program, bound, invocation, parts } = this.forecast;
    const { segment } = this;
    this.due = Infinity;
    try {
      const run = (this.run ??= new PlanRun(program, bound, { ...invocation, scalars: segment.scalars }));
      if (!this.repeatsCalls() || !this.takeInputs(run)) return this.drop();
      while (parts[this.part]?.calls <= segment.calls.length) run.advance(parts[this.part++].steps);
      this.due = parts[this.part]?.calls ?? Infinity;
    } catch {
      // The ordinary run meets the same error, where the program expects it.
      this.drop();
    }
  }

  /** Lets the plan's next run go on from here, if that has the same inputs. */
  offer(): void {
    if (this.run) this.forecast.bound.begun = this.run;
  }

  drop(): void {
    const { bound } = this.forecast;
    if (bound.begun === this.run) bound.begun = undefined;
    this.run?.abandon();
    this.run = undefined;
  }

  private repeatsCalls(): boolean {
    const [{ calls }, expected] = [this.segment, this.forecast.calls];
    for (; this.checkedCalls < calls.length; this.checkedCalls++) {
      const call = calls[this.checkedCalls];
      const other = expected[this.checkedCalls];
      if (call !== other && (call.signature !== other.signature || call.step !== other.step)) return false;
    }
    return true;
  }

  private takeInputs(run: PlanRun): boolean {
    const { externals, tensors } = this.segment;
    const { offsets, bound } = this.forecast;
    for (; this.checkedInputs < externals.length; this.checkedInputs++) {
      const input = this.checkedInputs;
      const { storage, offset } = tensors[externals[input].id];
      if (offset !== offsets[input] || (this.storages[bound.plan.inputs[input]] ??= storage) !== storage) return false;
      run.provide(input, storage);
    }
    return true;
  }
}
