import { CONTROL_ADDRESS, ENTRY } from "../../codegen/wasm/abi.ts";

export const MAX_THREADS = 32;

/** Words that different threads write are a cache line apart. */
export const LINE = 16;
const BASE = CONTROL_ADDRESS / 4;

/** The words that threads coordinate through, by their position in memory. */
export const CONTROL = {
  /** Counts jobs. Idle threads watch it. */
  generation: BASE,
  /** Threads from this number on stay parked. */
  threads: BASE + 1,
  /** The job. It holds still from the moment that a chunk is claimed until `pending` is 0. */
  program: BASE + LINE,
  tasks: BASE + LINE + 1,
  chunk: BASE + LINE + 2,
  scratch: BASE + LINE + 3,
  scratchBytes: BASE + LINE + 4,
  pages: BASE + LINE + 5,
  /** Chunks that are not finished. */
  pending: BASE + 2 * LINE,
  failed: BASE + 2 * LINE + 1,
  /** How many chunks threads other than the caller have run. */
  helped: BASE + 2 * LINE + 2,
  sleepers: BASE + 3 * LINE,
  /** A line for each thread: how many chunks of its share are unclaimed, and where the share ends. */
  shares: BASE + 4 * LINE,
} as const;

/** About 100 µs, which bridges the gaps between the kernels of a model. Waking a sleeper takes half as long. */
export const SPINS = 20_000;

/**
 * What a thread runs, as text, since no bundler may touch it. It never returns to its event loop, so programs reach
 * it through memory, as records of a length, the address of a library's record, and a module's bytes.
 */
export const THREAD_SCRIPT = `(memory, index) => {
  const words = new Int32Array(memory.buffer, 0, ${CONTROL.shares + LINE * MAX_THREADS});
  const programs = new Map();
  let pages = 0;
  const load = (address) => {
    if (!programs.has(address)) {
      const [length, library] = new Int32Array(memory.buffer, address >>> 0, 2);
      const module = new WebAssembly.Module(new Uint8Array(memory.buffer, (address >>> 0) + 8, length).slice());
      const imports = { env: { memory }, Math, library: library ? load(library) : {} };
      programs.set(address, new WebAssembly.Instance(module, imports).exports);
    }
    return programs.get(address);
  };
  const work = (number) => {
    try {
      // News of a grown memory reaches a thread late, unless it asks.
      if (pages < words[${CONTROL.pages}]) pages = memory.grow(0);
      const chunk = words[${CONTROL.chunk}];
      const end = Math.min(words[${CONTROL.tasks}], (number + 1) * chunk);
      const scratch = words[${CONTROL.scratch}] + index * words[${CONTROL.scratchBytes}];
      load(words[${CONTROL.program}]).${ENTRY}(number * chunk, end, scratch | 0);
    } catch {
      Atomics.store(words, ${CONTROL.failed}, 1);
    }
    Atomics.add(words, ${CONTROL.helped}, 1);
    if (Atomics.sub(words, ${CONTROL.pending}, 1) === 1) Atomics.notify(words, ${CONTROL.pending});
  };
  for (;;) {
    const generation = Atomics.load(words, ${CONTROL.generation});
    const threads = Atomics.load(words, ${CONTROL.threads});
    if (index >= threads) {
      Atomics.wait(words, ${CONTROL.threads}, threads);
      continue;
    }
    for (let turn = 0; turn < threads; turn++) {
      const share = ${CONTROL.shares} + ${LINE} * ((index + turn) % threads);
      for (let left; (left = Atomics.load(words, share)) > 0; ) {
        if (Atomics.compareExchange(words, share, left, left - 1) === left) work(words[share + 1] - left);
      }
    }
    let spins = ${SPINS};
    while (spins > 0 && Atomics.load(words, ${CONTROL.generation}) === generation) spins--;
    if (spins > 0) continue;
    Atomics.add(words, ${CONTROL.sleepers}, 1);
    Atomics.wait(words, ${CONTROL.generation}, generation);
    Atomics.sub(words, ${CONTROL.sleepers}, 1);
  }
}`;
