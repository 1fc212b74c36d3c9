/** Times the steps of a script's own loop. */
import type { Agreement } from "../../core/compare.ts";
import { check } from "../../core/errors.ts";
import { spreadOf } from "../../core/timing.ts";
import { bindContext } from "../../torch/tensor/context.ts";
import { report } from "../channel.ts";
import { timeCall } from "../measure.ts";
import { MAX_REPEATS, profiled, undisturbed, unobserved } from "../observer.ts";
import { session } from "../session.ts";
import { blank, profile } from "./benchmark.ts";
import { plot } from "./output.ts";
import { compareOutcomes, type Outcome, readOutcome } from "./trials.ts";

export interface TimedOptions {
  /** The variants do the same work, so each result is checked against the first variant's of the same step. */
  readonly compare?: boolean;
  /** How far a float may differ, as a share of its own size plus the typical size. The dtypes set its default. */
  readonly tolerance?: number;
  /**
   * Runs this many steps in a row, each with its number from 0, and takes their mean. The wait for a GPU takes a
   * millisecond or more, which a training loop does not pay at each step.
   */
  readonly steps?: number;
}

interface Watch {
  calls: number;
  firstCall: number | null;
  samples: number[];
  agreement: Agreement | null;
}

interface Chart {
  /** The first is the baseline. */
  readonly variants: Map<string, Watch>;
  /** The baseline's results, by step. */
  readonly expected: Map<number, Outcome>;
}

const charts = new Map<string, Chart>();
/** The first calls compile, and the next is the first of the steady state. */
const WARM_CALLS = 2;
const PROFILE_EVERY = 10;
/** Which of those calls finds for how long the GPU is at work. */
const COARSE_TURN = 7;
const RECENT_SAMPLES = 200;

function reportWatch(title: string, variant: string, { samples, firstCall, agreement }: Watch): void {
  const measured = { time: samples.length > 0 ? spreadOf(samples) : null, firstCall, agreement };
  report({ type: "measurement", measurement: { ...blank(title, String(variant), session.device), ...measured } });
}

async function checkResult(
  chart: Chart,
  watch: Watch,
  call: number,
  result: unknown,
  tolerance?: number,
): Promise<void> {
  const outcome = { ...(await unobserved(() => readOutcome(result, []))), held: [] };
  check(
    outcome.outputs.length > 0,
    "timed(): with compare, the step must return a tensor or a number, such as its loss",
  );
  const [[baselineName, baseline]] = chart.variants;
  if (watch === baseline) return void chart.expected.set(call, outcome);
  const expected = chart.expected.get(call);
  check(
    expected !== undefined,
    `timed(): with compare, "${baselineName}" must run each step first, and with compare too`,
  );
  const { agrees, error } = compareOutcomes(expected, outcome, tolerance);
  const before = watch.agreement ?? { agrees: true, error: 0 };
  watch.agreement = {
    agrees: agrees && before.agrees,
    error: error === null || before.error === null ? null : Math.max(error, before.error),
  };
}

/**
 * Runs one step of a loop, waits for the device, and adds its time to a live chart and to the Benchmarks panel. Each
 * variant's first two calls count as warming up, and up to two in ten of its first 200 are profiled instead of timed.
 *
 * ```ts
 * const loss = await timed("Step time", "compiled", () => trainStep(x, y));
 * ```
 */
export async function timed<T>(
  title: string,
  variant: string,
  step: (index: number) => T | Promise<T>,
  options: TimedOptions = {},
): Promise<T> {
  check(typeof step === "function", "timed(chart, variant, step) takes two names and a function");
  const { steps = 1 } = options;
  check(Number.isInteger(steps) && steps >= 1, () => `timed(): steps must be a whole number from 1, but is ${steps}`);
  const chart = charts.get(String(title)) ?? { variants: new Map<string, Watch>(), expected: new Map() };
  charts.set(String(title), chart);
  const watch = chart.variants.get(String(variant)) ?? { calls: 0, firstCall: null, samples: [], agreement: null };
  chart.variants.set(String(variant), watch);
  const call = watch.calls++;
  // The chart lists a variant while it still compiles.
  if (call === 0) {
    plot(title, [], { [variant]: [] }, { xLabel: "step", yLabel: "ms" });
    reportWatch(title, variant, watch);
  }

  let result: T | undefined;
  let index = 0;
  const next = (): T | Promise<T> => {
    const number = index++;
    return options.steps ? step(number) : (step as () => T | Promise<T>)();
  };
  const [label, run] = [`${title}: ${variant}`, bindContext(next)];
  const runUpTo = async (end: number): Promise<void> => {
    while (index < end) result = await run();
  };
  const turn = call < PROFILE_EVERY * MAX_REPEATS ? call % PROFILE_EVERY : undefined;
  const isCoarse = turn === COARSE_TURN && session.device !== "cpu";
  if (turn === WARM_CALLS || isCoarse) {
    // A profile is of one step.
    if (steps > 1) await undisturbed(() => timeCall(() => runUpTo(steps - 1), session.device));
    result = await (isCoarse ? profiled(label, session.device, run, true) : profile(label, run));
  } else {
    const count = call === 0 ? 1 : steps;
    const milliseconds = (await undisturbed(() => timeCall(() => runUpTo(count), session.device))) / count;
    if (count < steps) await undisturbed(() => runUpTo(steps));
    watch.firstCall ??= milliseconds;
    if (call > WARM_CALLS) {
      watch.samples = [...watch.samples.slice(1 - RECENT_SAMPLES), milliseconds];
      plot(title, call * steps, { [variant]: milliseconds });
    }
  }
  if (options.compare) await checkResult(chart, watch, call, result, options.tolerance);
  reportWatch(title, variant, watch);
  return result as T;
}

/** The variant of a chart of `timed` whose median is the least so far, among those whose results do not differ. */
export function fastest(title: string): string {
  const medians = [...(charts.get(String(title))?.variants ?? [])]
    .filter(([, { samples, agreement }]) => samples.length > 0 && agreement?.agrees !== false)
    .map(([name, { samples }]) => ({ name, median: spreadOf(samples).median }));
  check(
    medians.length > 0,
    `fastest(): timed() has no times under "${title}" yet. A variant's first three calls give none`,
  );
  return medians.reduce((best, next) => (next.median < best.median ? next : best)).name;
}

/** Adds times that a script has taken itself, in milliseconds, to the Benchmarks panel. */
export function addTimes(
  title: string,
  variant: string,
  samples: readonly number[],
  at?: { size: number; sizeLabel: string },
): void {
  check(
    samples?.length > 0 && samples.every((time) => time >= 0),
    "addTimes(title, variant, samples) takes a list of milliseconds",
  );
  const place = at && { size: Number(at.size), sizeLabel: String(at.sizeLabel) };
  const measurement = {
    ...blank(String(title), String(variant), session.device),
    ...place,
    time: spreadOf([...samples]),
  };
  report({ type: "measurement", measurement });
}
