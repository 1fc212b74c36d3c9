import { describe, expect, it, onTestFinished, vi } from "vitest";
import { DTYPES } from "../../../core/dtype.ts";
import { DeviceError, IndexError, OutOfMemoryError } from "../../../core/errors.ts";
import { encodeElements } from "../../../core/host-array.ts";
import { type WebGpuOptions, familyOf } from "./adapter.ts";
import { withoutOverhead } from "./profiler.ts";
import { WebGpuRuntime } from "./runtime.ts";
import { type Dispatch, EXACT_PACKING } from "./shader.ts";

async function open(options?: WebGpuOptions) {
  const runtime = await WebGpuRuntime.create(options);
  if (!runtime) throw new Error("These tests need a WebGPU adapter: install Chromium and libvulkan1");
  return runtime;
}

/** A launch over an input, an output and one float scalar. */
function launchOf(runtime: WebGpuRuntime, statement: string, overrides: Partial<Dispatch> = {}, operations = 0) {
  const code = `
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @group(0) @binding(2) var<uniform> k: f32;
    @group(0) @binding(3) var<storage, read_write> errors: array<atomic<i32>, 4>;
    @compute @workgroup_size(1) fn main() { ${statement} }`;
  const dispatch: Dispatch = {
    shader: { label: "probe", code, bindings: ["read", "read_write"], uniformWords: 1, reportsErrors: true },
    buffers: [0, 1],
    words: [0],
    scalars: [{ word: 0, slot: 0, type: "f32" }],
    workgroups: [1, 1, 1],
    ...overrides,
  };
  return runtime.createLaunch({ dispatches: [dispatch], temporaries: [], listings: () => [] }, operations);
}

function cell(runtime: WebGpuRuntime, value: number) {
  const buffer = runtime.allocate(1, "float32");
  runtime.upload(buffer, "float32", Float32Array.of(value));
  return buffer;
}

const read = async (runtime: WebGpuRuntime, buffer: { bytes: number }) =>
  (await runtime.download(buffer, "float32", 0, 1))[0];
const ACCUMULATE = "y[0] += k * x[0];";
const runtime = await open();

it("starts to build a shader that rounds to float16 before the program yields, once the device has been tried", async () => {
  const rounding = (value) => launchOf(runtime, `y[0] = ${value}; } ${EXACT_PACKING} fn unused() {`);
  await rounding(1).ready;
  const created = vi.spyOn(runtime.device, "createComputePipelineAsync");
  const launch = rounding(2);
  expect(created).toHaveBeenCalledOnce();
  created.mockRestore();
  await launch.ready;
});

describe("storage", () => {
  it.each(DTYPES.filter((dtype) => dtype !== "float64"))("round-trips %s from any start", async (dtype) => {
    const data = encodeElements([1, 0, -3, 100, -128, 7, 9], dtype);
    const buffer = runtime.allocate(7, dtype);
    runtime.upload(buffer, dtype, data);
    for (const start of [0, 1, 3, 7]) {
      expect(await runtime.download(buffer, dtype, start, 7 - start)).toEqual(data.slice(start));
    }
  });

  it("keeps all the bits of an int64", async () => {
    const [buffer, data] = [runtime.allocate(3, "int64"), BigInt64Array.of(2n ** 31n, -(2n ** 63n), 2n ** 53n + 1n)];
    runtime.upload(buffer, "int64", data);
    expect(await runtime.download(buffer, "int64", 0, 3)).toEqual(data);
  });

  it("refuses what a GPU cannot hold", () => {
    expect(() => runtime.allocate(1, "float64")).toThrow(/no float64/);
  });

  it("reuses released buffers, and counts live bytes", () => {
    const before = runtime.stats.bytes_allocated;
    const first = runtime.allocate(1000, "float32");
    expect(runtime.stats.bytes_allocated - before).toBe(4000);
    runtime.release(first);
    expect(runtime.stats.bytes_allocated).toBe(before);
    expect(runtime.allocate(1001, "int32")).toBe(first);
  });
});

describe("order", () => {
  it("holds among uploads, launches and reads, while a pipeline builds and after", async () => {
    const launch = launchOf(runtime, ACCUMULATE);
    for (let round = 0; round < 2; round++) {
      const [x, y] = [cell(runtime, 0), cell(runtime, 0)];
      const data = new Float32Array(1);
      const reads = [];
      for (let i = 1; i <= 4; i++) {
        data[0] = i;
        runtime.upload(x, "float32", data);
        launch.run([x, y], [10], 0);
        if (i % 2 === 0) reads.push(read(runtime, y));
      }
      expect(await Promise.all(reads)).toEqual([30, 100]);
    }
  });

  it("gives each of many launches its own scalars, and outlives emptyCache", async () => {
    const launch = launchOf(runtime, ACCUMULATE);
    await launch.ready;
    const [x, y] = [cell(runtime, 1), cell(runtime, 0)];
    for (let i = 1; i <= 1000; i++) launch.run([x, y], [i], 0);
    runtime.release(x);
    runtime.emptyCache();
    expect(await read(runtime, y)).toBe(500500);
  });

  it("waits for a large buffer to be confirmed", async () => {
    const large = runtime.allocate(2 ** 24, "float32");
    const data = Float32Array.of(3);
    runtime.upload(large, "float32", data);
    data[0] = 4;
    expect(await read(runtime, large)).toBe(3);
    runtime.release(large);
    runtime.emptyCache();
  });
});

