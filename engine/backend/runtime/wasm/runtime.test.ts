import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { OutOfMemoryError } from "../../../core/errors.ts";
import { alignedSize, Allocator } from "./allocator.ts";
import { WasmRuntime } from "./runtime.ts";

describe("the allocator", () => {
  it("never overlaps blocks, and merges all that is freed", () => {
    const steps = fc.array(fc.tuple(fc.boolean(), fc.nat(20_000)), { maxLength: 200, size: "max" });
    fc.assert(
      fc.property(steps, (list) => {
        const allocator = new Allocator(64, () => {});
        const live: [number, number][] = [];
        for (const [frees, number] of list) {
          if (frees && live.length > 0) allocator.free(...live.splice(number % live.length, 1)[0]);
          else {
            const size = alignedSize(number);
            const start = allocator.allocate(size);
            expect(live.some(([other, length]) => start < other + length && other < start + size)).toBe(false);
            live.push([start, size]);
          }
        }
        for (const block of live) allocator.free(...block);
        expect(allocator.top).toBe(64);
      }),
    );
  });

  it("reuses neighbouring holes as one", () => {
    const allocator = new Allocator(0, () => {});
    const [first, second] = [1024, 2048, 64].map((size) => allocator.allocate(size));
    allocator.free(first, 1024);
    allocator.free(second, 2048);
    expect(allocator.allocate(3072)).toBe(first);
  });
});

describe("the runtime", () => {
  it("keeps data while memory grows past 2 GiB, and names its limit", () => {
    const runtime = new WasmRuntime("not needed");
    const low = runtime.allocate(2, "int64");
    runtime.upload(low, "int64", BigInt64Array.of(-1n, 2n ** 62n));
    const filler = runtime.allocate(3 * 2 ** 30, "uint8");
    const high = runtime.allocate(2, "float64");
    runtime.upload(high, "float64", Float64Array.of(0.1, 2));
    expect(high.address).toBeGreaterThan(2 ** 31);
    expect(() => runtime.allocate(2 ** 30, "uint8")).toThrow(OutOfMemoryError);
    expect(() => runtime.allocate(2 ** 40, "float32")).toThrow("limit is 4096 MiB");
    runtime.release(filler);
    expect([...runtime.downloadNow(low, "int64", 1, 1)]).toEqual([2n ** 62n]);
    expect([...runtime.downloadNow(high, "float64", 0, 2)]).toEqual([0.1, 2]);
    expect(runtime.stats.bytes_allocated).toBe(32);
  });
});
