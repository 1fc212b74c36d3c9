/** Reports what the engine does while a script runs: its programs, its memory and the time of its kernels. */
import { startProfile, stopProfile } from "../torch/api/inspect.ts";
import { subscribe } from "../core/events.ts";
import { spreadOf } from "../core/timing.ts";
import { stats } from "../index.ts";
import { type DeviceName, type KernelTiming, LIMITS, type Profile, type ProgramArtifact } from "../protocol/index.ts";
import { planListeners } from "../torch/distributed/plan.ts";
import { flush, report, reportLater, track } from "./channel.ts";
import { print } from "./console.ts";
import { describeDevice } from "./measure.ts";
import { programReports } from "./program-reports.ts";
import { session } from "./session.ts";
import { averageTimings } from "./statistics.ts";
import { reportTuning } from "./tuning.ts";

const TICK_MILLISECONDS = 100;
export const MAX_REPEATS = 20;
/** Timing every launch slows a run down, so only its start is profiled unasked. */
const OPENING = { label: "Start of the script", milliseconds: 3000, launches: 10_000 };

let undescribed: (() => ProgramArtifact)[] = [];
let programs = 0;
let started = 0;
let lastTick = 0;
let opening = false;
/** When the open profile first saw work, and the launches before it. */
let firstWork: number | undefined;
let launchesBefore = 0;
/** A script that profiles nothing itself gets a profile of this many graphs that it compiles late. */
let reopenings = 4;
let openingLabel = OPENING.label;
/** A device that the script may turn to. Its first launches come before anyone knows, so it is profiled from the start. */
let standby: DeviceName | undefined;
let profiling = false;
let quiet = 0;
let blind = 0;

/** The last profiles under each label, as long as they had the same launches. */
const repeats = new Map<string, (readonly KernelTiming[])[]>();

function combine(label: string, method: string, timings: readonly KernelTiming[]): Profile {
  const isSame = (other: readonly KernelTiming[]): boolean =>
    other.length === timings.length &&
    other.every(({ kernel, bytes }, index) => kernel === timings[index].kernel && bytes === timings[index].bytes);
  const all = [...(repeats.get(label)?.filter(isSame) ?? []), timings].slice(-MAX_REPEATS);
  if (repeats.has(label) || repeats.size < LIMITS.profiles) repeats.set(label, all);
  if (all.length === 1) return { label, method, timings };
  return { label, method: `${method}, as the mean of ${all.length} calls`, timings: averageTimings(all) };
}

function closeProfile(label: string, device: DeviceName): Promise<unknown> {
  const stopped = stopProfile(device);
  reportLater(
    stopped.then(({ method, timings }) => {
      if (timings.length === 0) return [];
      return [{ type: "profile", profile: combine(label, method, timings.slice(0, LIMITS.profileLaunches)) }];
    }),
  );
  return stopped;
}

async function closeOpeningProfile(label = openingLabel): Promise<void> {
  if (!opening) return;
  opening = false;
  if (standby) void stopProfile(standby);
  standby = undefined;
  await closeProfile(label, session.device);
}

/** Loading data and compiling can take all of the opening, which would leave the kernels that matter with no times. */
function profileNewGraph(): void {
  firstWork = undefined;
  if (opening || reopenings === 0) return;
  reopenings--;
  [opening, openingLabel, launchesBefore] = [true, "After a compile", stats(session.device).dispatches];
  startProfile(session.device);
}

/** The caller starts and stops profiles itself from now on, and the script's own are parts of those. */
export function takeOverProfiles(): void {
  void closeOpeningProfile();
  reopenings = 0;
  profiling = true;
}

export const observeAlso = (device: DeviceName): void =>
  void (standby = device === session.device ? undefined : device);

/** From here on, times and memory are those of this device. */
export function moveObserver(device: DeviceName): void {
  if (device === session.device) return;
  if (opening) void stopProfile(session.device);
  else if (started > 0 && !profiling && quiet === 0) {
    opening = true;
    startProfile(device);
  }
  [session.device, standby, firstWork, launchesBefore] = [device, undefined, undefined, 0];
  report({ type: "device", device: describeDevice(device) });
}

/** Of the programs that have been described, by the kernel's id. */
export const kernelNames = new Map<number, string>();

