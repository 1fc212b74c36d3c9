/**
 * A read that is queued behind a whole training step leaves the GPU idle until the host has begun the next. So a small
 * result that was read late last time, such as a loss, is fetched as soon as it is computed.
 */
import type { Batch } from "./batch.ts";
import type { Faults } from "./faults.ts";
import type { GpuBuffer, Result, Write } from "./pool.ts";
import type { Reader } from "./reader.ts";

/** The pool's smallest size. */
const SMALL_BYTES = 256;
/** With fewer launches between a write and its read, the submit that fetching takes would cost more than it saves. */
const LATE = 8;

export class ReadAhead {
  private launches = 0;

  constructor(
    private readonly batch: Batch,
    private readonly reader: Reader,
    private readonly faults: Faults,
  ) {}

  /** Call it after each launch has been encoded. */
  noteWrites(results: readonly Result[], buffers: readonly GpuBuffer[]): void {
    const launch = ++this.launches;
    for (const result of results) {
      const buffer = buffers[result.position];
      if (buffer.capacity > SMALL_BYTES) continue;
      buffer.write = { result, launch, fetched: result.wasReadLate ? this.fetch(buffer) : undefined };
      // Each read earns one fetch.
      result.wasReadLate = false;
    }
  }

  /** Notes a read, and gives all that the buffer holds if that is on its way already. */
  claim({ write }: GpuBuffer): Write["fetched"] {
    if (write && this.launches - write.launch >= LATE) write.result.wasReadLate = true;
    return write?.fetched;
  }

  private fetch({ handle, capacity }: GpuBuffer): Write["fetched"] {
    const { batch, reader } = this;
    const read = reader.stage(handle, 0, capacity, (mapped) => mapped.slice(0));
    const readError = batch.mayHoldIndexError
      ? reader.stage(batch.errorRecord, 0, 4, (mapped) => new Int32Array(mapped)[0] !== 0)
      : undefined;
    batch.submit();
    const fetched = Promise.all([read(), readError?.() ?? false, this.faults.check()]);
    // Nobody may come to read it.
    fetched.catch(() => undefined);
    return fetched;
  }
}
