/** "Speed it up": finds a script's step, profiles it, and times each variant in a sandbox of its own. */
import {
  type Agreement,
  compareOutputs,
  type DeviceReport,
  type Failure,
  type Step,
  type Spread,
  STEP_PROFILE,
  toleranceFor,
  type Trial,
  type Watch,
} from "../../engine/protocol/index.ts";
import { buildCatalog, describeSite } from "../analysis/catalog.ts";
import { unique } from "../analysis/collections.ts";
import { PYTHON_CAN_WAIT } from "../python/load.ts";
import { measureCeilings, run, warmUp } from "../sandbox/runner.ts";
import { type Watched, type WatchOptions, watchScript } from "../sandbox/watch.ts";
import { entryOf, hashFiles, languageOf, type ProjectDocument } from "../share/document.ts";
import { ceilingsOf, recallCeilings, useDevices } from "../store/devices.ts";
import { notify } from "../store/notices.ts";
import { useProject } from "../store/project.ts";
import { keepOwnResults } from "../store/results.ts";
import { type Run, useRun } from "../store/run.ts";
import { useSpeedup } from "../store/speedup.ts";
import { showPanel } from "../store/view.ts";
import { formatTime, messageOf } from "../ui/format.ts";
import { applyEdits, movedLine } from "./edits.ts";
import { findingsOf, partsOf } from "./findings.ts";
import type { Ladder, Rung } from "./ladder.ts";
import { mask, type Subject } from "./source-text.ts";
import { type Variant, variantsOf } from "./variants.ts";

/** A variant is given up after this long, or after so many times the first rung's time if that is longer. */
const PATIENCE = { milliseconds: 60_000, times: 4 };
const MOST_DRIFT = 0.15;
const UNMEASURED = { device: null, time: null, firstCall: null, peakBytes: null, agreement: null, failure: null };

/** The user pressed Stop, or Run, or opened another project. */
class Stopped extends Error {}

const describe = ({ name, message }: Failure): string => (name === "StateError" ? message : `${name}: ${message}`);

function agreementOf(expected: Trial, actual: Trial, tolerance: number | undefined): Agreement | null {
  const steps = Math.min(expected.outputs.length, actual.outputs.length);
  const verdicts = expected.outputs.slice(0, steps).flatMap((outputs, step) => {
    const dtypes = [...outputs, ...actual.outputs[step]].map(({ dtype }) => dtype);
    return outputs.length > 0 ? [compareOutputs(outputs, actual.outputs[step], tolerance ?? toleranceFor(dtypes))] : [];
  });
  if (verdicts.length === 0) return null;
  const errors = verdicts.map(({ error }) => error ?? Infinity);
  const error = Math.max(...errors);
  return { agrees: verdicts.every(({ agrees }) => agrees), error: Number.isFinite(error) ? error : null };
}

function bothOf(first: Spread, last: Spread): Partial<Rung> {
  const [low, high] = [Math.min(first.low, last.low), Math.max(first.high, last.high)];
  const time = { median: (first.median + last.median) / 2, low, high, samples: first.samples + last.samples };
  if (Math.abs(first.median - last.median) < MOST_DRIFT * time.median) return { time };
  const times = `${formatTime(first.median)} at first and ${formatTime(last.median)} at last`;
  return { time, note: `As written it took ${times}, so the machine is busy and these figures are rough.` };
}

function otherDevice(document: ProjectDocument, used: DeviceReport): DeviceReport | undefined {
  const devices = useDevices.getState().devices ?? [];
  if (used.name !== "cpu") return devices.find(({ name }) => name === "cpu");
  const canWait = languageOf(document) === "typescript" || PYTHON_CAN_WAIT;
  return canWait ? devices.find(({ name, software }) => name === "webgpu" && !software) : undefined;
}

class Climb {
  private ladder: Ladder | undefined;

  constructor(private document: ProjectDocument) {}

  async run(): Promise<void> {
    const { step, subject } = await this.findStep();
    const profiled = await this.watch("Profiling the step", { task: "profile", step }, { shown: true });
    if (!profiled.trial)
      throw new Error(profiled.failure ? describe(profiled.failure) : "The step did not come again.");
    const { device, programs, sites, profiles, busy, notices, picked, size, started, files } = useRun.getState();
    const [catalog, profile] = [buildCatalog(programs, sites), profiles.find(({ label }) => label === STEP_PROFILE)];
    if (!device || !profile) throw new Error("The step launched no kernel.");
    // Another device would get another size.
    this.document = { ...this.document, settings: { ...this.document.settings, size } };
    const used = unique(profile.timings.flatMap(({ kernel }) => catalog.kernels.get(kernel)?.program ?? []));
    const variants = variantsOf(subject, {
      language: languageOf(this.document),
      calls: used.flatMap(({ calls }) => calls),
      isCompiled: used.some(({ mode }) => mode === "compiled"),
      device,
      other: otherDevice(this.document, device),
      hadGpu: picked !== "cpu",
      hasKernels: this.document.edits.some(({ kept }) => kept),
    });
    const all: Variant[] = [{ name: "as written", edits: [] }, ...variants];
    const rungs = all.map(({ name, edits, setting, withKernels }) => ({
      name,
      edits,
      setting,
      withKernels,
      ...UNMEASURED,
    }));
    useSpeedup.setState({ venue: { device, size, started, files } });
    const { kind, repeats, file, line } = step;
    this.show({ code: hashFiles(files), kind, repeats, site: { file, line }, rungs, parts: [], findings: [] });

    const start = Date.now();
    const baseline = await this.time(0, all[0], step, Infinity);
    if (!baseline) throw new Error(this.ladder?.rungs[0].failure ?? "");
    const patience = Math.max(PATIENCE.milliseconds, PATIENCE.times * (Date.now() - start));
    if (!recallCeilings(device)) {
      useSpeedup.setState({ activity: "Measuring the device's ceilings" });
      if (!(await measureCeilings(device))) throw new Stopped();
    }
    const evidence = {
      catalog,
      profile,
      steps: profiled.trial.profiledSteps,
      stalls: baseline.stalls,
      notices,
      milliseconds: baseline.time.median,
      busy: busy.find(({ label }) => label === STEP_PROFILE)?.milliseconds,
      ceilings: ceilingsOf(device),
    };
    this.show({ parts: partsOf(evidence), findings: findingsOf(evidence) });

    const isRepeatable = agreementOf(baseline, profiled.trial, undefined)?.agrees !== false;
    for (const [index, variant] of variants.entries()) {
      const trial = await this.time(index + 1, variant, step, patience);
      if (trial) this.showRung(index + 1, this.judge(baseline, trial, variant, isRepeatable));
    }
    // The variants took turns, so a change in the machine's load would pass for a gain. This shows any.
    const again = variants.length > 0 && (await this.watch("Timing it as written again", { task: "time", step })).trial;
    if (again) this.showRung(0, bothOf(baseline.time, again.time));
  }

