/** What "Speed it up" measured. It is kept with a project's results, and travels in links. */
import { z } from "zod";
import { agreement, device, deviceName, spread } from "../sandbox/messages.ts";

const text = z.string().max(300);
const prose = z.string().max(10_000);
const site = z.object({ file: text, line: z.number().int() });

/** At `start` of the file as it was measured, `old` gives way to `text`. */
const edit = z.object({ file: text, start: z.number().int().nonnegative(), old: prose, text: prose });

const rung = z.object({
  name: text,
  /** What it changes: lines, the device in the settings, or whether the kept kernels run. */
  edits: z.array(edit).max(500),
  setting: deviceName.optional(),
  withKernels: z.boolean().optional(),
  device: device.nullable(),
  time: spread.nullable(),
  firstCall: z.number().nullable(),
  peakBytes: z.number().nullable(),
  /** With the first rung's losses or outputs. */
  agreement: agreement.nullable(),
  failure: prose.nullable(),
  note: text.optional(),
});

const finding = z.object({
  kind: z.enum(["read", "break", "recompile", "attention", "ceiling", "width"]),
  site,
  /** Of each step, or for a recompile of the steps that were watched. */
  milliseconds: z.number(),
  text: prose,
});

export const ladder = z.object({
  /** The hash of the files that were measured. */
  code: text,
  kind: z.enum(["training", "inference"]),
  site,
  repeats: z.boolean(),
  rungs: z.array(rung).min(1).max(32),
  /** One step of the first rung. */
  parts: z.array(z.object({ name: text, milliseconds: z.number().nonnegative() })).max(16),
  findings: z.array(finding).max(16),
});

export type Edit = z.infer<typeof edit>;
export type Rung = z.infer<typeof rung>;
export type Finding = z.infer<typeof finding>;
export type Ladder = z.infer<typeof ladder>;

/** The plainest of the fastest rungs whose results do not differ. It is the first, unless one beats that beyond the noise. */
export function bestOf({ rungs }: Ladder): Rung {
  const [first] = rungs;
  const better = rungs.filter(
    ({ time, agreement: verdict }) => time && first.time && verdict?.agrees !== false && time.high < first.time.low,
  );
  const fastest = better.toSorted((a, b) => (a.time?.median ?? 0) - (b.time?.median ?? 0)).at(0)?.time;
  return better.find(({ time }) => time && fastest && time.median <= fastest.high) ?? first;
}

/** The time of a full bar. One slow variant must not shrink all the others to nothing, so its bar is cut. */
export const longestBar = (medians: readonly number[]): number =>
  Math.min(Math.max(...medians), 4 * (medians[0] || Infinity));

export function headlineOf(measured: Ladder): string {
  const [[first], best] = [measured.rungs, bestOf(measured)];
  if (!first.time || !best.time) return "Nothing was timed";
  if (best !== first) return `${(first.time.median / best.time.median).toFixed(2)}× as fast: ${best.name}`;
  const isWhole = measured.rungs.every(({ time, failure }) => time ?? failure);
  return isWhole ? "No variant beats the script as written" : "Stopped before a faster variant was found";
}

export const describeStep = ({ kind, repeats }: Ladder): string =>
  kind === "training"
    ? "The training step"
    : repeats
      ? "The model's call, repeated,"
      : "The loop around the model's call";
