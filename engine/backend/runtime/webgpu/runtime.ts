import type { KernelTiming } from "../../../core/artifacts.ts";
import type { DType } from "../../../core/dtype.ts";
import { DeviceError, StateError, invariant } from "../../../core/errors.ts";
import { faultError } from "../../../core/faults.ts";
import { HOST_ARRAYS, type HostArray } from "../../../core/host-array.ts";
import type { DeviceBuffer, DeviceInfo, DeviceStats, Launch, Runtime, Target } from "../backend.ts";
import { type AcquiredDevice, type WebGpuOptions, acquireDevice } from "./adapter.ts";
import { Batch } from "./batch.ts";
import { Faults } from "./faults.ts";
import { WorkOrder } from "./order.ts";
import { type Pipeline, PipelineCache } from "./pipelines.ts";
import { BufferPool, type GpuBuffer, type Result, type Write } from "./pool.ts";
import { HostClockProfiler, openQuerySet, type Profiler, TimestampProfiler } from "./profiler.ts";
import { ReadAhead } from "./read-ahead.ts";
import { Reader } from "./reader.ts";
import { bytesOfTemporary, type Dispatch, type GpuCapabilities, type Recipe } from "./shader.ts";
import { fromStored, storedBytes, toStored } from "./storage.ts";

/** A software adapter takes the host's memory, and the system would kill the process before it refused any. */
const SOFTWARE_MEMORY_LIMIT = 4 * 2 ** 30;

/** What the memory traffic of one workgroup is worth in arithmetic. */
const WORK_OF_A_GROUP = 100_000;

/** A profile repeats a short launch, up to this often and for about this many operations. */
const REPEATS = { most: 8, work: 1e10 };

interface Program {
  readonly dispatches: readonly Dispatch[];
  readonly pipelines: readonly Pipeline[];
  /** About how many operations it takes. */
  readonly work: number;
  readonly results: readonly Result[];
  /** How often a profile may run it again. */
  readonly repeats: number;
  /** Every pipeline is there. */
  built: boolean;
}

/** It has its profiler by the time that its first launch is encoded. */
interface Profile {
  profiler?: Profiler;
}

const isSound = (buffer: GpuBuffer): boolean => !buffer.pending && !buffer.refusal && !buffer.fault;
const faultOf = (buffer: GpuBuffer): Error | undefined => buffer.refusal ?? buffer.fault;

export class WebGpuRuntime implements Runtime {
  readonly target: Target;
  readonly info: DeviceInfo;
  readonly capabilities: GpuCapabilities;
  readonly device: GPUDevice;
  readonly stats: DeviceStats = { kernels_built: 0, dispatches: 0, bytes_allocated: 0, peak_bytes_allocated: 0 };

  private readonly faults: Faults;
  private readonly batch: Batch;
  private readonly order: WorkOrder;
  private readonly pool: BufferPool;
  private readonly pipelines: PipelineCache;
  private readonly reader: Reader;
  private readonly readAhead: ReadAhead;
  private profile: Profile | undefined;
  private querySet: Promise<GPUQuerySet | null> | undefined;

  /** Gives null where there is no GPU. */
  static async create(options: WebGpuOptions = {}): Promise<WebGpuRuntime | null> {
    const acquired = await acquireDevice(options);
    return acquired && new WebGpuRuntime(acquired, options.memoryLimit);
  }

  private constructor({ device, info, capabilities }: AcquiredDevice, memoryLimit?: number) {
    this.device = device;
    this.info = info;
    this.capabilities = capabilities;
    // One binding is set aside for the error record, and one for a kernel's scratch.
    this.target = { kind: "gpu", maxBuffers: capabilities.maxStorageBuffers - 2, hasFloat64: false };
    this.faults = new Faults(device);
    this.batch = new Batch(device);
    this.order = new WorkOrder(
      () => this.batch.submit(),
      (error) => (this.faults.fatal ??= error),
    );
    const limit = memoryLimit ?? (info.software ? SOFTWARE_MEMORY_LIMIT : Infinity);
    this.pool = new BufferPool(device, this.stats, limit, (buffers) => this.retire(buffers));
    this.pipelines = new PipelineCache(device, this.stats);
    this.reader = new Reader(device, this.batch, this.faults, !info.software);
    this.readAhead = new ReadAhead(this.batch, this.reader, this.faults);
  }

  get maxBufferBytes(): number {
    return this.pool.maxBytes;
  }

  allocate(count: number, dtype: DType): DeviceBuffer {
    if (count >= 2 ** 31) throw new DeviceError(`A GPU tensor has fewer than 2^31 elements, but got ${count}`);
    return this.take(count * storedBytes(dtype));
  }

