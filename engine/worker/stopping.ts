/** A GPU answers only between tasks. So at Stop, a loop that cannot await is unwound, and its output is then read. */
import { oldestHeldUp, report } from "./channel.ts";
import { explainWait } from "./console.ts";

/** Only workers have it, and the engine is typed for a page. */
declare const FileReaderSync: new () => { readAsText(file: Blob): string };

/** A look at the clock costs more than a turn of a tight loop, and one at the file about a millisecond. */
const SPINS = 32;
const PATIENCE_MILLISECONDS = 1000;
const LOOK_MILLISECONDS = 200;
const STOPPED = { name: "Stopped", message: "The run was stopped.", trace: [] };

let stopFile: Blob | undefined;
let isStopped = false;
let spins = 0;
let awaited: object | undefined;
let nextLook = 0;

function isReadable(file: Blob): boolean {
  try {
    return new FileReaderSync().readAsText(file) !== "";
  } catch {
    return false;
  }
}

export function watchForStop(file: Blob | undefined): void {
  if (file && isReadable(file)) stopFile = file;
}

/** The run ends after the output that it has by now. */
export function stop(): void {
  if (!isStopped) report({ type: "finished", failure: STOPPED });
  isStopped = true;
}

function look(): void {
  const now = performance.now();
  if (awaited !== oldestHeldUp()) {
    awaited = oldestHeldUp();
    nextLook = now + PATIENCE_MILLISECONDS;
  }
  if (now < nextLook) return;
  nextLook = now + LOOK_MILLISECONDS;
  explainWait();
  if (stopFile && !isReadable(stopFile)) stop();
}

/** Each turn of a loop in a function that is not async. */
export function spin(): void {
  if (oldestHeldUp() && (spins = (spins + 1) % SPINS) === 0) look();
  if (isStopped) throw new Error(STOPPED.message);
}
