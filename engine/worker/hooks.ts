/** The calls that the app's script transform inserts. */
import { position } from "../core/events.ts";
import { modes } from "../host/index.ts";
import { HOOKS, type Site } from "../protocol/index.ts";
import { yieldToHost } from "../torch/api/inspect.ts";
import { noteHeld } from "../torch/compile/stored.ts";
import { bindContext, context, resumeInContext } from "../torch/tensor/context.ts";
import { catchUpOnReports, isHeldUp } from "./channel.ts";
import { faultOfCondition } from "./conditions.ts";
import { hasUnreadLines } from "./console.ts";
import { type Libraries, noteThrow } from "./linker.ts";
import { tick } from "./observer.ts";
import type { Watcher } from "./steps/index.ts";
import { spin } from "./stopping.ts";
import { noteAwaited, noteStarted } from "./unfinished.ts";

const keep = <T>(value: T | Promise<T>): Promise<T> => resumeInContext(noteAwaited(Promise.resolve(value)));

/** Each step of a `for await` is an await too. */
function keepEach<T>(source: AsyncIterable<T> | Iterable<T>): AsyncIterable<T> {
  const iterator = (async function* () {
    return yield* source;
  })();
  const steps = {
    next: (value?: unknown) => keep(iterator.next(value as undefined)),
    return: (value?: unknown) => keep(iterator.return(value)),
    throw: (error?: unknown) => keep(iterator.throw(error)),
  };
  return { [Symbol.asyncIterator]: () => steps };
}

/** A loop of plain arithmetic must not pay for a promise on every turn, but one that waits on a device must yield. */
const TURN_MILLISECONDS = 1;
let lastTurn = 0;
/** A loop with no calls yields only after this many turns, and only for output that waits on a device. */
const SPINS = 2 ** 16;
let spins = 0;

const wantsPause = (watcher: Watcher | undefined): boolean => watcher?.wantsPause === true && !modes().capture;

async function turn(watcher: Watcher | undefined): Promise<void> {
  if (wantsPause(watcher)) await watcher?.pause();
  // The script has been watched for long enough, and goes no further.
  if (watcher?.isDone) await new Promise(() => undefined);
  await tick();
  await yieldToHost();
  lastTurn = performance.now();
}

export function installHooks(sites: readonly Site[], libraries: Libraries, watcher?: Watcher): void {
  context.followsAwaits = true;
  const hooks = {
    libraries,
    at<T>(site: number, value: T): T {
      position.site = site;
      return value;
    },
    site: () => position.site,
    thrown<T>(site: number, value: T): T {
      noteThrow(value, sites[site]);
      return value;
    },
    tested<T>(site: number, value: T, callee: string, isDirect: boolean): T {
      const fault = typeof value === "object" && faultOfCondition(value, callee, isDirect);
      if (fault) throw hooks.thrown(site, new TypeError(fault));
      return value;
    },
    held: noteHeld,
    bound: (callback: unknown) => (typeof callback === "function" ? bindContext(callback as () => unknown) : callback),
    keep,
    keepEach,
    chained: (value: unknown) => (value instanceof Promise ? noteStarted(value) : value),
    due: () => performance.now() - lastTurn >= TURN_MILLISECONDS || wantsPause(watcher),
    holdsUpOutput: () => (spins = (spins + 1) % SPINS) === 0 && isHeldUp(),
    turn: () => keep(turn(watcher)),
    spin,
    isHeldUp,
    hasUnreadLines,
    caughtUp: () => keep(catchUpOnReports()),
  };
  Object.defineProperty(globalThis, HOOKS, { value: hooks });
}