  release(buffer: DeviceBuffer): void {
    this.pool.give(buffer as GpuBuffer);
  }

  upload(buffer: DeviceBuffer, dtype: DType, data: HostArray): void {
    const target = buffer as GpuBuffer;
    invariant(data.length * storedBytes(dtype) <= target.bytes, "an upload is larger than its buffer");
    if (data.length === 0) return;
    const stored = toStored(data, dtype, this.order.blocked || target.pending !== undefined);
    this.order.add(() => target.pending);
    this.order.add(() => {
      target.write = undefined;
      if (target.refusal) this.faults.report(target.refusal);
      else this.batch.write(target, stored);
    });
  }

  download(buffer: DeviceBuffer, dtype: DType, start: number, count: number): Promise<HostArray> {
    if (count === 0) return this.synchronize().then(() => new HOST_ARRAYS[dtype](0));
    const source = buffer as GpuBuffer;
    const first = start * storedBytes(dtype);
    const skipped = first % 4;
    const bytes = Math.ceil((skipped + count * storedBytes(dtype)) / 4) * 4;
    invariant(first - skipped + bytes <= source.bytes, "a download reaches past its buffer");
    this.order.add(() => source.pending);
    return this.order.ask(() => {
      const fault = faultOf(source);
      if (fault) return this.checked(() => Promise.reject(fault));
      const decode = (mapped: ArrayBuffer): HostArray => fromStored(mapped, skipped, count, dtype);
      const fetched = this.readAhead.claim(source);
      if (fetched) return this.whenChecked(fetched).then((whole) => decode(whole.slice(first - skipped)));
      return this.checked(this.reader.stage(source.handle, first - skipped, bytes, decode));
    });
  }

  synchronize(): Promise<void> {
    return this.order.ask(() => this.checked(() => this.drain()));
  }

  emptyCache(): void {
    this.pool.trim(0);
  }

  startProfile(isCoarse = false): void {
    const opened = this.device.features.has("timestamp-query") && (this.querySet ??= openQuerySet(this.device));
    const profile: Profile = (this.profile = {});
    this.order.add(async () => {
      const set = await opened;
      profile.profiler = set
        ? new TimestampProfiler(this.device, set, this.batch, this.reader, isCoarse)
        : new HostClockProfiler(() => this.drain());
    });
  }

  async stopProfile(): Promise<{ readonly method: string; readonly timings: KernelTiming[] }> {
    const { profile } = this;
    if (!profile) throw new StateError("No profile is running on this device");
    this.profile = undefined;
    return this.order.ask(async () => {
      const profiler = profile.profiler as Profiler;
      return { method: profiler.method, timings: await this.checked(() => profiler.finish()) };
    });
  }

  /** Starts to build the recipe's pipelines. `operations` is the kernel's arithmetic, where that is known. */
  createLaunch(recipe: Recipe, operations = 0): Launch {
    const { dispatches, temporaries } = recipe;
    for (const dispatch of dispatches) this.checkGrid(dispatch);
    const pipelines = dispatches.map(({ shader }) => this.pipelines.get(shader));
    const workgroups = dispatches.reduce((sum, { workgroups: [x, y, z] }) => sum + x * y * z, 0);
    const work = Math.max(operations, workgroups * WORK_OF_A_GROUP);
    const written = dispatches.flatMap(({ buffers, shader }) =>
      buffers.filter((_, i) => shader.bindings[i] !== "read"),
    );
    const mayRepeat = recipe.isRepeatable && this.capabilities.family !== "software";
    const program: Program = {
      dispatches,
      pipelines,
      work,
      results: [...new Set(written)].map((position) => ({ position, wasReadLate: false })),
      repeats: mayRepeat ? Math.min(REPEATS.most, Math.floor(REPEATS.work / work)) : 0,
      built: pipelines.every(({ handle }) => handle),
    };
    const launch = (buffers: readonly DeviceBuffer[], scalars: readonly (number | bigint)[], tag: number): void =>
      this.launch(program, buffers as readonly GpuBuffer[], scalars, tag);
    const launchWithScratch: Launch["run"] = (buffers, scalars, tag) => {
      const all = [...buffers];
      try {
        for (const size of temporaries) all.push(this.take(bytesOfTemporary(size, all)));
        launch(all, scalars, tag);
      } finally {
        for (let i = buffers.length; i < all.length; i++) this.release(all[i]);
      }
    };
    return {
      run: temporaries.length === 0 ? launch : launchWithScratch,
      get ready() {
        return Promise.all(pipelines.map(({ settled }) => settled)).then(() => {
          for (const { failure } of pipelines) if (failure) throw failure;
        });
      },
      listings: () => recipe.listings(),
    };
  }

