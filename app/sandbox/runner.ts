/** Gives jobs to sandboxes, one at a time, and brings their reports to the stores. */
import {
  type DeviceReport,
  type Failure,
  fileOfEdit,
  type KernelEdit,
  type RaceResult,
  type Report,
  type RunJob,
} from "../../engine/protocol/index.ts";
import { raiseCeilings } from "../analysis/roofline.ts";
import { PYTHON_CAN_WAIT } from "../python/load.ts";
import { numberLines } from "../python/script.ts";
import { type DataFile, entryOf, LANGUAGES, languageOf, type ProjectDocument } from "../share/document.ts";
import { keepPythonOffline } from "../shell/offline.ts";
import { applyReports } from "../store/apply-reports.ts";
import { refreshDataFiles } from "../store/data-files.ts";
import {
  ceilingsOf,
  chooseDevice,
  isSizedByMeasure,
  NO_JSPI,
  recallCeilings,
  recordCeilings,
  useDevices,
} from "../store/devices.ts";
import { notify } from "../store/notices.ts";
import { argumentsOf, currentLanguage, type ProjectState, useProject } from "../store/project.ts";
import { IDLE_RACE, useRace } from "../store/race.ts";
import { keepOwnResults } from "../store/results.ts";
import { EMPTY_RUN, type Run, usePreviousRun, useRun } from "../store/run.ts";
import { carrySelection, select } from "../store/selection.ts";
import { useShownPlan } from "../store/shown-plan.ts";
import { IDLE_SPEEDUP, useSpeedup } from "../store/speedup.ts";
import { leaveRoom } from "../store/storage.ts";
import { recallTuning, recordTuning } from "../store/tuning.ts";
import { bringForward, showPanel, usePreferences, useView } from "../store/view.ts";
import { messageOf } from "../ui/format.ts";
import { offerFile } from "../ui/offer-file.ts";
import { Sandbox, type SandboxOptions, takeSandbox, warmSandbox } from "./sandbox.ts";
import { filesAreSaved, serve } from "./services.ts";
import type * as Transform from "./transform.ts";

const REDRAW_MILLISECONDS = 120;
const KEEP_MILLISECONDS = 5000;
const RUN_ON_EDIT_MILLISECONDS = 900;
const SPARE_MILLISECONDS = 500;
/** A product that passes its ceiling by less may only have a better shape. */
const BUSY_LEAD = 1.25;
/** A run's first result brings its panel to the front. */
const PANEL_OF: Partial<Record<Report["type"], string>> = {
  points: "charts",
  picture: "charts",
  measurement: "benchmarks",
  table: "benchmarks",
  sharding: "distributed",
};

let active: Sandbox | undefined;
/** Tells the job that had the active sandbox that it has lost it. */
let onRelease: (() => void) | undefined;
let pending: Report[] = [];
let redraw: ReturnType<typeof setTimeout> | undefined;
let lastKept = 0;
let rerun: ReturnType<typeof setTimeout> | undefined;
/** The project that the user has run by hand. Only that one may run on edit. */
let trusted: string | undefined;

const bootOptions = (language = currentLanguage()): SandboxOptions => ({
  appleProfile: useProject.getState().document.settings.device === "mps",
  language,
});

function flush(): void {
  clearTimeout(redraw);
  redraw = undefined;
  if (pending.length > 0) useRun.setState((run) => applyReports(run, pending));
  pending = [];
}

/** A long run's results are kept as it goes, in case the tab is closed. */
function redrawAndKeep(): void {
  flush();
  if (Date.now() - lastKept < KEEP_MILLISECONDS) return;
  lastKept = Date.now();
  keepOwnResults(useProject.getState());
}

/** Brings reports to the panels, in batches. */
export function show(reports: readonly Report[]): void {
  pending = pending.concat(reports);
  redraw ??= setTimeout(redrawAndKeep, REDRAW_MILLISECONDS);
}

export const isActive = (sandbox: Sandbox): boolean => active === sandbox;

/** `owner` is the project that the job was for. */
export function release(owner: ProjectState = useProject.getState()): void {
  const wasBusy =
    useRun.getState().status === "running" || useRace.getState().running || useSpeedup.getState().activity !== null;
  active?.dispose();
  onRelease?.();
  [active, onRelease] = [undefined, undefined];
  clearTimeout(rerun);
  flush();
  useRace.setState({ running: false });
  if (useRun.getState().status === "running") useRun.setState({ status: "stopped", ended: Date.now() });
  if (wasBusy) keepOwnResults(owner);
}

