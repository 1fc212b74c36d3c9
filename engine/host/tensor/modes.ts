/** What changes the way that operators run. A front end may add modes of its own, which the host carries along. */
import { releaseInTurn } from "../../backend/runtime/late.ts";
import type { DeviceBuffer, Runtime } from "../../backend/runtime/backend.ts";
import type { DeviceName, Settings } from "../../core/settings.ts";
import type { Application, Capture, Observer, Provider } from "./call.ts";
import type { Allocation } from "./storage.ts";
import type { Tensor } from "./tensor.ts";
import type { Transaction } from "./transaction.ts";

/** Work that "starts" a step waits for more. Work that "joins" one runs at once if none is waiting. */
export type StepRole = "starts" | "joins";

export interface Modes {
  readonly grad: boolean;
  /** Overrides the default device. */
  readonly device?: DeviceName;
  readonly settings: Settings;
  /** Sees each operator call, from above all other layers. */
  readonly observer?: Observer;
  /** While `vmap` runs, it has a say in the random numbers of calls that have none of its tensors. */
  readonly batching?: Provider;
  /** Records operator calls in place of running them. */
  readonly capture?: Capture;
  /** Records operator calls that run all the same. */
  readonly region?: { record(application: Application): void };
  readonly transaction?: Transaction;
  /** Lets calls that follow a backward pass, such as an optimizer's, be one graph with it. End that with `endStep`. */
  readonly step?: StepRole;
  /** Collects each new tensor, for a front end that has no reference counts. */
  readonly scope?: Set<Tensor>;
  /** Collects instead those that a transform makes for itself. */
  readonly temporaries?: Set<Tensor>;
}

export const DEFAULT_MODES: Modes = { grad: true, settings: {} };

/** What a front end may provide where its language has tasks, or no reference counts. */
export interface FrontEnd {
  /** The modes of the task that is running, which hold until others are entered. */
  taskModes(): Modes;
  /** Gives what frees the buffer, which may then also be freed when `owner` is collected. */
  track(owner: object, runtime: Runtime, buffer: DeviceBuffer): Allocation;
  /** May add to the error of a failed allocation. */
  explainShortage(error: unknown): unknown;
  /** Settles when the program has yielded. */
  yielded(): Promise<void>;
}

export const frontEnd: FrontEnd = {
  taskModes: () => DEFAULT_MODES,
  track: (_, runtime, buffer) => ({ buffer, moveTo: () => undefined, free: () => releaseInTurn(runtime, buffer) }),
  explainShortage: (error) => error,
  yielded: () => Promise.resolve(),
};

let entered: Modes | undefined;

export const modes = (): Modes => entered ?? frontEnd.taskModes();

/** Gives what `leaveModes` takes: undefined if no modes were entered before. Leave before waiting for anything. */
export function enterModes(change: Partial<Modes>): Modes | undefined {
  const outer = entered;
  entered = { ...modes(), ...change };
  return outer;
}

export function leaveModes(outer: Modes | undefined): void {
  entered = outer;
}

/** For a synchronous step. */
export function withModes<T>(change: Partial<Modes>, step: () => T): T {
  const outer = enterModes(change);
  try {
    return step();
  } finally {
    entered = outer;
  }
}
