/**
 * A GPU would idle while a body is recorded. So while the calls repeat those of the last graph, each part of its plan
 * starts as soon as its calls have been made. A call that differs drops them.
 */
import type { HalfCopy } from "../../compiler/half-copies.ts";
import type { Signature } from "../../compiler/signature.ts";
import { memoize } from "../../core/cache.ts";
import { EarlyRun, harmlessSteps, type LastRun, lastRunOf, LEAST_STEPS } from "../dispatch/early-run.ts";
import { type BoundPlan, type Invocation, latestPlanOf } from "../dispatch/executor.ts";
import { halfCopyOf } from "../dispatch/half-copies.ts";
import type { Segment } from "./segment.ts";
import type { Variant } from "./variant.ts";

/** A plan's first `steps` can run after this many calls. Each part has as many steps as all before it. */
interface Part {
  readonly calls: number;
  readonly steps: number;
}

/** What a segment did, as far as another must repeat it. */
export interface Forecast extends LastRun {
  readonly calls: readonly { readonly signature: Signature; readonly step: string }[];
  readonly copies: readonly HalfCopy[];
  readonly parts: readonly Part[];
}

function partsOf({ program, bound: { plan } }: LastRun, { calls, externals }: Segment, { copies }: Variant): Part[] {
  const buffersOf = new Map(externals.map(({ id }, input) => [id, [plan.inputs[input]]]));
  copies.forEach(({ input }, copy) => buffersOf.get(externals[input].id)?.push(plan.inputs[externals.length + copy]));
  /** How many calls have been made when each input's buffer is first known. */
  const known = new Map<number, number>();
  calls.forEach(({ inputs }, call) => {
    for (const buffer of inputs.flatMap((id) => buffersOf.get(id) ?? []))
      if (!known.has(buffer)) known.set(buffer, call + 1);
  });
  const parts: Part[] = [];
  let needed = 0;
  for (const [index, { buffers, scalars, nodes }] of harmlessSteps(plan).entries()) {
    needed = Math.max(
      needed,
      ...buffers.map((buffer) => known.get(buffer) ?? 0),
      ...scalars.map((source) => ("slot" in source ? calls.findLastIndex((c) => c.firstSlot <= source.slot) + 1 : 0)),
      ...nodes.flatMap((node) => program.lowered.nodes[node].origins.map((call) => call + 1)),
    );
    if (needed >= calls.length) break;
    if (index + 1 >= Math.max(LEAST_STEPS, 2 * (parts.at(-1)?.steps ?? 0)))
      parts.push({ calls: needed, steps: index + 1 });
  }
  return parts;
}

const forecasts = new WeakMap<BoundPlan, Forecast | undefined>();

/** For a segment that has just run as a plan. */
export function forecastOf(segment: Segment, variant: Variant, invocation: Invocation): Forecast | undefined {
  const program = variant.gradient?.halves.forward ?? variant.program;
  const bound = latestPlanOf(program);
  const forecast = (): Forecast | undefined => {
    const [{ inputs, calls }, { copies }] = [segment, variant];
    const last = lastRunOf(program, [...inputs, ...copies.map(({ input }) => inputs[input])], invocation);
    return last && { ...last, calls, copies, parts: partsOf(last, segment, variant) };
  };
  return bound && memoize(forecasts, bound, forecast);
}

export class HeadStart {
  /** The number of calls at which `advance` has work to do. */
  due: number;
  run: EarlyRun | undefined;
  private part = 0;
  private checkedCalls = 0;
  private checkedInputs = 0;
  private checkedCopies = 0;

  constructor(
    private readonly forecast: Forecast,
    private readonly segment: Segment,
  ) {
    this.due = forecast.parts[0]?.calls ?? Infinity;
  }

  advance(): void {
    const { forecast, segment } = this;
    const { parts } = forecast;
    this.due = Infinity;
    try {
      const run = (this.run ??= new EarlyRun(forecast, segment.scalars));
      if (!this.repeatsCalls() || !this.takeInputs(run)) return this.drop();
      while (parts[this.part]?.calls <= segment.calls.length) this.part++;
      run.advance(parts[this.part - 1].steps);
      this.due = parts[this.part]?.calls ?? Infinity;
    } catch {
      // The ordinary run meets the same error, where the program expects it.
      this.drop();
    }
  }

  drop(): void {
    this.run?.drop();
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

  private takeInputs(run: EarlyRun): boolean {
    const { externals, tensors } = this.segment;
    const { copies, layouts } = this.forecast;
    for (; this.checkedInputs < externals.length; this.checkedInputs++)
      if (!run.take(this.checkedInputs, tensors[externals[this.checkedInputs].id])) return false;
    for (; copies[this.checkedCopies]?.input < externals.length; this.checkedCopies++) {
      const { input, dtype } = copies[this.checkedCopies];
      const copy = halfCopyOf(tensors[externals[input].id], dtype);
      if (!run.take(layouts.length - copies.length + this.checkedCopies, copy)) return false;
    }
    return true;
  }
}