export function acquire(whenReleased?: () => void): Sandbox {
  release();
  onRelease = whenReleased;
  return (active = takeSandbox(bootOptions()));
}

let measuring: Promise<void> | undefined;

/** Once for each GPU, in a worker of its own, so that a run can wait for it. One that fails counts as slow. */
function measureGpu(device: DeviceReport): Promise<void> | undefined {
  if (!isSizedByMeasure(device) || recallCeilings(device)) return undefined;
  return (measuring ??= new Promise((resolve) => {
    const sandbox = new Sandbox(bootOptions("typescript"));
    const report = (reports: readonly Report[]): void => {
      for (const item of reports) if (item.type === "ceilings") recordCeilings(device, item.ceilings);
      if (reports.some(({ type }) => type === "finished")) resolve(sandbox.dispose());
    };
    sandbox.ready.then(
      () => sandbox.start({ type: "ceilings", device: device.name }, { report, serve }),
      () => resolve(),
    );
  }));
}

/** Also how the app learns which devices there are. */
export function warmUp(): void {
  const { ready } = warmSandbox(bootOptions());
  const isPython = currentLanguage() === "python";
  // With all that Run needs at hand, a tab outlives a new release even where it has no service worker.
  ready
    .then((devices) => {
      useDevices.setState({ devices });
      void measureGpu(chooseDevice(devices, useProject.getState().document).device);
    })
    .then<unknown>(isPython ? keepPythonOffline : loadTransform)
    .catch(() => undefined);
}

/** Gives false if it was stopped. */
export function measureCeilings(device: DeviceReport): Promise<boolean> {
  release();
  let isOver = false;
  const ended = new Promise<boolean>((resolve) => (onRelease = () => resolve(isOver)));
  // Python's spare took long to start, and is left for the next run.
  const isPython = currentLanguage() === "python";
  const sandbox = (active = isPython ? new Sandbox(bootOptions("typescript")) : takeSandbox(bootOptions()));
  const report = (reports: readonly Report[]): void => {
    for (const item of reports) {
      if (item.type === "ceilings") recordCeilings(device, item.ceilings);
      if (item.type !== "finished") continue;
      if (item.failure) notify("info", `The device's ceilings could not be measured. ${item.failure.message}`);
      isOver = true;
      release();
      warmUp();
    }
  };
  sandbox.ready.then(
    () => sandbox.start({ type: "ceilings", device: device.name }, { report, serve }),
    () => active === sandbox && release(),
  );
  return ended;
}

/** Whether the ceilings were measured at a busy moment, as the run's own kernels show. */
function hasLowCeilings({ device, programs, profiles }: Run): boolean {
  const ceilings = device ? ceilingsOf(device) : undefined;
  const raised = raiseCeilings(ceilings, programs, profiles);
  return Boolean(ceilings && raised && raised.flopsPerSecond > BUSY_LEAD * ceilings.flopsPerSecond);
}

/** Lines that wait for a GPU's values get them before the worker ends. */
async function windDown(sandbox: Sandbox): Promise<void> {
  useRun.setState({ status: "stopped", ended: Date.now() });
  keepOwnResults(useProject.getState());
  await sandbox.windDown(show);
  if (active !== sandbox) return;
  endJob();
  keepOwnResults(useProject.getState());
}

export function stop(): void {
  flush();
  const { status, previews } = useRun.getState();
  if (status === "running" && previews.length > 0 && active?.canWindDown) void windDown(active);
  else endJob();
}

function endJob(): void {
  release();
  leaveRoom().catch(() => undefined);
  const last = useRun.getState();
  const { device, programs } = last;
  if (device && programs.length > 0 && (!recallCeilings(device) || hasLowCeilings(last))) void measureCeilings(device);
  else warmUp();
}

const loadTransform = (): Promise<typeof Transform> =>
  import("./transform.ts").catch((cause: unknown) => {
    const why = "you are offline, or the site has a new release. Reload the page: your work is kept";
    throw new Error(`A part of the app could not be downloaded: ${why}.`, { cause });
  });

