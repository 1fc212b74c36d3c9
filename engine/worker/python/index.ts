/** Runs a Python project, in Pyodide. */
import type { PyodideAPI } from "pyodide";
import type { PyCallable } from "pyodide/ffi";
import { synchronize } from "../../index.ts";
import type { Failure, PythonFiles, PythonScript } from "../../protocol/index.ts";
import { Bridge, connectPyodide, type Pyodide } from "../../python/index.ts";
import { report, settle } from "../channel.ts";
import type { Language } from "../language.ts";
import { describeDevice } from "../measure.ts";
import { CAN_WAIT, embedderFor } from "./embedder.ts";
import { startInterpreter } from "./interpreter.ts";
import { PROJECT, ProjectFolder } from "./project-folder.ts";
import { services } from "./services.ts";

/** The package `brazier_runner`. Its functions give a `Failure` as JSON, or nothing. */
interface Runner {
  prepare(project: string, canWait: boolean): Promise<string | undefined>;
  run: PyCallable;
  launch_kernel: PyCallable;
}

class ScriptError extends Error {
  readonly failure: Failure;

  constructor(json: string) {
    super("The script failed");
    this.failure = JSON.parse(json) as Failure;
  }
}

async function start(files: PythonFiles): Promise<{ pyodide: PyodideAPI; runner: Runner }> {
  const pyodide = await startInterpreter(files);
  pyodide.registerJsModule("_brazier_app", services(pyodide));
  return { pyodide, runner: pyodide.pyimport("brazier_runner") as Runner };
}

export function python(files: PythonFiles): Language<PythonScript> {
  let starting: ReturnType<typeof start> | undefined;
  const started = (): ReturnType<typeof start> => (starting ??= start(files));
  return {
    // A failure is told to the job, once there is one.
    warmUp: () => void started().catch(() => undefined),

    async load(job, watcher) {
      const { script, device } = job;
      const { pyodide, runner } = await started();
      connectPyodide(pyodide as PyodideAPI & Pyodide, new Bridge(embedderFor(job, watcher)));
      report({ type: "progress", fraction: 0, label: "" }, { type: "device", device: describeDevice("cpu") });
      const folder = new ProjectFolder(pyodide, script);
      const project = JSON.stringify({ root: PROJECT, entry: script.entry, sites: script.firstSites });
      const unprepared = await runner.prepare(project, CAN_WAIT);
      if (unprepared) throw new ScriptError(unprepared);
      const { watch } = job;
      const args = [script.commandLine, watch && (watch.task === "find" ? "find" : watch.step.kind)];
      const call = (work: PyCallable, ...given: unknown[]): Promise<string | undefined> =>
        CAN_WAIT ? work.callPromising(...given) : work(...given);
      return {
        async execute() {
          const failure = await call(runner.run, ...args);
          folder.save(true);
          if (failure) throw new ScriptError(failure);
          await settle();
          await synchronize(device);
        },
        async launchKernel(file, { tensors, scalars }) {
          const failure = await call(runner.launch_kernel, file, JSON.stringify({ tensors, scalars }));
          if (failure) throw new ScriptError(failure);
        },
      };
    },

    describeFailure(error, lastSite) {
      if (error instanceof ScriptError) return error.failure;
      const { name, message } = error instanceof Error ? error : new Error(String(error));
      return { name, message, trace: lastSite?.line ? [lastSite] : [] };
    },
  };
}
