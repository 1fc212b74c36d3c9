import { ENTRY, FAULT_ADDRESS, MAX_BUFFERS } from "../../codegen/wasm/abi.ts";
import type { Features } from "../../codegen/wasm/builder.ts";
import type { KernelTiming } from "../../../core/artifacts.ts";
import { type DType, ELEMENT_BYTES } from "../../../core/dtype.ts";
import { check, invariant, OutOfMemoryError } from "../../../core/errors.ts";
import { faultError } from "../../../core/faults.ts";
import { HOST_ARRAYS, type HostArray } from "../../../core/host-array.ts";
import type { DeviceBuffer, DeviceInfo, DeviceStats, Runtime, Target } from "../backend.ts";
import { ALIGNMENT, alignedSize } from "./allocator.ts";
import { detectFeatures } from "./features.ts";
import { createMemory, Heap } from "./heap.ts";
import { PackedCache } from "./packed-cache.ts";
import type { Program, Work } from "./program.ts";
import { defaultThreadCount, findThreadSupport, type ThreadSupport } from "./thread-host.ts";
import { ThreadPool } from "./thread-pool.ts";
import { MAX_THREADS } from "./thread-script.ts";

const MOST_SPARE = 256;

export interface WasmBuffer extends DeviceBuffer {
  readonly address: number;
}

/** Memory and execution on the CPU. There is no queue: all work is done when its call returns. */
export class WasmRuntime implements Runtime {
  readonly target: Target = { kind: "cpu", maxBuffers: MAX_BUFFERS, hasFloat64: true };
  readonly stats: DeviceStats = { kernels_built: 0, dispatches: 0, bytes_allocated: 0, peak_bytes_allocated: 0 };
  readonly heap: Heap;
  readonly features: Features;
  readonly packed: PackedCache;
  /** Threads start with the first kernel that is large enough for them. */
  readonly pool?: ThreadPool;
  /** Change it with `setThreads`. */
  threads = 1;
  /** Launches add to it while a profile is taken. */
  timings: KernelTiming[] | undefined;
  /** Freed small blocks by their size in cache lines. To merge and split them would take longer than their kernels. */
  private readonly spare: number[][] = Array.from({ length: 33 }, () => []);
  private scratch = { address: 0, bytes: 0 };
  private readonly whyOneThread?: string;

  constructor(support: ThreadSupport = findThreadSupport()) {
    const alone = typeof support === "string";
    this.heap = new Heap(alone ? createMemory(false) : support.memory);
    this.packed = new PackedCache(this.heap);
    this.features = detectFeatures(this.heap.memory);
    if (alone) this.whyOneThread = support;
    else this.pool = new ThreadPool(this.heap, support);
    this.setThreads(defaultThreadCount());
  }

  get info(): DeviceInfo {
    const { threads, features, whyOneThread } = this;
    const count = threads > 1 ? `${threads} threads` : whyOneThread ? `1 thread (${whyOneThread})` : "1 thread";
    return { description: `WASM SIMD${features.relaxed ? " with FMA" : ""}, ${count}`, software: false };
  }

  /** Where memory cannot be shared, the count stays 1. */
  setThreads(count: number): void {
    check(Number.isInteger(count) && count > 0, `set_num_threads expects a positive integer, but got ${count}`);
    this.threads = this.pool ? Math.min(count, MAX_THREADS) : 1;
  }

  allocate(count: number, dtype: DType): WasmBuffer {
    const bytes = count * ELEMENT_BYTES[dtype];
    const address = this.spare[alignedSize(bytes) / ALIGNMENT]?.pop() ?? this.allocateOrEvict(alignedSize(bytes));
    const { stats } = this;
    stats.bytes_allocated += bytes;
    stats.peak_bytes_allocated = Math.max(stats.peak_bytes_allocated, stats.bytes_allocated);
    return { bytes, address };
  }

  release(buffer: DeviceBuffer): void {
    this.packed.forget(buffer);
    const { address, bytes } = buffer as WasmBuffer;
    const spare = this.spare[alignedSize(bytes) / ALIGNMENT];
    if (spare && spare.length < MOST_SPARE) spare.push(address);
    else this.heap.free(address, alignedSize(bytes));
    this.stats.bytes_allocated -= buffer.bytes;
  }