async function scriptOf(
  document: ProjectDocument,
  data: readonly DataFile[],
  edits: readonly KernelEdit[],
): Promise<RunJob["script"]> {
  const language = languageOf(document);
  const modules = edits.flatMap(({ replaces, edited }, index) =>
    replaces ? [[fileOfEdit(index) + LANGUAGES[language].extension, edited] as const] : [],
  );
  const [sources, entry] = [{ ...document.files, ...Object.fromEntries(modules) }, entryOf(document)];
  if (language === "typescript") {
    const besides = modules.map(([file]) => file);
    const script = (await loadTransform()).buildScript(sources, entry, besides);
    if (!script.modules.some(({ imports }) => imports.some(({ names }) => names.includes("modeling")))) return script;
    return { ...script, unedited: (await import("../examples/zoo-sources.ts")).uneditedAmong(sources) };
  }
  const files = data.map(({ name, blob }) => ({ name, blob }));
  return { entry, commandLine: argumentsOf(document), sources, data: files, ...numberLines(sources) };
}

/** Python takes a second or two to start. With a core to spare, the next one starts while this one runs. */
export function warmEarly(sandbox: Sandbox): void {
  if (sandbox.options.language !== "python" || navigator.hardwareConcurrency <= 2) return;
  setTimeout(() => active === sandbox && warmSandbox(bootOptions()), SPARE_MILLISECONDS);
}

const needsGpu = ({ replaces }: KernelEdit): boolean => replaces?.device !== "cpu";

/** A job that races an edit runs none of the kept ones. */
export async function prepare(
  sandbox: Sandbox,
  document = useProject.getState().document,
  raced?: KernelEdit,
): Promise<{ job: RunJob; device: DeviceReport }> {
  const { settings } = document;
  const onGpu = raced !== undefined && needsGpu(raced);
  if (onGpu && languageOf(document) === "python" && !PYTHON_CAN_WAIT) throw new Error(NO_JSPI);
  const [data, devices] = await Promise.all([filesAreSaved().then(refreshDataFiles), sandbox.ready]);
  useDevices.setState({ devices });
  const forced = onGpu && settings.device !== "mps";
  const wanted = forced ? { ...document, settings: { ...settings, device: "webgpu" as const } } : document;
  await measureGpu(chooseDevice(devices, wanted).device);
  const { device, size } = chooseDevice(devices, wanted);
  const kernels = document.edits.filter((edit) => edit.kept && !raced && (device.name !== "cpu" || !needsGpu(edit)));
  const script = await scriptOf(document, data, raced ? [raced] : kernels);
  const [files, tuning] = [data.map(({ name }) => name), recallTuning(device)];
  return { job: { type: "run", script, device: device.name, size, files, tuning, kernels, race: raced }, device };
}

export function failureOf(error: unknown): Failure {
  const { name = "Error", site } = error as { name?: string; site?: Failure["trace"][number] };
  return { name, message: messageOf(error), trace: site ? [site] : [] };
}

export const run = (): Promise<void> => execute(true);

/** Runs the script, and downloads the model that it trained as a PyTorch project. */
export function exportToPyTorch(): void {
  if (currentLanguage() === "typescript") void execute(true, true);
  else notify("info", "A Python project is PyTorch already. Export the project as a file to get its sources.");
}

function tellOfUnfitKernels(): void {
  const { kernels, replaced } = useRun.getState();
  const used = new Set(replaced.map((index) => kernels[index]?.original));
  const { edits } = useProject.getState().document;
  const names = edits.filter(({ kept, original }) => kept && !used.has(original)).map(({ name }) => name);
  if (names.length === 0) return;
  const text = `Your edit of ${names.join(", ")} no longer fits this code, size or device, so generated kernels ran instead.`;
  notify("info", text, { topic: "project", action: { label: "Show", perform: () => showPanel("race") } });
}

