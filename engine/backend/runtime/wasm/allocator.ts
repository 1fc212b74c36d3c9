/** A cache line, so that neighbouring buffers share none. */
export const ALIGNMENT = 64;

export const alignedSize = (bytes: number): number => Math.max(1, Math.ceil(bytes / ALIGNMENT)) * ALIGNMENT;

/** Four bins for each power of two. Every block in a higher bin is larger than every block in a lower one. */
function binOf(size: number): number {
  const lines = size / ALIGNMENT;
  const power = 31 - Math.clz32(lines);
  return power < 2 ? lines : 4 * power + ((lines >> (power - 2)) & 3);
}

/**
 * Hands out ranges of addresses. Freed neighbours merge, and the most recently freed block that fits is taken
 * first, since it is the likeliest to be in the processor's cache. Sizes come from `alignedSize`.
 */
export class Allocator {
  /** All above it is free. */
  top: number;
  private readonly sizeAt = new Map<number, number>();
  private readonly startBefore = new Map<number, number>();
  private readonly bins: number[][] = Array.from({ length: binOf(2 ** 32) + 1 }, () => []);
  private readonly reach: (end: number) => void;

  /** `reach` makes memory exist up to an address, or throws. */
  constructor(start: number, reach: (end: number) => void) {
    this.top = start;
    this.reach = reach;
  }

  allocate(size: number): number {
    const first = size < 2 ** 32 && this.sizeAt.size > 0 ? binOf(size) : this.bins.length;
    for (let bin = first; bin < this.bins.length; bin++) {
      const starts = this.bins[bin];
      for (let i = starts.length - 1; i >= 0; i--) {
        const start = starts[i];
        const free = this.sizeAt.get(start)!;
        if (free < size) continue;
        this.unlist(start, free);
        if (free > size) this.list(start + size, free - size);
        return start;
      }
    }
    const start = this.top;
    this.reach(start + size);
    this.top += size;
    return start;
  }

  free(address: number, size: number): void {
    const start = this.startBefore.get(address) ?? address;
    if (start < address) this.unlist(start, address - start);
    const following = this.sizeAt.get(address + size) ?? 0;
    if (following > 0) this.unlist(address + size, following);
    const end = address + size + following;
    if (end === this.top) this.top = start;
    else this.list(start, end - start);
  }

  private list(start: number, size: number): void {
    this.sizeAt.set(start, size);
    this.startBefore.set(start + size, start);
    this.bins[binOf(size)].push(start);
  }

  private unlist(start: number, size: number): void {
    this.sizeAt.delete(start);
    this.startBefore.delete(start + size);
    const starts = this.bins[binOf(size)];
    starts[starts.lastIndexOf(start)] = starts[starts.length - 1];
    starts.pop();
  }
}