  upload(buffer: DeviceBuffer, _dtype: DType, data: HostArray): void {
    this.packed.forget(buffer);
    this.bytesOf(buffer, 0, data.byteLength).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  }

  async download(buffer: DeviceBuffer, dtype: DType, start: number, count: number): Promise<HostArray> {
    return this.downloadNow(buffer, dtype, start, count);
  }

  downloadNow(buffer: DeviceBuffer, dtype: DType, start: number, count: number): HostArray {
    const size = ELEMENT_BYTES[dtype];
    return new HOST_ARRAYS[dtype](this.bytesOf(buffer, start * size, count * size).slice().buffer);
  }

  async synchronize(): Promise<void> {}

  /** WebAssembly's memory never shrinks, so this only makes room within it. */
  emptyCache(): void {
    this.packed.clear();
    this.spare.forEach((addresses, lines) =>
      addresses.splice(0).forEach((address) => this.heap.free(address, ALIGNMENT * lines)),
    );
    this.releaseScratch();
  }

  startProfile(): void {
    this.timings = [];
  }

  async stopProfile(): Promise<{ method: string; timings: KernelTiming[] }> {
    const { timings = [] } = this;
    this.timings = undefined;
    return { method: "the host's clock", timings };
  }

  /** The module may import the memory, the host's `Math`, and as `library` the exports of another. */
  load(bytes: Uint8Array<ArrayBuffer>, library?: Program): Program {
    const imports = { env: { memory: this.heap.memory }, Math, library: library?.exports };
    const { exports } = new WebAssembly.Instance(
      new WebAssembly.Module(bytes),
      imports as unknown as WebAssembly.Imports,
    );
    this.stats.kernels_built++;
    return { bytes, library, exports, run: exports[ENTRY] as Program["run"] };
  }

  /** Runs a program whose arguments are in place. */
  dispatch(program: Program, work: Work): void {
    const { tasks, chunk, scratchBytes } = work;
    if (work.parallel && this.threads > 1 && this.pool) {
      this.pool.resize(this.threads);
      const bytes = scratchBytes && alignedSize(scratchBytes);
      this.pool.run(program, work, this.scratchOf(bytes * this.pool.started), bytes);
    } else {
      const scratch = this.scratchOf(scratchBytes) | 0;
      for (let begin = 0; begin < tasks; begin += chunk) program.run(begin, Math.min(tasks, begin + chunk), scratch);
    }
    this.stats.dispatches++;
    if (this.heap.words[FAULT_ADDRESS / 4] !== 0) this.raiseFault();
  }

  private allocateOrEvict(size: number): number {
    try {
      return this.heap.allocate(size);
    } catch (error) {
      if (!(error instanceof OutOfMemoryError)) throw error;
      this.emptyCache();
      return this.heap.allocate(size);
    }
  }

  private releaseScratch(): void {
    if (this.scratch.bytes > 0) this.heap.free(this.scratch.address, this.scratch.bytes);
    this.scratch = { address: 0, bytes: 0 };
  }

  private scratchOf(needed: number): number {
    if (needed > this.scratch.bytes) {
      this.releaseScratch();
      const bytes = alignedSize(needed);
      this.scratch = { address: this.heap.allocate(bytes), bytes };
    }
    return this.scratch.address;
  }

  private raiseFault(): never {
    this.heap.words[FAULT_ADDRESS / 4] = 0;
    const [index, limit] = new BigInt64Array(this.heap.buffer, FAULT_ADDRESS + 8, 2);
    throw faultError(index, limit);
  }

  private bytesOf(buffer: DeviceBuffer, start: number, length: number): Uint8Array<ArrayBuffer> {
    invariant(start >= 0 && start + length <= buffer.bytes, "a copy passes the end of its buffer");
    return new Uint8Array(this.heap.buffer, (buffer as WasmBuffer).address + start, length);
  }
}
