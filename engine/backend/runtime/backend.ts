import type { KernelTiming } from "../../core/artifacts.ts";
import type { DType } from "../../core/dtype.ts";
import type { HostArray } from "../../core/host-array.ts";
import type { Kernel, Listing } from "../../ir/kernel.ts";

/** A whole allocation. Each back end extends it with its own handle. */
export interface DeviceBuffer {
  readonly bytes: number;
}

export interface DeviceStats {
  kernels_built: number;
  dispatches: number;
  bytes_allocated: number;
  peak_bytes_allocated: number;
}

/** What the compiler must know of a device. */
export interface Target {
  readonly kind: "cpu" | "gpu";
  /** The most buffers that a kernel may name. The back end has set aside those that it needs itself. */
  readonly maxBuffers: number;
  readonly hasFloat64: boolean;
  /** Its float16 products are so fast that a convolution gains by first copying its operands, to read them by channel. */
  prefersChannelsLast?: boolean;
  /** Into which of `counts` a product's depth is best split, if adding up the shares takes no dispatch. It is 1 if none pays. */
  sharesOfDepth?(product: Kernel, sizes: readonly number[], counts: readonly number[]): number;
}

export interface DeviceInfo {
  /** For people: "WASM SIMD, 2 threads", or the adapter's description. */
  readonly description: string;
  /** A GPU that is emulated on the CPU. */
  readonly software: boolean;
}

/** Memory and a queue. All work takes effect in the order of the calls, and only reads wait for it. */
export interface Runtime {
  readonly target: Target;
  readonly info: DeviceInfo;
  readonly stats: DeviceStats;
  /** The size of the largest buffer, where that is less than all of memory. */
  readonly maxBufferBytes?: number;
  /** Room for `count` elements (maybe none), with any content. Throws an `OutOfMemoryError` or a `DeviceError`. */
  allocate(count: number, dtype: DType): DeviceBuffer;
  /** The buffer may be handed out again at once: queued work still sees it as it was. */
  release(buffer: DeviceBuffer): void;
  /** Fills a buffer from its start, with what `data` holds at the time of the call. */
  upload(buffer: DeviceBuffer, dtype: DType, data: HostArray): void;
  /** A copy of the elements as they are at the time of the call. Rejects with any error that the queue has met. */
  download(buffer: DeviceBuffer, dtype: DType, start: number, count: number): Promise<HostArray>;
  /** The same with no wait, where memory is the host's. */
  downloadNow?(buffer: DeviceBuffer, dtype: DType, start: number, count: number): HostArray;
  synchronize(): Promise<void>;
  /** Gives pooled memory back to the system. */
  emptyCache(): void;
  /**
   * Times every launch from now on, under the tag that it was run with. With `isCoarse`, launches that are submitted
   * together may be timed as one, which leaves them to run as they do with no profile.
   */
  startProfile(isCoarse?: boolean): void;
  /** `method` says how the times were taken, such as timestamp queries or the host's clock. */
  stopProfile(): Promise<{ readonly method: string; readonly timings: KernelTiming[] }>;
}

/** A kernel at known sizes. It may take several dispatches and temporaries of its own. */
export interface Launch {
  /**
   * `buffers` and `scalars` follow the kernel's lists, and the caller may reuse both arrays. Bools are 0 or 1.
   * Only an `i64` that is no safe integer is a bigint.
   */
  run(buffers: readonly DeviceBuffer[], scalars: readonly (number | bigint)[], tag: number): void;
  /** Settles when its code is built. `run` need not wait: its work stays in the queue until then. */
  readonly ready: Promise<void>;
  listings(): Listing[];
  /** Times other ways to run it, on scratch memory, and keeps the fastest. It gives a label for its choice, which saves the timing when passed again. */
  tune?(remembered?: string): Promise<string | undefined>;
}

/** A runtime together with the code generators and templates that serve it. */
export interface Backend {
  readonly runtime: Runtime;
  /**
   * `sizes` fills the kernel's `Extent` slots. Code is specialised only by their class (divisibility, a bucket of
   * length) and is cached, so new sizes seldom build anything and `prepare` is cheap.
   */
  prepare(kernel: Kernel, sizes: readonly number[]): Launch;
}
