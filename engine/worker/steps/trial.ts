/** Times or profiles a script's step inside its own loop, and keeps its first losses or outputs. */
import type { Output } from "../../core/compare.ts";
import { StateError } from "../../core/errors.ts";
import { position, subscribe } from "../../core/events.ts";
import { modes, release, retain, store, type Tensor } from "../../host/index.ts";
import { reset_peak_memory_stats, stats, synchronize } from "../../index.ts";
import { type KernelTiming, LIMITS, STEP_PROFILE, type Trial, type Watch } from "../../protocol/index.ts";
import { startProfile, stopProfile } from "../../torch/api/inspect.ts";
import { withModes } from "../../torch/tensor/blocks.ts";
import { report } from "../channel.ts";
import { closeCoarseProfile, takeOverProfiles } from "../observer.ts";
import { session } from "../session.ts";
import { isSteady, type Lap, type LapPlan, nextPlan, timeOf } from "./laps.ts";
import { Stalls } from "./stalls.ts";
import { Ending, type Watcher } from "./watcher.ts";

/** The first two compile, and the third is the first of the steady state. */
const WARM_STEPS = 3;
/** A wrong gradient takes a few updates to show in the loss. */
const COMPARED_STEPS = { training: 12, inference: 2 };
const SAMPLED_VALUES = 20_000;
/** A GPU's lap may end with a wait, of up to 1 ms. The CPU's has only the clock's 0.1 ms to hide. */
const LAP_MILLISECONDS = { gpu: 60, cpu: 20 };
const PROFILE = { steps: 20, milliseconds: 1000 };
const COARSE_PROFILE = { steps: 7, milliseconds: 200 };
const REPORT_MILLISECONDS = 250;
const TUNING_QUIET_MILLISECONDS = 1500;
const MOST_UNPAUSED_STEPS = 200;

const NO_PAUSE = "Its loop is in a function that is not async, so the GPU cannot be timed. Make that function async.";

async function sampleOf(tensor: Tensor): Promise<Output> {
  const { dtype } = tensor;
  const read = withModes({ capture: undefined }, () => tensor.array());
  release(tensor);
  const all: ArrayLike<number | bigint> = await read;
  const count = Math.min(all.length, SAMPLED_VALUES);
  return {
    dtype,
    values: Float64Array.from({ length: count }, (_, at) => Number(all[Math.floor((at * all.length) / count)])),
  };
}

/** Takes the laps that it asks for. */
type Course = Generator<LapPlan, void, Lap>;

const drained = (steps: number): LapPlan => ({ steps, flows: false });

export class TrialWatcher extends Ending implements Watcher {
  wantsPause = false;
  private readonly course: Course;
  private readonly stalls: Stalls | undefined;
  private readonly laps: Lap[] = [];
  private readonly profiles: ReturnType<typeof stopProfile>[] = [];
  private readonly coarseProfiles: Promise<void>[] = [];
  private readonly outputs: Promise<Output[]>[] = [];
  private unread: (readonly Tensor[])[] = [];
  private isInStep = false;
  private warmUp: Lap | undefined;
  private lap: { plan: LapPlan; steps: number; start?: number; built: number };
  /** Settles when the device has done the last lap. */
  private lastLapDone: Promise<void> | undefined;
  private peakBytes = 0;
  /** When `max-autotune` last chose, and whether it has more to choose. */
  private readonly tuning = { time: 0, isUnfinished: false };

  constructor(
    private readonly watch: Extract<Watch, { step: unknown }>,
    private readonly site: number,
  ) {
    super();
    this.stalls = watch.task === "time" ? new Stalls() : undefined;
    this.course = watch.task === "profile" ? this.profile() : this.time();
    this.lap = { plan: this.course.next().value as LapPlan, steps: 0, built: 0 };
    this.tuning.isUnfinished = watch.tunes ?? false;
    if (!watch.tunes) return;
    subscribe((event) => {
      if (event.type === "autotune")
        Object.assign(this.tuning, { time: performance.now(), isUnfinished: event.done < event.total });
    });
  }

  beginCall(_name: string, _parameters: number, grad: boolean): void {
    const { kind } = this.watch.step;
    this.isInStep = kind === "inference" && position.site === this.site;
    if (kind === "training" ? grad : this.isInStep) this.lap.start ??= performance.now();
  }

  endCall(outputs: readonly Tensor[]): boolean {
    if (!this.isInStep) return false;
    const { repeats } = this.watch.step;
    if (repeats && modes().capture)
      this.end(new StateError("It calls its compiled function too seldom. Call it in a loop."));
    else this.comeRound(outputs);
    return repeats && !this.isDone;
  }

  backward(loss: Tensor): void {
    if (this.watch.step.kind === "training" && position.site === this.site) this.comeRound([loss]);
  }

  async pause(): Promise<void> {
    this.wantsPause = false;
    this.stalls?.forgetRead();
    const [earlier, done] = [this.lastLapDone, synchronize(session.device)];
    this.lastLapDone = done;
    await (this.lap.plan.flows ? earlier : done);
    this.endLap();
  }

