import type { KernelTiming } from "../../../core/artifacts.ts";
import { type DType, ELEMENT_BYTES } from "../../../core/dtype.ts";
import { invariant } from "../../../core/errors.ts";
import { HOST_ARRAYS, type HostArray } from "../../../core/host-array.ts";
import { type Kernel, kernelKey, loopsOf } from "../../../ir/kernel.ts";
import { separateSums } from "../../../ir/operand-reductions.ts";
import { printKernel } from "../../../ir/loop-printer.ts";
import { verifyKernel } from "../../../ir/loop-verifier.ts";
import type { Backend, DeviceBuffer, DeviceStats, Runtime, Target } from "../backend.ts";
import { runAttention, runAttentionBackward } from "./attention.ts";
import { runBlockKernel } from "../interpreter/block.ts";
import { LoopInterpreter } from "./loop.ts";
import { type Arguments, Memory } from "../interpreter/memory.ts";
import { runScan, runSort } from "./ordering.ts";
import { runSpmm } from "./spmm.ts";

/** Huge in every float dtype and far out of range as an index, so a read of unwritten memory shows. */
const JUNK = 0x7b;

function interpret(kernel: Kernel, launch: Arguments): void {
  if (kernel.kind === "attention") runAttention(kernel, launch);
  else if (kernel.kind === "attention_backward") runAttentionBackward(kernel, launch);
  else if (kernel.kind === "block") runBlockKernel(kernel, launch);
  else if (kernel.kind === "scan") runScan(kernel, launch);
  else if (kernel.kind === "sort") runSort(kernel, launch);
  else if (kernel.kind === "spmm") runSpmm(kernel, launch);
  else {
    for (const [loop, sums] of loopsOf(kernel).map(separateSums)) {
      const first = new LoopInterpreter(loop, launch);
      first.run();
      if (sums) new LoopInterpreter(sums, launch, first.samples).run();
    }
  }
}

/** The meaning of every kernel, written plainly, for tests. `limits` lets it refuse what another device would. */
export function createReferenceBackend(limits: Partial<Target> = {}): Backend {
  const target: Target = { kind: "cpu", maxBuffers: 64, hasFloat64: true, ...limits };
  const stats: DeviceStats = { kernels_built: 0, dispatches: 0, bytes_allocated: 0, peak_bytes_allocated: 0 };
  const contents = new WeakMap<DeviceBuffer, ArrayBuffer>();
  const built = new Set<string>();
  let timings: KernelTiming[] | undefined;

  function elementsOf(buffer: DeviceBuffer, dtype: DType): HostArray {
    const bytes = contents.get(buffer);
    invariant(bytes, "a buffer was used after its release, or on another device");
    return new HOST_ARRAYS[dtype](bytes, 0, Math.floor(bytes.byteLength / ELEMENT_BYTES[dtype]));
  }

  function downloadNow(buffer: DeviceBuffer, dtype: DType, start: number, count: number): HostArray {
    const elements = elementsOf(buffer, dtype);
    invariant(start >= 0 && start + count <= elements.length, "a download reaches outside its buffer");
    return elements.slice(start, start + count);
  }

  const runtime: Runtime = {
    target,
    stats,
    info: { description: "Reference interpreter", software: false },
    allocate(count, dtype) {
      const buffer = { bytes: count * ELEMENT_BYTES[dtype] };
      contents.set(buffer, new Uint8Array(buffer.bytes).fill(JUNK).buffer);
      stats.bytes_allocated += buffer.bytes;
      stats.peak_bytes_allocated = Math.max(stats.peak_bytes_allocated, stats.bytes_allocated);
      return buffer;
    },
    release(buffer) {
      invariant(contents.delete(buffer), "a buffer was released twice");
      stats.bytes_allocated -= buffer.bytes;
    },
    upload(buffer, dtype, data) {
      invariant(data instanceof HOST_ARRAYS[dtype], `an upload of ${dtype} got a ${data.constructor.name}`);
      const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
      new Uint8Array(elementsOf(buffer, dtype).buffer).set(bytes);
    },
    download: async (...range) => downloadNow(...range),
    downloadNow,
    synchronize: () => Promise.resolve(),
    emptyCache() {},
    startProfile() {
      timings = [];
    },
    async stopProfile() {
      const profile = { method: "the host's clock", timings: timings ?? [] };
      timings = undefined;
      return profile;
    },
  };

  function bind(kernel: Kernel, buffers: readonly DeviceBuffer[]): Memory[] {
    return kernel.buffers.map(({ dtype, access }, position) => {
      const uses = kernel.buffers.filter((_, other) => buffers[other] === buffers[position]).length;
      invariant(access === "read" || uses === 1, `buffer ${position} is written, and is bound twice`);
      return new Memory(elementsOf(buffers[position], dtype), dtype, `buffer ${position}`);
    });
  }

  return {
    runtime,
    prepare(kernel, given) {
      const sizes = [...given];
      verifyKernel(kernel, sizes);
      invariant(kernel.buffers.length <= target.maxBuffers, `a kernel names ${kernel.buffers.length} buffers`);
      if (!built.has(kernelKey(kernel))) stats.kernels_built++;
      built.add(kernelKey(kernel));
      return {
        ready: Promise.resolve(),
        listings: () => [printKernel(kernel)],
        run(buffers, scalars, tag) {
          invariant(scalars.length >= kernel.scalars.length, "a launch lacks some of its kernel's scalars");
          const start = performance.now();
          stats.dispatches++;
          interpret(kernel, { memories: bind(kernel, buffers), sizes, scalars });
          timings?.push({ kernel: tag, start, duration: performance.now() - start });
        },
      };
    },
  };
}
