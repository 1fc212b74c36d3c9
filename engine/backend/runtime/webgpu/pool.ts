import { DeviceError, OutOfMemoryError, invariant } from "../../../core/errors.ts";
import type { DeviceBuffer, DeviceStats } from "../backend.ts";
import { STORAGE_USAGE } from "./flags.ts";

const MEBIBYTE = 2 ** 20;
/** Work on a new buffer of this size waits until the driver has confirmed it, so that running out is survivable. */
const CONFIRMED_BYTES = 64 * MEBIBYTE;
/** Idle buffers are kept up to this size, or up to the peak of live memory if that is more. */
const IDLE_BYTES = 256 * MEBIBYTE;

export interface GpuBuffer extends DeviceBuffer {
  bytes: number;
  readonly id: number;
  readonly capacity: number;
  handle: GPUBuffer;
  /** When it was last released, or 0 while it is in use. */
  releasedAt: number;
  /** The last batch that names it. */
  batch: number;
  /** Settles when the driver has answered the request for its memory. */
  pending: Promise<void> | undefined;
  /** The driver refused the memory. */
  refusal: Error | undefined;
  /** Work that should have written it did not run. */
  fault: Error | undefined;
  /** Kept for a small buffer, while it holds what a launch wrote. */
  write: Write | undefined;
}

/** One of the buffers that a launch writes, over all its runs. */
export interface Result {
  readonly position: number;
  wasReadLate: boolean;
}

export interface Write {
  readonly result: Result;
  readonly launch: number;
  /** The buffer's content, and whether the work before it met a bad index. */
  readonly fetched?: Promise<readonly [bytes: ArrayBuffer, hasIndexError: boolean, checked: unknown]>;
}

/** Eight sizes to each power of two, which wastes at most an eighth. */
function sizeClass(bytes: number): number {
  if (bytes <= 256) return 256;
  const step = Math.max(256, 1 << (28 - Math.clz32(bytes - 1)));
  return Math.ceil(bytes / step) * step;
}

const mebibytes = (bytes: number): string => `${Math.ceil(bytes / MEBIBYTE)} MiB`;

/** Whole buffers by size. One buffer cannot be bound both to read and to write, so none is ever subdivided. */
export class BufferPool {
  /** Each list falls in id. Always taking the oldest makes a loop meet the same buffers, and so the same bind groups. */
  private readonly idle = new Map<number, GpuBuffer[]>();
  readonly maxBytes: number;
  private idleBytes = 0;
  private created = 0;
  private releases = 0;

  /** `retire` must destroy the buffers once the work that is queued has been submitted. */
  constructor(
    private readonly device: GPUDevice,
    private readonly stats: DeviceStats,
    private readonly memoryLimit: number,
    private readonly retire: (buffers: GpuBuffer[]) => void,
  ) {
    const { maxBufferSize, maxStorageBufferBindingSize } = device.limits;
    this.maxBytes = Math.floor(Math.min(maxBufferSize, maxStorageBufferBindingSize) / 16) * 16;
  }

  take(neededBytes: number): GpuBuffer {
    const { stats } = this;
    const bytes = Math.ceil(neededBytes / 16) * 16;
    this.checkRoom(bytes);
    const capacity = Math.min(sizeClass(bytes), this.maxBytes);
    const buffer = this.reuse(capacity) ?? this.create(capacity);
    buffer.bytes = bytes;
    buffer.releasedAt = 0;
    stats.bytes_allocated += bytes;
    stats.peak_bytes_allocated = Math.max(stats.peak_bytes_allocated, stats.bytes_allocated);
    return buffer;
  }

  give(buffer: GpuBuffer): void {
    invariant(buffer.releasedAt === 0, "a GPU buffer was released twice");
    buffer.releasedAt = ++this.releases;
    this.stats.bytes_allocated -= buffer.bytes;
    this.idleBytes += buffer.capacity;
    let list = this.idle.get(buffer.capacity);
    if (!list) this.idle.set(buffer.capacity, (list = []));
    let position = list.length;
    for (; position > 0 && list[position - 1].id < buffer.id; position--) list[position] = list[position - 1];
    list[position] = buffer;
  }

  /** Destroys the buffers that have been idle longest, until at most `keptBytes` are left. */
  trim(keptBytes: number): void {
    const byAge = [...this.idle.values()].flat().sort((a, b) => a.releasedAt - b.releasedAt);
    const retired = new Set<GpuBuffer>();
    for (const buffer of byAge) {
      if (this.idleBytes <= keptBytes) break;
      this.idleBytes -= buffer.capacity;
      retired.add(buffer);
    }
    for (const [capacity, list] of this.idle) {
      const kept = list.filter((buffer) => !retired.has(buffer));
      this.idle.set(capacity, kept);
    }
    if (retired.size > 0) this.retire([...retired]);
  }

  private checkRoom(bytes: number): void {
    if (bytes > this.maxBytes) {
      throw new DeviceError(
        `A tensor of ${bytes} bytes is past this GPU's limit of ${this.maxBytes} bytes for one buffer ` +
          "(maxStorageBufferBindingSize). Split it, or use a smaller batch.",
      );
    }
    const live = this.stats.bytes_allocated;
    if (live + bytes > this.memoryLimit) {
      throw new OutOfMemoryError(
        `Out of GPU memory: ${mebibytes(bytes)} more were asked for, with ${mebibytes(live)} in use ` +
          `and a limit of ${mebibytes(this.memoryLimit)}.`,
      );
    }
  }

  private reuse(capacity: number): GpuBuffer | undefined {
    const list = this.idle.get(capacity);
    for (let buffer = list?.pop(); buffer; buffer = list?.pop()) {
      this.idleBytes -= capacity;
      if (!buffer.refusal) return buffer;
    }
    return undefined;
  }

  private create(capacity: number): GpuBuffer {
    const { device, stats } = this;
    const room = this.memoryLimit - stats.bytes_allocated - capacity;
    const allowed = Math.min(Math.max(IDLE_BYTES, stats.peak_bytes_allocated), room);
    if (this.idleBytes > allowed) this.trim(allowed / 2);

    const confirmed = capacity >= CONFIRMED_BYTES;
    if (confirmed) device.pushErrorScope("out-of-memory");
    const buffer: GpuBuffer = {
      bytes: 0,
      id: ++this.created,
      capacity,
      handle: device.createBuffer({ size: capacity, usage: STORAGE_USAGE }),
      releasedAt: 0,
      batch: 0,
      pending: undefined,
      refusal: undefined,
      fault: undefined,
      write: undefined,
    };
    if (confirmed) buffer.pending = this.confirm(buffer, device.popErrorScope());
    return buffer;
  }

  private async confirm(buffer: GpuBuffer, answer: Promise<GPUError | null>): Promise<void> {
    const error = await answer.catch(() => null);
    buffer.pending = undefined;
    if (!error) return;
    buffer.refusal = new OutOfMemoryError(
      `Out of GPU memory: the driver refused ${mebibytes(buffer.capacity)}, ` +
        `with ${mebibytes(this.stats.bytes_allocated)} in use.`,
    );
    this.trim(0);
  }
}
