import { createMemory } from "./heap.ts";

/** Shared memory, and a way to start threads on it. */
export interface ThreadHost {
  readonly memory: WebAssembly.Memory;
  /** Starts a thread that calls the function in `source` with the memory and `index`. It need not wait for it. */
  start(source: string, index: number): void;
}

/** A host, or why there is none. */
export type ThreadSupport = ThreadHost | string;

let provided: ThreadSupport | undefined;

/** For a worker that cannot share memory itself, such as a sandboxed one. Call it before the CPU is first used. */
export function provideThreads(support: ThreadSupport): void {
  provided = support;
}

function nodeHost(): ThreadHost {
  const memory = createMemory(true);
  const start = (source: string, index: number): void => {
    const { Worker } = process.getBuiltinModule("node:worker_threads");
    const script = `(${source})(...require("node:worker_threads").workerData)`;
    // Loaders and options meant for the main script would only slow the thread's start.
    const worker = new Worker(script, { eval: true, workerData: [memory, index], execArgv: [], env: {} });
    // The calling thread does all work that no other takes, so one that fails to start only costs time.
    worker.on("error", (error) => process.emitWarning(`A CPU thread failed: ${error.message}`));
    worker.unref();
  };
  return { memory, start };
}

function browserHost(): ThreadHost {
  const memory = createMemory(true);
  const start = (source: string, index: number): void => {
    const script = new Blob([`onmessage = ({ data }) => (${source})(...data)`], { type: "text/javascript" });
    new Worker(URL.createObjectURL(script)).postMessage([memory, index]);
  };
  return { memory, start };
}

export function findThreadSupport(): ThreadSupport {
  const support = provided;
  provided = undefined;
  if (support !== undefined) return support;
  if (globalThis.process?.getBuiltinModule !== undefined) return nodeHost();
  if (!globalThis.crossOriginIsolated) return "no shared memory: this context is not cross-origin isolated";
  return typeof Worker === "undefined" ? "this context cannot start workers" : browserHost();
}

/** As in PyTorch, `OMP_NUM_THREADS` comes first. Beyond four, half of the processors are taken to be hyperthreads. */
export function defaultThreadCount(): number {
  const asked = Number(globalThis.process?.env?.OMP_NUM_THREADS);
  if (Number.isInteger(asked) && asked > 0) return asked;
  const processors =
    globalThis.process?.getBuiltinModule?.("node:os").availableParallelism() ??
    globalThis.navigator?.hardwareConcurrency ??
    1;
  return Math.min(processors, Math.max(4, processors >> 1), 16);
}
