import { invariant } from "../../../core/errors.ts";
import { alignedSize } from "./allocator.ts";
import { type Heap, PAGE_BYTES } from "./heap.ts";
import type { Program, Work } from "./program.ts";
import type { ThreadHost } from "./thread-host.ts";
import { CONTROL, LINE, SPINS, THREAD_SCRIPT } from "./thread-script.ts";

/** A page's main thread may not sleep. */
const MAY_SLEEP = typeof document === "undefined";

/**
 * Shares a job's chunks between the calling thread and others. Each has a contiguous share, so that it meets the same
 * data from kernel to kernel, and then takes from the others' shares: no job waits for a thread to start or wake.
 */
export class ThreadPool {
  /** How many threads exist, the caller included. Each needs scratch memory. */
  started = 1;
  private readonly heap: Heap;
  private readonly host: ThreadHost;
  private readonly records = new WeakMap<Program, number>();
  private threads = 1;

  constructor(heap: Heap, host: ThreadHost) {
    this.heap = heap;
    this.host = host;
  }

  /** How many chunks other threads have run. */
  get helped(): number {
    return Atomics.load(this.heap.words, CONTROL.helped);
  }

  resize(threads: number): void {
    if (threads === this.threads) return;
    Atomics.store(this.heap.words, CONTROL.threads, threads);
    Atomics.notify(this.heap.words, CONTROL.threads);
    for (; this.started < threads; this.started++) this.host.start(THREAD_SCRIPT, this.started);
    this.threads = threads;
  }

  /** Thread `i` gets the scratch memory at `scratch + i · scratchBytes`. */
  run(program: Program, { tasks, chunk }: Work, scratch: number, scratchBytes: number): void {
    const record = this.recordOf(program);
    const { threads } = this;
    const { words, buffer } = this.heap;
    const chunks = Math.ceil(tasks / chunk);
    words[CONTROL.program] = record;
    words[CONTROL.tasks] = tasks;
    words[CONTROL.chunk] = chunk;
    words[CONTROL.scratch] = scratch;
    words[CONTROL.scratchBytes] = scratchBytes;
    words[CONTROL.pages] = buffer.byteLength / PAGE_BYTES;
    words[CONTROL.failed] = 0;
    words[CONTROL.pending] = chunks;
    for (let thread = 0, begin = 0; thread < threads; thread++) {
      const end = Math.ceil(((thread + 1) * chunks) / threads);
      words[CONTROL.shares + LINE * thread + 1] = end;
      Atomics.store(words, CONTROL.shares + LINE * thread, end - begin);
      begin = end;
    }
    Atomics.add(words, CONTROL.generation, 1);
    if (Atomics.load(words, CONTROL.sleepers) > 0) Atomics.notify(words, CONTROL.generation);

    let claimed = 0;
    let failure: unknown;
    for (let share = CONTROL.shares; share < CONTROL.shares + LINE * threads; share += LINE) {
      for (let left; (left = Atomics.load(words, share)) > 0;) {
        if (Atomics.compareExchange(words, share, left, left - 1) !== left) continue;
        claimed++;
        const begin = (words[share + 1] - left) * chunk;
        try {
          program.run(begin, Math.min(tasks, begin + chunk), scratch | 0);
        } catch (error) {
          failure = error;
        }
      }
    }
    Atomics.sub(words, CONTROL.pending, claimed);
    for (let pending, spins = 0; (pending = Atomics.load(words, CONTROL.pending)) > 0; spins++) {
      if (MAY_SLEEP && spins > SPINS) Atomics.wait(words, CONTROL.pending, pending);
    }
    if (failure) throw failure;
    invariant(words[CONTROL.failed] === 0, "a kernel failed on another thread");
  }

  private recordOf(program: Program): number {
    let address = this.records.get(program);
    if (address === undefined) {
      const { bytes, library } = program;
      const header = [bytes.length, library ? this.recordOf(library) : 0];
      address = this.heap.allocate(alignedSize(8 + bytes.length));
      new Int32Array(this.heap.buffer, address, 2).set(header);
      new Uint8Array(this.heap.buffer, address + 8).set(bytes);
      this.records.set(program, address);
    }
    return address;
  }
}
