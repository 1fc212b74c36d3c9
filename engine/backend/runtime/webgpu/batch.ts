import { writeInt64 } from "../../../core/host-array.ts";
import { STORAGE_USAGE, USAGE } from "./flags.ts";
import { BindGroupCache, type Pipeline } from "./pipelines.ts";
import type { GpuBuffer } from "./pool.ts";
import type { Dispatch } from "./shader.ts";

const UNIFORM_BYTES = 1 << 17;
/**
 * After the host has waited, the first batch is short. Later ones grow by as much, since a submit is costly. They grow
 * slowly, because a browser's GPU process takes about as long over a batch as the host, and begins only at its submit.
 */
const FIRST_BATCH = 8;
const LONGEST_BATCH = 128;
/** Windows resets a GPU that spends 2 s on one submit. These operations take a weak integrated one half a second. */
const SAFE_WORK = 1e11;
/** A fast GPU would lose 3% to submits so short. So a batch may hold what this one has been seen to do in these milliseconds. */
const SAFE_TIME = 25;

/** The commands that have been encoded and not yet submitted. Dispatches that follow each other share one pass. */
export class Batch {
  /** See `Shader`. */
  readonly errorRecord: GPUBuffer;
  /** Whether a dispatch could have written the error record since it was last read. */
  mayHoldIndexError = false;
  /** The operations that wait to be submitted. */
  work = 0;
  /** Counts the submits, from 1. */
  number = 1;

  private readonly uniforms: GPUBuffer;
  private readonly words = new Int32Array(UNIFORM_BYTES / 4);
  private readonly floats = new Float32Array(this.words.buffer);
  /** Dawn in Node takes an array half a microsecond sooner than a typed one. */
  private readonly offsets = [0];
  private readonly groups: BindGroupCache;
  private encoder: GPUCommandEncoder | undefined;
  private pass: GPUComputePassEncoder | undefined;
  private bound: Pipeline | undefined;
  private uniformBytes = 0;
  private length = 0;
  private limit = FIRST_BATCH;
  private mostWork = SAFE_WORK;

  constructor(private readonly device: GPUDevice) {
    this.uniforms = device.createBuffer({ size: UNIFORM_BYTES, usage: USAGE.uniform | USAGE.copyTarget });
    this.errorRecord = device.createBuffer({ size: 16, usage: STORAGE_USAGE });
    this.groups = new BindGroupCache(device, this.uniforms, this.errorRecord);
  }

  dispatch(
    pipeline: Pipeline,
    dispatch: Dispatch,
    buffers: readonly GpuBuffer[],
    scalars: readonly (number | bigint)[],
  ): void {
    const { layout } = pipeline;
    if (this.uniformBytes + layout.uniformBytes > UNIFORM_BYTES) this.submit();
    const pass = this.pass ?? this.beginPass();
    if (pipeline !== this.bound) pass.setPipeline(pipeline.handle!);
    this.bound = pipeline;
    const group = this.groups.get(layout, buffers, dispatch.buffers);
    if (layout.uniformBytes > 0) {
      this.offsets[0] = this.uniformBytes;
      this.writeUniforms(dispatch, scalars);
      this.uniformBytes += layout.uniformBytes;
      pass.setBindGroup(0, group, this.offsets);
    } else {
      pass.setBindGroup(0, group);
    }
    const { workgroups } = dispatch;
    pass.dispatchWorkgroups(workgroups[0], workgroups[1], workgroups[2]);
    for (const position of dispatch.buffers) buffers[position].batch = this.number;
    this.mayHoldIndexError ||= layout.reportsErrors;
    this.length++;
  }

  /** A queue write overtakes all that is not yet submitted, so a batch that names the buffer goes first. */
  write(buffer: GpuBuffer, data: ArrayBufferView<ArrayBuffer>): void {
    if (buffer.batch === this.number) this.submit();
    this.device.queue.writeBuffer(buffer.handle, 0, data.buffer, data.byteOffset, data.byteLength);
  }

  /** The encoder, outside any pass. */
  commands(): GPUCommandEncoder {
    this.endPass();
    if (this.encoder) return this.encoder;
    // Whatever is left when the caller yields must not sit here while the GPU idles.
    queueMicrotask(() => this.submit());
    return (this.encoder = this.device.createCommandEncoder());
  }

  get isInPass(): boolean {
    return this.pass !== undefined;
  }

  /** A submit in its middle would end the pass, so it starts with room for its uniforms. */
  beginTimedPass(timestampWrites: GPUComputePassTimestampWrites): void {
    if (2 * this.uniformBytes > UNIFORM_BYTES) this.submit();
    this.beginPass({ timestampWrites });
  }

  private beginPass(descriptor?: GPUComputePassDescriptor): GPUComputePassEncoder {
    return (this.pass = this.commands().beginComputePass(descriptor));
  }

  endPass(): void {
    this.pass?.end();
    this.pass = this.bound = undefined;
  }

  submitIfFull(): void {
    const { work } = this;
    const isHeavy = work >= this.mostWork;
    if (this.length < this.limit && !isHeavy) return;
    this.limit = Math.min(this.limit + FIRST_BATCH, LONGEST_BATCH);
    this.submit();
    if (isHeavy) void this.measureSpeed(work);
  }

  /** Earlier batches and a busy host only lengthen the wait, and a millisecond is added for a coarse clock. */
  private async measureSpeed(work: number): Promise<void> {
    const start = performance.now();
    // A lost device may reject this, and the next read tells of it.
    await this.device.queue.onSubmittedWorkDone().catch(() => null);
    this.mostWork = Math.max(this.mostWork, (work * SAFE_TIME) / (performance.now() - start + 1));
  }

  /** Submits before a wait. Call the result when that is over: if nothing has followed, the GPU is idle. */
  submitLast(): () => void {
    this.submit();
    const { number } = this;
    return () => {
      if (this.number === number && !this.encoder) this.startShort();
    };
  }

  startShort(): void {
    this.limit = FIRST_BATCH;
  }

  submit(): void {
    if (!this.encoder) return;
    const { queue } = this.device;
    this.endPass();
    // The queue orders this write after the earlier batches, so each batch can start the ring again.
    if (this.uniformBytes > 0) queue.writeBuffer(this.uniforms, 0, this.words.buffer, 0, this.uniformBytes);
    queue.submit([this.encoder.finish()]);
    this.encoder = undefined;
    this.uniformBytes = this.length = this.work = 0;
    this.number++;
  }

  private writeUniforms(dispatch: Dispatch, scalars: readonly (number | bigint)[]): void {
    const { words, floats } = this;
    const base = this.uniformBytes / 4;
    const constants = dispatch.words;
    for (let i = 0; i < constants.length; i++) words[base + i] = constants[i];
    for (const { word, slot, type } of dispatch.scalars) {
      if (type === "i64") writeInt64(words, base + word, scalars[slot]);
      else (type === "f32" || type === "f64" ? floats : words)[base + word] = scalars[slot] as number;
    }
  }
}