async function execute(byHand: boolean, exports = false): Promise<void> {
  const sandbox = acquire();
  const { id, document, origin } = useProject.getState();
  trusted = id;
  lastKept = Date.now();
  const last = useRun.getState();
  carrySelection(last, document.files);
  // A run that failed lacks the kernels after its fault, which would all read as new.
  if (last.programs.length > 0 && last.status !== "failed")
    usePreviousRun.setState({ ...last, lines: [], pictures: [] });
  const progress = languageOf(document) === "python" ? { fraction: 0, label: "Starting Python…" } : null;
  useRun.setState({ ...EMPTY_RUN, status: "running", started: Date.now(), files: document.files, progress });

  // A phone has room for one panel, and a run on edit must leave it to the editor.
  const { narrow } = useView.getState();
  const mayShow = byHand || !narrow;
  let shown = false;
  // A script can send any report, but gets only the one download that the user asked for.
  let downloads = exports;
  const report = (reports: readonly Report[]): void => {
    show(reports);
    const { device } = useRun.getState();
    // A link's code gets no storage, and what it could write here would reach other projects.
    const tuned = origin === "shared" ? undefined : reports.findLast((item) => item.type === "tuning");
    if (tuned && device) recordTuning(device, tuned.tuning);
    const zip = downloads && reports.find((item) => item.type === "export");
    if (zip) {
      downloads = false;
      offerFile(`${zip.name}-pytorch.zip`, new Blob([zip.bytes]));
    }
    const panel = reports.map(({ type }) => PANEL_OF[type]).find(Boolean);
    if (panel && !shown && mayShow) {
      shown = true;
      bringForward(panel);
    }
    if (!reports.some(({ type }) => type === "finished")) return;
    endJob();
    const { failure, lines, programs } = useRun.getState();
    if (!failure) tellOfUnfitKernels();
    if (!mayShow) return;
    if (failure) return bringForward("console");
    if (shown) return;
    const isCompiled = programs.some(({ mode }) => mode === "compiled");
    if (lines.length > 0 && (narrow || !isCompiled)) bringForward("console");
    else if (programs.length > 0 && !narrow) bringForward("kernels");
  };
  try {
    const { job, device } = await prepare(sandbox);
    // Python waits for each read, and the CPU's values need no wait.
    const mayHoldOutput = languageOf(document) === "typescript" && device.name !== "cpu";
    const stopFile = mayHoldOutput ? await sandbox.prepareToWindDown() : undefined;
    if (active !== sandbox) return;
    recallCeilings(device);
    useRun.setState({ device, picked: device.name, size: job.size, sites: job.script.sites, kernels: job.kernels });
    const exported = exports ? { plan: useShownPlan.getState().name } : undefined;
    sandbox.start({ ...job, exports: exported, stopFile }, { report, serve });
    warmEarly(sandbox);
  } catch (error) {
    if (active === sandbox) report([{ type: "finished", failure: failureOf(error) }]);
  }
}

/** A fault in the edit's own lines is shown there. */
function outcomeOf({ message, trace }: Failure): RaceResult | string {
  const line = trace.find(({ file }) => file.startsWith(fileOfEdit(0)))?.line;
  return line ? { outcome: "invalid", problems: [{ line, column: 1, length: 1, message }] } : message;
}

export async function race(edit: KernelEdit): Promise<void> {
  const sandbox = acquire();
  useRace.setState({ running: true, last: null });
  const report = (reports: readonly Report[]): void => {
    for (const item of reports) {
      if (item.type === "race") useRace.setState({ last: { edit, result: item.result } });
      if (item.type !== "finished") continue;
      if (item.failure) useRace.setState({ last: { edit, result: outcomeOf(item.failure) } });
      endJob();
    }
  };
  try {
    const { job, device } = await prepare(sandbox, useProject.getState().document, edit);
    if (active !== sandbox) return;
    useRace.setState({
      venue: { device, size: job.size, started: Date.now(), files: useProject.getState().document.files },
    });
    sandbox.start(job, { report, serve });
  } catch (error) {
    if (active === sandbox) report([{ type: "finished", failure: failureOf(error) }]);
  }
}

useProject.subscribe((state, before) => {
  if (state.id !== before.id) {
    release(before);
    useRun.setState(EMPTY_RUN);
    usePreviousRun.setState(EMPTY_RUN);
    useRace.setState(IDLE_RACE);
    useSpeedup.setState(IDLE_SPEEDUP);
    select(null);
    showPanel("editor");
    // A link opens before the editor has loaded, and the first warm-up waits for that.
    if (useDevices.getState().devices) warmUp();
  } else if (state.document.files !== before.document.files) {
    clearTimeout(rerun);
    // An edit that arrives from another tab runs there.
    if (
      !usePreferences.getState().runOnEdit ||
      useSpeedup.getState().activity ||
      trusted !== state.id ||
      !document.hasFocus()
    )
      return;
    rerun = setTimeout(() => void execute(false), RUN_ON_EDIT_MILLISECONDS);
  }
});