describe("errors", () => {
  it("reports a bad index at the next read, once", async () => {
    const statement = "atomicStore(&errors[0], 1); atomicStore(&errors[1], -5); atomicStore(&errors[2], 2);";
    const [x, y] = [cell(runtime, 1), cell(runtime, 2)];
    launchOf(runtime, statement).run([x, y], [0], 0);
    const error = await read(runtime, x).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(IndexError);
    expect(error.message).toMatch(/-5 .* size 2/);
    expect(await read(runtime, x)).toBe(1);
  });

  it("never gives what a kernel that failed to build should have written", async () => {
    const [x, y, z] = [cell(runtime, 1), cell(runtime, 0), cell(runtime, 0)];
    const broken = launchOf(runtime, "y[0] = missing;");
    broken.run([x, y], [0], 0);
    launchOf(runtime, ACCUMULATE).run([y, z], [1], 0);
    await expect(broken.ready).rejects.toThrow(/missing/);
    await expect(runtime.synchronize()).rejects.toThrow(/could not build the kernel probe/);
    await expect(read(runtime, z)).rejects.toThrow(DeviceError);
    expect(await read(runtime, x)).toBe(1);
  });

  it("fails every read after the GPU has dropped a batch", async () => {
    const own = await open();
    const x = cell(own, 1);
    launchOf(own, ACCUMULATE).run([x, x], [1], 0);
    await expect(read(own, x)).rejects.toThrow(/refused a command/);
    await expect(read(own, x)).rejects.toThrow(DeviceError);
  });

  it("reports a lost device", async () => {
    const own = await open();
    const x = cell(own, 1);
    own.device.destroy();
    await expect(read(own, x)).rejects.toThrow(/GPU was lost/);
  });

  it("names the limit that was passed", async () => {
    const own = await open({ limits: "default", memoryLimit: 2 ** 20 });
    expect(own.capabilities).toMatchObject({ maxStorageBuffers: 8, maxWorkgroupBytes: 16384, maxThreads: 256 });
    expect(() => own.allocate(2 ** 26 + 1, "float32")).toThrow(/maxStorageBufferBindingSize/);
    expect(() => own.allocate(2 ** 19, "float32")).toThrow(OutOfMemoryError);
    expect(() => launchOf(own, "", { workgroups: [65536, 1, 1] })).toThrow(/maxComputeWorkgroupsPerDimension/);
  });
});

