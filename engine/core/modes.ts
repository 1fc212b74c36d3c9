import type { DType } from "./dtype.ts";

export type DeviceName = "cpu" | "webgpu" | "mps";

/** The modes that change what an operator computes. They are part of every cache key, so keep them small. */
export interface Settings {
  /** The dtype that matrix products run in, for each device that is under autocast. */
  readonly autocast?: Partial<Readonly<Record<DeviceName, DType>>>;
  /** The attention implementations that are allowed; all of them if absent. */
  readonly attention?: readonly string[];
}

/** Code that takes over operator calls: a capture, or a function transform. The tensor layer knows its shape. */
export interface Interceptor {
  /** Registers an object, such as a module, whose fields may hold tensors that must be stored. */
  watch(holder: object): void;
  /** Runs what it has recorded, if any of that uses the storage. */
  release?(storage: object, reason: string): void;
  /** Called when the code that it watched stops running, at an `await`. */
  suspend?(): void;
  /** Whether it only follows shapes, so that nothing runs and no new tensor has elements. */
  readonly shapesOnly?: boolean;
  /** Whether it sees a DTensor as one tensor, and not as its shards. */
  readonly ignoresSharding?: boolean;
  /** Sees the elements of each tensor that is made on the host. */
  noteUpload?(storage: object, data: unknown): void;
  /** Wraps each call of a module. */
  callModule?(module: object, args: readonly unknown[], run: () => unknown): unknown;
  /** Takes the place of activation checkpointing. */
  checkpoint?(args: readonly unknown[], run: () => unknown): unknown;
}

/** Takes back what a warm-up changed. `save` is called once for each holder, and gives what restores it. */
export interface Journal {
  note(holder: object, save: () => () => void): void;
}

export interface OpenBlock {
  readonly name: string;
  readonly outer?: OpenBlock;
  /** Ranks are programs of their own, whose blocks may overlap. */
  readonly rank?: object;
}

/** Everything that a `with` block can change. Immutable, so that it can be put back after an `await`. */
export interface Modes {
  readonly grad: boolean;
  /** Overrides the default device. */
  readonly device?: DeviceName;
  readonly settings: Settings;
  readonly capture?: Interceptor;
  /** The set of tensors that the innermost `torch.scope` frees. */
  readonly scope?: Set<unknown>;
  /** Inside a data-parallel module: what stands in for each of its parameters. */
  readonly gathered?: ReadonlyMap<object, object>;
  /** Inside `torch.distributed.spawn`: the handle of the rank that is running. */
  readonly rank?: object;
  readonly block?: OpenBlock;
  readonly journal?: Journal;
}

let ambient: Modes = { grad: true, settings: {} };
let current = ambient;

export const modes = (): Modes => current;

/** Changes the modes until the enclosing block ends, or for good outside any. */
export function setModes(change: Partial<Modes>): void {
  const isAmbient = current === ambient;
  current = { ...current, ...change };
  if (isAmbient) ambient = current;
}

export const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as { then?: unknown } | null | undefined)?.then === "function";

/** A promise of the engine's, and the modes that whoever awaits it resumes under: null for the ambient ones. */
interface Wait {
  modes: Modes | null;
}

/** The waits that began inside the blocks whose bodies are running now. */
const waits: Wait[] = [];
let depth = 0;

/** Runs `body` under other modes. If it is async, the caller resumes under its own. */
export function withModes<T>(change: Partial<Modes>, body: () => T): T {
  const outer = current;
  current = { ...outer, ...change };
  const first = waits.length;
  let result: T | undefined;
  depth++;
  try {
    result = body();
  } finally {
    current = outer;
    depth--;
    if (waits.length > first) {
      // A block that gives no promise has ended, so the promises that it made are awaited outside it.
      const goesOn = result instanceof Promise;
      if (!goesOn) for (const wait of waits.slice(first)) wait.modes = outer === ambient ? null : outer;
      if (goesOn || depth === 0) waits.length = first;
    }
  }
  if (!(result instanceof Promise)) return result;
  const resumed = resumeUnder(outer, result);
  if (ownPromises.has(result)) ownPromises.add(resumed);
  return resumed as T;
}

/** Gives the event loop a turn. Timers would be slowed to 4 ms, and far more in a hidden tab. */
export function nextTask(): Promise<void> {
  return new Promise((resolve) => {
    if (typeof setImmediate === "function") return void setImmediate(resolve);
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      port1.close();
      resolve();
    };
    port2.postMessage(null);
  });
}

/** An `await` takes up to three microtasks for each async function that it returns through. */
const RESUME_MICROTASKS = 96;
let resumptions = 0;

function switchTo(next: Modes): void {
  if (current.capture !== next.capture) current.capture?.suspend?.();
  current = next;
}

/**
 * JavaScript has no async context. So the promise settles in a task of its own, where every microtask descends
 * from it, and the modes hold until those microtasks have had time to run.
 */
function resumeUnder<T>(modes: Modes, promise: PromiseLike<T>): Promise<T> {
  const wait: Wait = { modes: modes === ambient ? null : modes };
  if (depth > 0) waits.push(wait);
  return new Promise((resolve, reject) => {
    const settle = async (deliver: () => void): Promise<void> => {
      const saved = wait.modes;
      if (!saved && current === ambient) return deliver();
      if (current !== saved) await nextTask();
      if (!saved) return deliver();
      const resumption = ++resumptions;
      switchTo(saved);
      deliver();
      for (let tick = 0; tick < RESUME_MICROTASKS; tick++) await undefined;
      if (resumption === resumptions) switchTo(ambient);
    };
    promise.then(
      (value) => settle(() => resolve(value)),
      (error: unknown) => settle(() => reject(error)),
    );
  });
}

const ownPromises = new WeakSet<Promise<unknown>>();

export const isEnginePromise = (promise: Promise<unknown>): boolean => ownPromises.has(promise);

/** Whoever awaits the result resumes under the modes that hold now. */
export function preserveModes<T>(promise: T | PromiseLike<T>): Promise<T> {
  const result = resumeUnder(current, isThenable(promise) ? promise : Promise.resolve(promise));
  if (depth > 0) ownPromises.add(result);
  return result;
}
