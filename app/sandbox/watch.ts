/** Runs a script for "Speed it up": only as far as its step takes, and with no effect on the project. */
import type { CallSite, DeviceReport, Failure, FoundStep, Report, Trial, Watch } from "../../engine/protocol/index.ts";
import type { ProjectDocument } from "../share/document.ts";
import { currentLanguage } from "../store/project.ts";
import { EMPTY_RUN, useRun } from "../store/run.ts";
import { formatTime } from "../ui/format.ts";
import { acquire, failureOf, isActive, prepare, release, show, warmEarly } from "./runner.ts";
import type { Client } from "./sandbox.ts";
import { serve } from "./services.ts";

export interface Watched {
  sites: readonly CallSite[];
  failure: Failure | null;
  step?: FoundStep;
  trial?: Trial;
  /** One of the kept kernels ran. */
  usedKernels: boolean;
}

export interface WatchOptions {
  /** Its console, graphs, kernels and profile fill the panels. */
  readonly shown?: boolean;
  /** The milliseconds after which it is given up. */
  readonly patience?: number;
  onTrial?(trial: Trial, device: DeviceReport): void;
}

/** A curve or a benchmark that is cut short would pass for the script's results. */
const SHOWN = new Set<Report["type"]>([
  "console",
  "preview",
  "previewed",
  "device",
  "program",
  "notice",
  "profile",
  "busy",
  "memory",
]);

/** What the script saves it can read again, but the project does not get it. */
function withoutSaving(): Client["serve"] {
  const saved = new Map<string, Uint8Array<ArrayBuffer>>();
  const isPython = currentLanguage() === "python";
  return async (request, signal) => {
    // Python reads from a folder of its own.
    if (request.type === "save" && !isPython) saved.set(request.name, request.bytes);
    if (request.type === "save" || request.type === "remove") return new ArrayBuffer(0);
    return (request.type === "read" && saved.get(request.name)?.slice().buffer) || serve(request, signal);
  };
}

/** Gives nothing if it was stopped. */
export function watchScript(
  document: ProjectDocument,
  watch: Watch,
  options: WatchOptions,
): Promise<Watched | undefined> {
  const { shown, patience = Infinity, onTrial } = options;
  return new Promise((resolve) => {
    const watched: Watched = { sites: [], failure: null, usedKernels: false };
    let timer: ReturnType<typeof setTimeout> | undefined;
    let isOver = false;
    const sandbox = acquire(() => (clearTimeout(timer), resolve(isOver ? watched : undefined)));
    const end = (failure: Failure | null): void => {
      if (!isActive(sandbox)) return;
      [isOver, watched.failure] = [true, failure];
      if (shown) show([{ type: "finished", failure }]);
      release();
    };
    if (shown) useRun.setState({ ...EMPTY_RUN, status: "running", started: Date.now(), files: document.files });

    const start = ({ job, device: offered }: Awaited<ReturnType<typeof prepare>>): void => {
      if (!isActive(sandbox)) return;
      let device = offered;
      watched.sites = job.script.sites;
      if (shown) useRun.setState({ device, picked: device.name, size: job.size, sites: job.script.sites });
      const report = (reports: readonly Report[]): void => {
        if (shown) show(reports.filter(({ type }) => SHOWN.has(type)));
        for (const item of reports) {
          if (item.type === "device") ({ device } = item);
          else if (item.type === "replaced") watched.usedKernels = true;
          else if (item.type === "step") watched.step = item.step;
          else if (item.type === "finished") end(item.failure);
          else if (item.type === "trial") {
            watched.trial = item.trial;
            onTrial?.(item.trial, device);
          }
        }
      };
      const message = `It was given up after ${formatTime(patience)}.`;
      if (patience < Infinity) timer = setTimeout(() => end({ name: "StateError", message, trace: [] }), patience);
      sandbox.start({ ...job, watch }, { report, serve: withoutSaving() });
      warmEarly(sandbox);
    };
    prepare(sandbox, document).then(start, (error: unknown) => end(failureOf(error)));
  });
}