  async finish(): Promise<void> {
    this.isDone = true;
    if (this.wantsPause && this.laps.length === 0 && this.lap.steps > this.lap.plan.steps)
      throw new StateError(NO_PAUSE);
    if (this.laps.length === 0)
      throw new StateError(`Its loop is too short: timing takes ${WARM_STEPS + 1} steps or more.`);
    this.readOutputs();
    await Promise.all([this.lastLapDone, ...this.coarseProfiles]);
    const parts = await Promise.all(this.profiles);
    if (parts.length > 0) {
      let clock = 0;
      const timings = parts.flatMap((part): KernelTiming[] => {
        const offset = clock - (part.timings.at(0)?.start ?? 0);
        const moved = part.timings.map((timing) => ({ ...timing, start: timing.start + offset }));
        clock = moved.reduce((end, { start, duration }) => Math.max(end, start + duration), clock);
        return moved;
      });
      const profile = {
        label: STEP_PROFILE,
        method: parts[0].method,
        timings: timings.slice(0, LIMITS.profileLaunches),
      };
      report({ type: "profile", profile });
    }
    report({ type: "trial", trial: { ...this.figures(), outputs: await Promise.all(this.outputs) } });
  }

  private get lapMilliseconds(): number {
    return LAP_MILLISECONDS[session.device === "cpu" ? "cpu" : "gpu"];
  }

  private figures(): Trial {
    const time = timeOf(this.laps, this.lapMilliseconds);
    const { steps, milliseconds } = this.warmUp as Lap;
    const profiledSteps = this.profiles.length > 0 ? this.laps.reduce((sum, lap) => sum + lap.steps, 0) : 0;
    const stalls = this.stalls?.perStep() ?? [];
    const firstCall = Math.max(0, milliseconds - steps * time.median);
    return { time, firstCall, peakBytes: this.peakBytes, outputs: [], profiledSteps, stalls };
  }

  private *time(): Course {
    this.warmUp = yield drained(WARM_STEPS);
    reset_peak_memory_stats(session.device);
    this.stalls?.forgetLap();
    let [plan, wasFlowing, reported] = [drained(1), false, 0];
    while (!isSteady(this.laps, this.lapMilliseconds)) {
      const lap = yield plan;
      // The stalls of a loop that never stops compiling are those of its last lap.
      this.stalls?.endLap(lap.steps, lap.isCold || this.laps.at(-1)?.isCold);
      // One that began with an empty queue and ended with a full one, or the reverse, is off by what was in it.
      const isFair = plan.flows === wasFlowing || session.device === "cpu";
      wasFlowing = plan.flows;
      if (!isFair && !lap.isCold) continue;
      this.laps.push(lap);
      plan = nextPlan(plan, lap, this.lapMilliseconds);
      this.peakBytes = stats(session.device).peak_bytes_allocated;
      if (performance.now() - reported < REPORT_MILLISECONDS) continue;
      reported = performance.now();
      report({ type: "trial", trial: this.figures() });
    }
  }

  /** A profile for each lap, since the script may end in the middle of one. */
  private *profile(): Course {
    this.warmUp = yield drained(WARM_STEPS);
    takeOverProfiles();
    const total = { steps: 0, milliseconds: 0, launches: 0 };
    const { dispatches } = stats(session.device);
    const hasRoom = (): boolean => total.launches * (total.steps + 1) < (total.steps * LIMITS.profileLaunches) / 2;
    do {
      startProfile(session.device);
      const lap = yield drained(1);
      this.profiles.push(stopProfile(session.device));
      this.laps.push(lap);
      total.steps += lap.steps;
      total.milliseconds += lap.milliseconds;
      total.launches = stats(session.device).dispatches - dispatches;
    } while (total.steps < PROFILE.steps && total.milliseconds < PROFILE.milliseconds && hasRoom());
    if (session.device !== "cpu") yield* this.profileCoarsely();
  }

  /** A kernel that is timed alone has a warm cache and no neighbours. This finds what they take together. */
  private *profileCoarsely(): Course {
    for (let time = 0; this.coarseProfiles.length < COARSE_PROFILE.steps && time < COARSE_PROFILE.milliseconds;) {
      startProfile(session.device, true);
      const lap = yield drained(1);
      this.coarseProfiles.push(closeCoarseProfile(STEP_PROFILE, session.device, lap.steps));
      time += lap.milliseconds;
    }
  }

  private comeRound(results: readonly Tensor[]): void {
    if (this.isDone) return;
    const { kind } = this.watch.step;
    // Outputs are large, and go before memory is measured. Losses are read at the end, off the clock.
    if (kind === "inference") this.readOutputs();
    if (this.outputs.length + this.unread.length < COMPARED_STEPS[kind]) {
      for (const tensor of results) store(retain(tensor));
      this.unread.push(results);
    }
    this.lap.start ??= performance.now();
    if (++this.lap.steps < this.lap.plan.steps) return;
    if (session.device === "cpu") this.endLap();
    else if (this.lap.steps > this.lap.plan.steps + MOST_UNPAUSED_STEPS) this.end(new StateError(NO_PAUSE));
    else this.wantsPause = true;
  }

  private readOutputs(): void {
    for (const tensors of this.unread.splice(0)) this.outputs.push(Promise.all(tensors.map(sampleOf)));
  }

  private endLap(): void {
    const [now, built] = [performance.now(), stats(session.device).kernels_built];
    const { steps, start = now } = this.lap;
    const isTuning =
      this.tuning.isUnfinished || (this.tuning.time > 0 && now - this.tuning.time < TUNING_QUIET_MILLISECONDS);
    const next = this.course.next({ steps, milliseconds: now - start, isCold: isTuning || built > this.lap.built });
    if (next.done) this.end();
    else this.lap = { plan: next.value, steps: 0, start: performance.now(), built };
  }
}
