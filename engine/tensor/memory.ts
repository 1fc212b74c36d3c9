/** Frees the buffers of tensors that nobody holds. JavaScript's collector cannot see them, so it has to be prodded. */
import { OutOfMemoryError } from "../core/errors.ts";
import { nameOfSite, position } from "../core/events.ts";
import { nextTask } from "../core/modes.ts";
import type { DeviceBuffer, Runtime } from "../runtime/backend.ts";

export interface Allocation {
  readonly runtime: Runtime;
  readonly buffer: DeviceBuffer;
  readonly site: number;
}

const MIB = 2 ** 20;
const BALLAST_BYTES = 64 * MIB;
const YIELD_BYTES = 8 * MIB;
const YIELD_MILLISECONDS = 50;

/** Bytes allocated and not freed by hand, since the last ballast and since the event loop last turned. */
let sinceBallast = 0;
let sinceYield = 0;
let lastYield = 0;
const ballast: ArrayBuffer[] = [];
const heldBySite = new Map<number, number>();

function free({ runtime, buffer, site }: Allocation): void {
  heldBySite.set(site, (heldBySite.get(site) ?? 0) - buffer.bytes);
  runtime.release(buffer);
}

const finalizer = new FinalizationRegistry(free);

/** Ties a buffer to the life of its owner. */
export function track(owner: object, runtime: Runtime, buffer: DeviceBuffer): Allocation {
  const allocation = { runtime, buffer, site: position.site };
  finalizer.register(owner, allocation, allocation);
  heldBySite.set(allocation.site, (heldBySite.get(allocation.site) ?? 0) + buffer.bytes);
  sinceYield += buffer.bytes;
  sinceBallast += buffer.bytes;
  if (sinceBallast >= BALLAST_BYTES) {
    // Untouched, it costs no memory, but the collector counts it. Holding it a while makes that collection a full one.
    if (ballast.push(new ArrayBuffer(BALLAST_BYTES)) > 2) ballast.shift();
    sinceBallast = 0;
  }
  return allocation;
}

export function transfer(allocation: Allocation, owner: object): Allocation {
  finalizer.unregister(allocation);
  finalizer.register(owner, allocation, allocation);
  return allocation;
}

export function untrack(allocation: Allocation): void {
  finalizer.unregister(allocation);
  sinceBallast = Math.max(sinceBallast - allocation.buffer.bytes, 0);
  sinceYield = Math.max(sinceYield - allocation.buffer.bytes, 0);
  free(allocation);
}

/** Finalizers run only between tasks. Gives a promise of the next task if one is due. */
export function yieldIfDue(): Promise<void> | undefined {
  if (sinceYield < YIELD_BYTES && performance.now() - lastYield < YIELD_MILLISECONDS) return undefined;
  sinceYield = 0;
  return nextTask().then(() => void (lastYield = performance.now()));
}

/** Adds to a failed allocation who holds the memory, and what to do. */
export function explainShortage(error: unknown): unknown {
  if (!(error instanceof OutOfMemoryError)) return error;
  const holders = [...heldBySite]
    .filter(([site, bytes]) => site !== 0 && bytes >= MIB)
    .sort(([, a], [, b]) => b - a)
    .slice(0, 3)
    .map(([site, bytes]) => `${nameOfSite(site)} (${Math.round(bytes / MIB)} MiB)`);
  const held = holders.length > 0 ? ` The most is held by tensors from ${holders.join(", ")}.` : "";
  return new OutOfMemoryError(
    `${error.message}${error.message.endsWith(".") ? "" : "."}${held} Unused tensors are freed only while the program awaits: ` +
      "put a read such as `await loss.item()` in the loop, wrap its body in torch.scope(() => …), or use a smaller batch.",
  );
}
