/** What the playground is to Python's `torch`: its GPU, its lines, its helpers and its pauses. */
import { frontEnd } from "../../host/index.ts";
import { set_default_device, stats } from "../../index.ts";
import type { PythonScript, RunJob } from "../../protocol/index.ts";
import type { Embedder } from "../../python/index.ts";
import { yieldIfDue } from "../../torch/api/inspect.ts";
import { describeDevice } from "../measure.ts";
import { moveObserver, observeAlso, tick } from "../observer.ts";
import * as playground from "../playground/index.ts";
import { session } from "../session.ts";
import type { Watcher } from "../steps/index.ts";
import { kernelTimes } from "./kernel-times.ts";
import { PROJECT } from "./project-folder.ts";

/** Only with JSPI can Python wait for a promise. */
export const CAN_WAIT = "Suspending" in WebAssembly;

export function embedderFor({ script, device }: RunJob<PythonScript>, watcher: Watcher | undefined): Embedder {
  // As in PyTorch, a script is on the CPU until it says otherwise.
  set_default_device((session.device = "cpu"));
  observeAlso(device);
  // Python goes on after a pause, so a training step that waits for its optimizer may stay open.
  frontEnd.yielded = () => new Promise(() => undefined);
  const followScript = (): void => {
    if (session.device !== device && stats(device).peak_bytes_allocated > 0) moveObserver(device);
  };
  const following = ([name, helper]: [string, unknown]): [string, unknown] => [
    name,
    (...args: unknown[]) => (followScript(), (helper as (...given: unknown[]) => unknown)(...args)),
  ];
  /** For `brazier_runner.steps`. */
  const watch = (event: "beginCall" | "endCall" | "backward", ...args: unknown[]): string => {
    const again: unknown = watcher && Reflect.apply(watcher[event], watcher, args);
    return watcher?.isDone ? "end" : again ? "again" : "go on";
  };
  return {
    hasGpu: () => device !== "cpu",
    siteOf({ file, line }) {
      // `sys.path.append("..")` gives paths that are not plain.
      const path = decodeURIComponent(
        new URL(file.replace(/[%#?]/g, encodeURIComponent), `file://${PROJECT}/`).pathname,
      );
      const name = path.slice(PROJECT.length + 1);
      return Object.hasOwn(script.firstSites, name) ? script.firstSites[name] + line : 0;
    },
    helpers: {
      ...Object.fromEntries(Object.entries({ ...playground, kernelTimes, watch }).map(following)),
      currentDevice: () => (moveObserver(device), describeDevice(device)),
    },
    pause(isCapturing) {
      followScript();
      if (watcher?.wantsPause && !isCapturing) return watcher.pause();
      void tick();
      return CAN_WAIT ? yieldIfDue() : undefined;
    },
  };
}
