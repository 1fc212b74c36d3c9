/** The worker that runs one job for the app, inside the sandbox. */
import "../ir/triton-printer.ts";
import { setSiteNamer } from "../torch/api/inspect.ts";
import { position } from "../core/events.ts";
import { init, set_default_device } from "../index.ts";
import { provideFileHost } from "../models/hub/host.ts";
import type { BootOptions, DeviceName, Job, RunJob } from "../protocol/index.ts";
import { provideThreads } from "../backend/runtime/wasm/thread-host.ts";
import { measureCeilings } from "./ceilings.ts";
import { connect, flush, post, report, settle } from "./channel.ts";
import { installConsole } from "./console.ts";
import { keepKernels } from "./kept-kernels.ts";
import type { Language } from "./language.ts";
import { linkByDataUrls } from "./linker.ts";
import { describeDevice } from "./measure.ts";
import { finishObserving, startObserving } from "./observer.ts";
import { listFiles, openFile, readBytes, saveFile } from "./playground/files.ts";
import { race } from "./race.ts";
import { session } from "./session.ts";
import { Interruption, runWatched, watcherFor } from "./steps/index.ts";
import { stop, watchForStop } from "./stopping.ts";
import { restoreTuning } from "./tuning.ts";

type AnyLanguage = Language<RunJob["script"]>;

/** Rejects with the first error that the script throws where nothing awaits it. */
function strayErrors(): Promise<never> {
  return new Promise((_, reject) => {
    const fail = (event: Event, error: unknown): void => {
      event.preventDefault();
      if (!(error instanceof Interruption)) reject(error);
    };
    addEventListener("error", (event) => fail(event, event.error));
    addEventListener("unhandledrejection", (event) => fail(event, event.reason));
    const closeWorker = close.bind(globalThis);
    globalThis.close = () => {
      const message = "The script closed its own worker. Run starts a new one.";
      flush();
      post({ type: "reports", reports: [{ type: "finished", failure: { name: "WorkerError", message, trace: [] } }] });
      closeWorker();
    };
  });
}

async function runScript(job: RunJob, language: AnyLanguage): Promise<void> {
  const { sites } = job.script;
  Object.assign(session, { size: job.size, files: [...job.files] });
  setSiteNamer((site) => (sites[site]?.line ? `${sites[site].file}:${sites[site].line}` : "an unknown line"));
  restoreTuning(job.tuning);
  watchForStop(job.stopFile);
  const watcher = job.watch && watcherFor(job.watch, sites);
  const script = await language.load(job, watcher);
  if (job.race) return report({ type: "race", result: await race(job.race, job.device, script) });
  await keepKernels(job.kernels ?? [], script);
  if (!job.watch || job.watch.task === "profile") startObserving();
  await (watcher ? runWatched(watcher, script.execute) : script.execute());
}

async function perform(job: Job, language: AnyLanguage): Promise<void> {
  const work = async (): Promise<void> => {
    session.device = job.device;
    set_default_device(job.device);
    if (job.type === "run") await runScript(job, language);
    else report({ type: "ceilings", ceilings: await measureCeilings(job.device) });
    await finishObserving();
    await settle();
    // Unhandled rejections are announced in a task of their own.
    await new Promise((resolve) => setTimeout(resolve));
  };
  let failure = null;
  try {
    await Promise.race([work(), strayErrors()]);
  } catch (error) {
    failure = language.describeFailure(error, job.type === "run" ? job.script.sites[position.site] : undefined);
    // What ran before the error is worth showing, but a broken device must not hide the first cause.
    await Promise.allSettled([finishObserving(), settle()]);
  }
  flush();
  post({ type: "reports", reports: [{ type: "finished", failure }] });
}

export async function serve(
  port: MessagePort,
  options: BootOptions,
  language: AnyLanguage,
  memory?: WebAssembly.Memory,
): Promise<void> {
  // The frame made the memory, and starts the threads too.
  if (memory) provideThreads({ memory, start: (thread, index) => postMessage({ thread, index }) });
  else provideThreads("no shared memory: this context is not cross-origin isolated");
  if (options.dataModules) linkByDataUrls();
  Error.stackTraceLimit = 100;
  installConsole();
  provideFileHost({ list: listFiles, read: readBytes, open: openFile, write: saveFile });
  connect(port, (job) => void perform(job, language), stop);
  const names = await init(options.appleProfile ? { profile: "apple" } : {});
  post({ type: "ready", devices: names.map((name) => describeDevice(name as DeviceName)) });
  language.warmUp?.();
}