  private checkGrid({ shader, workgroups }: Dispatch): void {
    const limit = this.capabilities.maxWorkgroupsPerAxis;
    if (workgroups.every((count) => count <= limit)) return;
    throw new DeviceError(
      `The kernel ${shader.label} needs ${workgroups.join(" × ")} workgroups, ` +
        `past this GPU's limit of ${limit} an axis (maxComputeWorkgroupsPerDimension)`,
    );
  }

  private take(bytes: number): GpuBuffer {
    if (this.faults.fatal) throw this.faults.fatal;
    const buffer = this.pool.take(bytes);
    // Work that is still waiting may yet mark it for its last owner.
    if (this.order.blocked) this.order.add(() => (buffer.fault = undefined));
    else buffer.fault = undefined;
    return buffer;
  }

  private retire(buffers: readonly GpuBuffer[]): void {
    this.order.add(() => {
      this.batch.submit();
      for (const { handle } of buffers) handle.destroy();
    });
  }

  private launch(
    program: Program,
    buffers: readonly GpuBuffer[],
    scalars: readonly (number | bigint)[],
    tag: number,
  ): void {
    this.stats.dispatches += program.dispatches.length;
    const { profile } = this;
    if (program.built && !this.order.blocked && !profile && buffers.every(isSound)) {
      this.encode(program, buffers, scalars);
      this.readAhead.noteWrites(program.results, buffers);
      this.batch.submitIfFull();
      return;
    }
    const ownBuffers = [...buffers];
    const ownScalars = [...scalars];
    const step = (): Promise<void> | void => {
      const wait =
        program.pipelines.find(({ handle, failure }) => !handle && !failure)?.settled ??
        ownBuffers.find(({ pending }) => pending)?.pending;
      if (wait) return wait.then(step);
      const fault = program.pipelines.find(({ failure }) => failure)?.failure ?? ownBuffers.map(faultOf).find(Boolean);
      if (fault) return this.skip(program, ownBuffers, fault);
      program.built = true;
      for (const { position } of program.results) ownBuffers[position].write = undefined;
      if (profile)
        return profile.profiler?.time(tag, () => this.encode(program, ownBuffers, ownScalars), program.repeats);
      this.encode(program, ownBuffers, ownScalars);
      this.batch.submitIfFull();
    };
    this.order.add(step);
  }

  private encode(
    { dispatches, pipelines, work }: Program,
    buffers: readonly GpuBuffer[],
    scalars: readonly (number | bigint)[],
  ): void {
    for (let i = 0; i < dispatches.length; i++) this.batch.dispatch(pipelines[i], dispatches[i], buffers, scalars);
    this.batch.work += work;
  }

  /** Marks all that a launch should have written, so that neither it nor what is computed from it can be read. */
  private skip({ results }: Program, buffers: readonly GpuBuffer[], fault: Error): void {
    this.faults.report(fault);
    for (const { position } of results) buffers[position].fault = fault;
  }

  private drain(): Promise<void> {
    this.batch.submit();
    return this.reader.wait(this.device.queue.onSubmittedWorkDone());
  }

  /** Waits only for the work that came before the fetch, unless that has an error to report. So does the check for errors. */
  private async whenChecked(fetched: NonNullable<Write["fetched"]>): Promise<ArrayBuffer> {
    this.batch.submit();
    await this.faults.collect(fetched);
    const [bytes, hasIndexError] = await fetched;
    this.batch.startShort();
    if (hasIndexError) await this.synchronize();
    return bytes;
  }

  /** Submits all work and starts `read`. Any error of that work comes before the result. */
  private async checked<T>(read: () => Promise<T>): Promise<T> {
    const { batch } = this;
    let checkIndices: (() => Promise<void>) | undefined;
    if (batch.mayHoldIndexError) {
      checkIndices = this.reader.stage(batch.errorRecord, 0, 16, throwIndexError);
      batch.commands().clearBuffer(batch.errorRecord);
      batch.mayHoldIndexError = false;
    }
    const noteIdle = batch.submitLast();
    const result = read();
    const outcomes = await Promise.allSettled([this.faults.collect(), checkIndices?.(), result]);
    noteIdle();
    if (this.faults.fatal) throw this.faults.fatal;
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    return result;
  }
}

function throwIndexError(record: ArrayBuffer): void {
  const [raised, low, limit, high] = new Int32Array(record);
  if (!raised) return;
  const index = BigInt.asIntN(64, BigInt(low) + (BigInt(high) << 32n));
  throw faultError(index, limit, " (found by GPU work queued before this read)");
}