export function noteKernels(program: ProgramArtifact): ProgramArtifact {
  for (const { id, name } of program.kernels) kernelNames.set(id, name);
  return program;
}

function publish(): void {
  const due = undescribed;
  undescribed = [];
  if (due.length > 0) report(...due.flatMap((describe) => programReports(noteKernels(describe()))));
  const { bytes_allocated: bytes, peak_bytes_allocated: peak } = stats(session.device);
  report({ type: "memory", seconds: (performance.now() - started) / 1000, bytes, peak });
  flush();
  lastTick = performance.now();
}

const isTickDue = (): boolean => started > 0 && quiet === 0 && performance.now() - lastTick > TICK_MILLISECONDS;

/** Called between the steps of a script. */
export async function tick(): Promise<void> {
  if (!isTickDue()) return;
  publish();
  const { dispatches } = stats(session.device);
  if (dispatches > launchesBefore) firstWork ??= lastTick;
  const long = lastTick - (firstWork ?? lastTick) > OPENING.milliseconds;
  if (long || dispatches > launchesBefore + OPENING.launches) await closeOpeningProfile();
}

const startTimer = setTimeout.bind(globalThis);

/** A script may stay in one call for long, as in `generate`, and its programs are wanted meanwhile. */
function publishSoon(): void {
  startTimer(() => {
    if (undescribed.length === 0) return;
    track(tick());
    publishSoon();
  }, 5 * TICK_MILLISECONDS);
}

export function startObserving(): void {
  started = performance.now();
  planListeners.add((plan) => report({ type: "sharding", plan }));
  subscribe((event) => {
    if (event.type === "program" && event.mode === "compiled") profileNewGraph();
    if (event.type === "notice") report({ type: "notice", notice: event.notice });
    else if (event.type === "autotune") reportTuning(event);
    else if (blind > 0) return;
    else if (++programs <= LIMITS.programs) {
      if (undescribed.push(() => event.describe()) === 1) publishSoon();
    } else if (programs === LIMITS.programs + 1)
      print("warn", [`Only the first ${LIMITS.programs} programs are shown.`]);
  });
  publish();
  startProfile(session.device);
  if (standby) startProfile(standby);
  opening = true;
}

export async function finishObserving(): Promise<void> {
  if (started === 0) return;
  publish();
  await closeOpeningProfile(openingLabel === OPENING.label ? "Whole script" : openingLabel);
}

/** Describes now what would wait for the next tick. */
export const catchUp = (): void => void (started > 0 && publish());

/** Keeps the observer's own work out of a measurement. */
export async function undisturbed<T>(work: () => Promise<T>): Promise<T> {
  reopenings = 0;
  await closeOpeningProfile();
  quiet++;
  try {
    return await work();
  } finally {
    quiet--;
    await tick();
  }
}

/** For work that is not the script's own, whose thousands of kernels nobody would read. */
export async function unobserved<T>(work: () => Promise<T>): Promise<T> {
  blind++;
  try {
    return await undisturbed(work);
  } finally {
    blind--;
  }
}

/** The last times under each label. */
const busyTimes = new Map<string, readonly number[]>();

/** Ends a coarse profile of some steps, and reports the median step's time on the device so far. */
export async function closeCoarseProfile(label: string, device: DeviceName, steps = 1): Promise<void> {
  const { timings } = await stopProfile(device);
  const time = timings.reduce((sum, { duration }) => sum + duration, 0) / steps;
  const times = [...(busyTimes.get(label) ?? []), time].slice(-MAX_REPEATS);
  if (busyTimes.has(label) || busyTimes.size < LIMITS.profiles) busyTimes.set(label, times);
  report({ type: "busy", label, milliseconds: spreadOf(times).median });
}

/** Inside another profile, the work is a part of that one. */
export function profiled<T>(
  label: string,
  device: DeviceName,
  work: () => T | Promise<T>,
  isCoarse = false,
): Promise<T> {
  return undisturbed(async () => {
    if (profiling) return work();
    profiling = true;
    startProfile(device, isCoarse);
    try {
      return await work();
    } finally {
      profiling = false;
      await (isCoarse ? closeCoarseProfile : closeProfile)(label, device);
    }
  });
}