it.each([
  [[], /timestamp/],
  [["timestamp-query"], /host's clock/],
])("profiles without the features %j", async (withoutFeatures, method) => {
  const own = await open({ withoutFeatures });
  const [x, y] = [cell(own, 1), cell(own, 0)];
  const launch = launchOf(own, ACCUMULATE);
  own.startProfile();
  for (const tag of [7, 8, 9]) launch.run([x, y], [tag], tag);
  const profile = await own.stopProfile();
  expect(profile.method).toMatch(method);
  expect(profile.timings.map(({ kernel }) => kernel)).toEqual([7, 8, 9]);
  expect(profile.timings[2].start).toBeGreaterThanOrEqual(profile.timings[0].start);
  expect(await read(own, y)).toBe(24);
});

it.each([
  ["nvidia", "hopper", "nvidia"],
  ["amd", "rdna-3", "amd"],
  ["intel", "gen-12lp", "intel"],
  ["apple", "metal-3", "apple"],
  ["qualcomm", "adreno-7xx", "mobile"],
  ["google", "swiftshader", "software"],
  ["", "", "generic"],
])("puts %s %s in the family %s", (vendor, architecture, family) => {
  expect(familyOf({ vendor, architecture, description: "" })).toBe(family);
});

it("takes all profiles with one query set, however long they are", async () => {
  const own = await open();
  const create = vi.spyOn(own.device, "createQuerySet");
  const [x, y, launch] = [cell(own, 1), cell(own, 0), launchOf(own, ACCUMULATE)];
  const profiles = [2100, 3].map((count) => {
    own.startProfile();
    for (let tag = 0; tag < count; tag++) launch.run([x, y], [1], tag);
    return own.stopProfile();
  });
  const [long, short] = (await Promise.all(profiles)).map(({ timings }) => timings);
  expect([long.length, short.length, create.mock.calls.length]).toEqual([2100, 3, 1]);
  expect(long.map(({ start }) => start)).toEqual(long.map(({ start }) => start).sort((a, b) => a - b));
});

it("profiles by the host's clock where a query set is refused", async () => {
  const own = await open();
  const create = own.device.createQuerySet.bind(own.device);
  own.device.createQuerySet = (descriptor) => create({ ...descriptor, count: 5000 });
  const [x, y] = [cell(own, 2), cell(own, 0)];
  own.startProfile();
  launchOf(own, ACCUMULATE).run([x, y], [3], 1);
  const { method, timings } = await own.stopProfile();
  expect([method, timings.length, await read(own, y)]).toEqual([expect.stringContaining("host's clock"), 1, 6]);
});

it.each([
  ["light launches together", 0, 500, 0],
  ["heavy launches one by one on a slow GPU", 2 * 4096 ** 3, 500, 6],
  ["heavy launches by threes where one takes 10 ms", 2 * 4096 ** 3, 10, 2],
  ["heavy launches together on a fast GPU", 2 * 4096 ** 3, 1, 0],
])("submits %s", async (_, operations, milliseconds, expected) => {
  const own = await open();
  const { queue } = own.device;
  const [x, y, launch] = [cell(own, 1), cell(own, 0), launchOf(own, ACCUMULATE, {}, operations)];
  let now = 0;
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const done = queue.onSubmittedWorkDone.bind(queue);
  queue.onSubmittedWorkDone = () => done().then(() => void (now = milliseconds));
  launch.run([x, y], [1], 0);
  await own.synchronize();
  const submit = vi.spyOn(queue, "submit");
  for (let count = 0; count < 6; count++) launch.run([x, y], [1], 0);
  expect(submit).toHaveBeenCalledTimes(expected);
  expect(await read(own, y)).toBe(7);
});

describe("a small result that is read late", () => {
  async function loop(statement) {
    const own = await open();
    const [x, loss, other] = [cell(own, 1), cell(own, 0), cell(own, 0)];
    const [forward, backward] = [launchOf(own, statement), launchOf(own, ACCUMULATE)];
    await Promise.all([forward.ready, backward.ready]);
    const step = (value) => {
      forward.run([x, loss], [value], 0);
      for (let count = 0; count < 10; count++) backward.run([x, other], [1], 0);
    };
    for (const value of [1, 2]) {
      step(value);
      expect(await read(own, loss)).toBe(value);
    }
    return { own, x, loss, step, backward };
  }

  it("is fetched before the work that follows it", async () => {
    const { own, loss, step } = await loop("y[0] = k;");
    const stage = vi.spyOn(own.reader, "stage");
    step(3);
    const fetches = stage.mock.calls.length;
    expect(await read(own, loss)).toBe(3);
    expect([fetches > 0, stage.mock.calls.length]).toEqual([true, fetches]);
  });

  it("is read anew after a launch, a profiled launch or an upload has changed it", async () => {
    const { own, x, loss, step, backward } = await loop("y[0] = k;");
    const changes = [
      () => backward.run([x, loss], [4], 0),
      () => own.upload(loss, "float32", Float32Array.of(7)),
      () => (own.startProfile(), backward.run([x, loss], [4], 0), own.stopProfile()),
    ];
    for (const change of changes) {
      step(5);
      await read(own, loss);
      step(3);
      await change();
      expect(await read(own, loss)).toBe(7);
    }
  });

  it("comes after an error of the work before it", async () => {
    const { own, loss, step } = await loop("y[0] = k; if (k > 2.5 && k < 3.5) { atomicStore(&errors[0], 1); }");
    step(3);
    await expect(read(own, loss)).rejects.toThrow(IndexError);
    step(4);
    expect(await read(own, loss)).toBe(4);
  });
});

it("takes a pass's own time out of a profile", () => {
  // Each pass adds 5 to kernels of 3, 15 and 40, and the device idles for 100 before the last.
  const passes = [
    { kernel: 1, repeats: 0, start: 0, end: 8 },
    { kernel: 1, repeats: 8, start: 8, end: 37 },
    { kernel: 2, repeats: 0, start: 37, end: 57 },
    { kernel: 2, repeats: 2, start: 57, end: 92 },
    { kernel: 3, repeats: 0, start: 192, end: 237 },
  ];
  expect(withoutOverhead(passes)).toEqual([
    { kernel: 1, start: 0, duration: 3 },
    { kernel: 2, start: 3, duration: 15 },
    { kernel: 3, start: 118, duration: 40 },
  ]);
});

it("gives a duration where the repeats took longer than the first run", () => {
  const passes = [
    { kernel: 1, repeats: 0, start: 0, end: 1 },
    { kernel: 1, repeats: 2, start: 1, end: 5 },
  ];
  expect(withoutOverhead(passes)[0].duration).toBe(2);
});