  private judge(baseline: Trial, trial: Trial, variant: Variant, isRepeatable: boolean): Partial<Rung> {
    if (!isRepeatable) return { note: "Two runs of the script as written differ, so its results cannot be compared." };
    const agreement = agreementOf(baseline, trial, variant.tolerance);
    const mayDraw = variant.setting && languageOf(this.document) === "python" && agreement?.agrees === false;
    return { agreement, ...(mayDraw && { note: "As in PyTorch, a seed gives other random numbers on each device." }) };
  }

  private async findStep(): Promise<{ step: Step; subject: Subject }> {
    const { files } = this.document;
    const mayTrain = Object.values(files).some((text) => /\bbackward\(/.test(mask(text, languageOf(this.document))));
    const { step, sites, failure } = await this.watch("Finding the step", { task: "find", mayTrain });
    if (!step) {
      const place = describeSite(failure?.trace[0]);
      throw new Error(`${failure ? describe(failure) : "No step was found."}${place && ` (${place})`}`);
    }
    const isKnown = (site: number): boolean => Boolean(sites[site]?.line);
    const calls = step.calls.filter(({ site }) => isKnown(site)).map(({ site, name }) => ({ ...sites[site], name }));
    const backwards = step.backwards.filter(isKnown).map((site) => sites[site]);
    if (!isKnown(step.site)) throw new Error("Its step is not in one of the project's files.");
    const { file, line } = sites[step.site];
    return {
      step: { kind: step.kind, repeats: step.repeats, file, line },
      subject: { files, entry: entryOf(this.document), calls, backwards },
    };
  }

  private async time(index: number, variant: Variant, step: Step, patience: number): Promise<Trial | undefined> {
    const { files, settings, edits } = this.document;
    const document = {
      ...this.document,
      files: applyEdits(files, variant.edits),
      settings: { ...settings, device: variant.setting ?? settings.device },
      edits: variant.withKernels ? edits : [],
    };
    const onTrial = ({ time, firstCall, peakBytes }: Trial, device: DeviceReport): void =>
      this.showRung(index, { time, firstCall, peakBytes, device });
    useSpeedup.setState({ current: index });
    const task = {
      task: "time",
      step: { ...step, line: movedLine(files, variant.edits, step) },
      tunes: variant.tunes,
    } as const;
    const { trial, failure, usedKernels } = await this.watch(`Timing ${variant.name}`, task, {
      document,
      patience,
      onTrial,
    });
    const isUnfit = variant.withKernels && !usedKernels;
    if (trial && !failure && !isUnfit) return trial;
    const fault = failure ? describe(failure).slice(0, 1000) : "None of them fits this code, size and device.";
    this.showRung(index, { ...UNMEASURED, failure: fault });
    return undefined;
  }

  private async watch(
    activity: string,
    task: Watch,
    { document = { ...this.document, edits: [] }, ...options }: WatchOptions & { document?: ProjectDocument } = {},
  ): Promise<Watched> {
    useSpeedup.setState({ activity });
    const watched = await watchScript(document, task, options);
    if (!watched) throw new Stopped();
    return watched;
  }

  private show(change: Partial<Ladder>): void {
    this.ladder = { ...this.ladder, ...change } as Ladder;
    useSpeedup.setState({ ladder: this.ladder });
  }

  private showRung(index: number, change: Partial<Rung>): void {
    this.show({ rungs: this.ladder?.rungs.map((rung, at) => (at === index ? { ...rung, ...change } : rung)) });
  }
}

let latest: Climb | undefined;

export async function climb(files = useProject.getState().document.files): Promise<void> {
  const { id } = useProject.getState();
  const document = { ...useProject.getState().document, files };
  const language = languageOf(document);
  if (Object.values(document.files).some((text) => /\b(timed|play\.benchmark)\(/.test(mask(text, language)))) {
    notify("info", "This script times variants of its own, so it runs as it is.");
    return run();
  }
  const own = (latest = new Climb(document));
  showPanel("speedup");
  useSpeedup.setState({ ladder: undefined, problem: null, current: -1 });
  const started = Date.now();
  let problem: string | null = null;
  let status: Run["status"] = "finished";
  try {
    await own.run();
  } catch (error) {
    if (!(error instanceof Stopped)) problem = messageOf(error);
    status = problem === null ? "stopped" : "failed";
  }
  if (latest !== own || useProject.getState().id !== id) return;
  useSpeedup.setState({ activity: null, problem, current: -1, ending: { status, started, ended: Date.now() } });
  keepOwnResults(useProject.getState());
  warmUp();
}
