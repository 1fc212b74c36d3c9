import { ENTRY, FAULT_ADDRESS, MAX_BUFFERS } from "../../codegen/wasm/abi.ts";
import type { Features } from "../../codegen/wasm/builder.ts";
import type { KernelTiming } from "../../core/artifacts.ts";
import { type DType, ELEMENT_BYTES } from "../../core/dtype.ts";
import { invariant } from "../../core/errors.ts";
import { faultError } from "../../core/faults.ts";
import { HOST_ARRAYS, type HostArray } from "../../core/host-array.ts";
import type { DeviceBuffer, DeviceInfo, DeviceStats, Runtime, Target } from "../backend.ts";
import { alignedSize } from "./allocator.ts";
import { detectFeatures } from "./features.ts";
import { createMemory, Heap } from "./heap.ts";

export interface WasmBuffer extends DeviceBuffer {
  readonly address: number;
}

/** An instantiated module. */
export interface Program {
  readonly exports: WebAssembly.Exports;
  readonly run: (begin: number, end: number, scratch: number) => void;
}

/** How a program's tasks are run. */
export interface Work {
  readonly tasks: number;
  /** Tasks for each call. V8 optimises a function only between calls, so long work takes many. */
  readonly chunk: number;
  readonly scratchBytes: number;
  /** Whether chunks may run at the same time, and are enough work for that to pay. */
  readonly parallel: boolean;
}

/** Memory and execution on the CPU. There is no queue: all work is done when its call returns. */
export class WasmRuntime implements Runtime {
  readonly target: Target = { kind: "cpu", maxBuffers: MAX_BUFFERS, hasFloat64: true };
  readonly stats: DeviceStats = { kernels_built: 0, dispatches: 0, bytes_allocated: 0, peak_bytes_allocated: 0 };
  readonly heap: Heap;
  readonly features: Features;
  readonly threads = 1;
  /** Launches add to it while a profile is taken. */
  timings: KernelTiming[] | undefined;
  private scratch = { address: 0, bytes: 0 };

  constructor() {
    this.heap = new Heap(createMemory(false));
    this.features = detectFeatures(this.heap.memory);
  }

  get info(): DeviceInfo {
    return { description: `WASM SIMD${this.features.relaxed ? " with FMA" : ""}, 1 thread`, software: false };
  }

  allocate(count: number, dtype: DType): WasmBuffer {
    const bytes = count * ELEMENT_BYTES[dtype];
    const address = this.heap.allocate(alignedSize(bytes));
    const { stats } = this;
    stats.bytes_allocated += bytes;
    stats.peak_bytes_allocated = Math.max(stats.peak_bytes_allocated, stats.bytes_allocated);
    return { bytes, address };
  }

  release(buffer: DeviceBuffer): void {
    this.heap.free((buffer as WasmBuffer).address, alignedSize(buffer.bytes));
    this.stats.bytes_allocated -= buffer.bytes;
  }

  upload(buffer: DeviceBuffer, _dtype: DType, data: HostArray): void {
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
    if (this.scratch.bytes > 0) this.heap.free(this.scratch.address, this.scratch.bytes);
    this.scratch = { address: 0, bytes: 0 };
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
    return { exports, run: exports[ENTRY] as Program["run"] };
  }

  /** Runs a program whose arguments are in place. */
  dispatch({ run }: Program, { tasks, chunk, scratchBytes }: Work): void {
    if (scratchBytes > this.scratch.bytes) {
      this.emptyCache();
      const bytes = alignedSize(scratchBytes);
      this.scratch = { address: this.heap.allocate(bytes), bytes };
    }
    const scratch = this.scratch.address | 0;
    for (let begin = 0; begin < tasks; begin += chunk) run(begin, Math.min(tasks, begin + chunk), scratch);
    this.stats.dispatches++;
    if (this.heap.words[FAULT_ADDRESS / 4] !== 0) this.raiseFault();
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
