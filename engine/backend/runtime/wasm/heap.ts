import { HEAP_ADDRESS, OVERREAD_BYTES } from "../../codegen/wasm/abi.ts";
import { OutOfMemoryError } from "../../../core/errors.ts";
import { Allocator } from "./allocator.ts";

export const PAGE_BYTES = 65536;
const MAXIMUM_PAGES = 65536;
const INITIAL_PAGES = 16;

/** Phones refuse to reserve the whole 4 GiB, so smaller limits are tried in turn. */
export function createMemory(shared: boolean): WebAssembly.Memory {
  for (let maximum = MAXIMUM_PAGES; ; maximum /= 2) {
    try {
      return new WebAssembly.Memory({ initial: INITIAL_PAGES, maximum, shared });
    } catch (error) {
      if (maximum <= MAXIMUM_PAGES / 16) throw error;
    }
  }
}

const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20)} MiB`;

/** WebAssembly's memory, grown on demand. Growing replaces `buffer`, so keep no view of it. */
export class Heap extends Allocator {
  readonly memory: WebAssembly.Memory;
  buffer: ArrayBuffer;
  /** Views of the reserved addresses below the heap. */
  words!: Int32Array;
  doubles!: Float64Array;

  constructor(memory: WebAssembly.Memory) {
    super(HEAP_ADDRESS, (end) => this.grow(end + OVERREAD_BYTES));
    this.memory = memory;
    this.buffer = memory.buffer;
    this.refresh();
  }

  private grow(end: number): void {
    const pages = this.buffer.byteLength / PAGE_BYTES;
    const needed = Math.ceil(end / PAGE_BYTES);
    if (needed <= pages) return;
    // Pages cost nothing until they are touched, while each growth costs a garbage collection.
    const generous = Math.min(MAXIMUM_PAGES, Math.max(needed, 2 * pages));
    for (const target of needed > MAXIMUM_PAGES ? [] : [generous, needed]) {
      try {
        this.memory.grow(target - pages);
        return this.refresh();
      } catch (error) {
        if (!(error instanceof RangeError)) throw error;
      }
    }
    const cause = needed > MAXIMUM_PAGES ? "WebAssembly's limit is 4096 MiB" : "the system has no more to give";
    throw new OutOfMemoryError(
      `CPU out of memory: tried to allocate ${mebibytes(end - OVERREAD_BYTES - this.top)} beyond the ${mebibytes(this.top)} in use, but ${cause}`,
    );
  }

  private refresh(): void {
    this.buffer = this.memory.buffer;
    this.words = new Int32Array(this.buffer, 0, HEAP_ADDRESS / 4);
    this.doubles = new Float64Array(this.buffer, 0, HEAP_ADDRESS / 8);
  }
}
