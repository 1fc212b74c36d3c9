/** Frees the buffers of tensors that nobody holds. JavaScript's collector cannot see them, so it has to be prodded. */
import { releaseInTurn } from "../../backend/runtime/late.ts";
import type { DeviceBuffer, Runtime } from "../../backend/runtime/backend.ts";
import { OutOfMemoryError } from "../../core/errors.ts";
import { nameOfSite, position, siteOnStack } from "../../core/events.ts";
import { nextTask } from "../../core/tasks.ts";
import { type Allocation, frontEnd } from "../../host/index.ts";

const MIB = 2 ** 20;
const LEAST_SLACK = 32 * MIB;
/** V8 starts a full collection once this much memory outside its heap has been allocated. */
const BALLAST_BYTES = 96 * MIB;
/** V8 marks in steps between tasks, and finalizes in a later one. So this many reads yield once that is due. */
const COLLECTION_TASKS = 64;
const YIELD_MILLISECONDS = 50;
const PEAK_MILLISECONDS = 10_000;

/** The bytes of all tracked buffers, and how many of them are known to have outlived a collection. */
let held = 0;
let live = 0;
let lastYield = 0;
let owedTasks = 0;
let prodding: Promise<void> | undefined;
const ballast: ArrayBuffer[] = [];
const heldBySite = new Map<number, number>();

class Tracked implements Allocation {
  readonly site: number;
  /** The bytes that it stands for in the account of its site. */
  readonly weight: number;

  /** Ties a buffer to the life of its owner. */
  constructor(
    owner: object,
    private readonly runtime: Runtime,
    readonly buffer: DeviceBuffer,
  ) {
    ({ site: this.site, weight: this.weight } = attribute(buffer.bytes));
    finalizer.register(owner, this, this);
    this.count(1);
    if (!isDue()) return;
    owedTasks = COLLECTION_TASKS;
    prodding ??= nextTask().then(prod);
  }

  private count(sign: number): void {
    held += sign * this.buffer.bytes;
    if (this.weight > 0) heldBySite.set(this.site, (heldBySite.get(this.site) ?? 0) + sign * this.weight);
  }

  moveTo(owner: object): void {
    finalizer.unregister(this);
    finalizer.register(owner, this, this);
  }

  free(): void {
    finalizer.unregister(this);
    this.count(-1);
    releaseInTurn(this.runtime, this.buffer);
  }
}

const finalizer = new FinalizationRegistry((allocation: Tracked) => {
  allocation.free();
  live = Math.max(live - allocation.buffer.bytes, 0);
});

/** A collection takes the same time however little it frees, so a large model is given more slack. */
const isDue = (): boolean => held > live + Math.max(LEAST_SLACK, live / 4);

/** Between tasks, when a step's tensors are garbage and the host would only wait for the device. */
function prod(): void {
  prodding = undefined;
  if (!isDue()) return;
  // Untouched, it costs no memory, but the collector counts it. It has to outlive a minor collection to count.
  if (ballast.push(new ArrayBuffer(BALLAST_BYTES)) > 2) ballast.shift();
  live = held;
}

let sampled = { level: 0, time: 0 };

/**
 * Where no script transform names the lines, they are read from the stack. That is slow, so it is done only for each
 * MiB by which memory passes its recent peak, and the allocation then stands for all of that growth.
 */
function attribute(bytes: number): Pick<Tracked, "site" | "weight"> {
  if (position.site !== 0) return { site: position.site, weight: bytes };
  if (sampled.level > held + MIB && performance.now() - sampled.time > PEAK_MILLISECONDS) sampled.level = held;
  const weight = held + bytes - sampled.level;
  if (weight < MIB) return { site: 0, weight: 0 };
  sampled = { level: held + bytes, time: performance.now() };
  return { site: siteOnStack(), weight: Math.max(weight, bytes) };
}

/** Finalizers run only between tasks. Gives a promise of the next task if one is due. */
export function yieldIfDue(): Promise<void> | undefined {
  if (owedTasks-- <= 0 && performance.now() - lastYield < YIELD_MILLISECONDS) return undefined;
  return nextTask().then(() => void (lastYield = performance.now()));
}

/** Adds to a failed allocation who holds the memory, and what to do. */
function explainShortage(error: unknown): unknown {
  if (!(error instanceof OutOfMemoryError)) return error;
  // The next try is followed from its start.
  sampled.time = -Infinity;
  const named = [...heldBySite].filter(([site]) => site !== 0);
  // What was allocated below a recent peak has no line, and may be the most.
  const unnamed = named.reduce((rest, [, bytes]) => rest - bytes, held);
  const holders = [...named, [0, unnamed]]
    .filter(([, bytes]) => bytes >= MIB)
    .sort(([, a], [, b]) => b - a)
    .slice(0, 3)
    .map(([site, bytes]) => `${site === 0 ? "unknown lines" : nameOfSite(site)} (${Math.round(bytes / MIB)} MiB)`);
  const most = holders.length > 0 ? ` The most is held by tensors from ${holders.join(", ")}.` : "";
  return new OutOfMemoryError(
    `${error.message}${error.message.endsWith(".") ? "" : "."}${most} Unused tensors are freed only while the program awaits: ` +
      "put a read such as `await loss.item()` in the loop, wrap its body in torch.scope(() => …), or use a smaller batch.",
  );
}

frontEnd.track = (owner, runtime, buffer) => new Tracked(owner, runtime, buffer);
frontEnd.explainShortage = explainShortage;
