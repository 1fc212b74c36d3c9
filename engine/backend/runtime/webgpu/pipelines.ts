import { BoundedCache } from "../../../core/cache.ts";
import { DeviceError } from "../../../core/errors.ts";
import type { DeviceStats } from "../backend.ts";
import { COMPUTE_STAGE } from "./flags.ts";
import { withNativeRounding } from "./half-rounding.ts";
import type { GpuBuffer } from "./pool.ts";
import { EXACT_PACKING, KEPT_SHADERS, type Shader } from "./shader.ts";

/** What all shaders with the same list of bindings share, so that they share bind groups too. */
export interface Layout {
  readonly id: number;
  readonly group: GPUBindGroupLayout;
  readonly pipeline: GPUPipelineLayout;
  /** A multiple of 256, or 0. */
  readonly uniformBytes: number;
  readonly reportsErrors: boolean;
}

export interface Pipeline {
  readonly layout: Layout;
  /** Never rejects. Once it has settled, either `handle` or `failure` is set. */
  readonly settled: Promise<void>;
  handle: GPUComputePipeline | undefined;
  failure: Error | undefined;
}

/** Starts each build when its shader is first seen, so that all that a program needs are built in parallel. */
export class PipelineCache {
  private readonly byShader = new WeakMap<Shader, Pipeline>();
  private readonly byCode = new BoundedCache<string, Pipeline>(KEPT_SHADERS);
  private readonly layouts = new Map<string, Layout>();

  constructor(
    private readonly device: GPUDevice,
    private readonly stats: DeviceStats,
  ) {}

  get(shader: Shader): Pipeline {
    let pipeline = this.byShader.get(shader);
    if (pipeline) return pipeline;
    const layout = this.layoutOf(shader);
    const key = `${layout.id} ${shader.code}`;
    pipeline = this.byCode.get(key) ?? this.build(shader, layout);
    this.byCode.set(key, pipeline);
    this.byShader.set(shader, pipeline);
    return pipeline;
  }

  private layoutOf({ label, bindings, uniformWords, reportsErrors }: Shader): Layout {
    const { device } = this;
    const uniformBytes = Math.ceil(uniformWords / 64) * 256;
    const key = `${bindings} ${uniformBytes} ${reportsErrors}`;
    let layout = this.layouts.get(key);
    if (layout) return layout;

    const needed = bindings.length + Number(reportsErrors);
    const limit = device.limits.maxStorageBuffersPerShaderStage;
    if (needed > limit) {
      throw new DeviceError(
        `The kernel ${label} needs ${needed} buffers, past this GPU's limit of ${limit} (maxStorageBuffersPerShaderStage)`,
      );
    }
    const entries: GPUBindGroupLayoutEntry[] = [];
    const add = (binding: number, buffer: GPUBufferBindingLayout): void => {
      entries.push({ binding, visibility: COMPUTE_STAGE, buffer });
    };
    bindings.forEach((access, i) => add(i, { type: access === "read" ? "read-only-storage" : "storage" }));
    if (uniformBytes > 0) add(bindings.length, { type: "uniform", hasDynamicOffset: true });
    if (reportsErrors) add(bindings.length + 1, { type: "storage" });
    const group = device.createBindGroupLayout({ entries });
    const pipeline = device.createPipelineLayout({ bindGroupLayouts: [group] });
    layout = { id: this.layouts.size + 1, group, pipeline, uniformBytes, reportsErrors };
    this.layouts.set(key, layout);
    return layout;
  }

  private build({ label, code }: Shader, layout: Layout): Pipeline {
    const { device } = this;
    this.stats.kernels_built++;
    const create = (final: string): Promise<void> => {
      // A scope of its own keeps a bad shader from condemning the whole device.
      device.pushErrorScope("validation");
      const module = device.createShaderModule({ label, code: final });
      const compiled = device.popErrorScope().catch(() => null);
      const compute = { module, entryPoint: "main" };
      const building = device.createComputePipelineAsync({ label, layout: layout.pipeline, compute });
      // Only a submit makes a browser send this before the task ends, which may have many more kernels to write.
      device.queue.submit([]);
      return building.then(
        (handle) => void (pipeline.handle = handle),
        async (cause: Error) => {
          const { message } = (await compiled) ?? cause;
          pipeline.failure = new DeviceError(`The GPU could not build the kernel ${label}: ${message}`, { cause });
        },
      );
    };
    const settled = code.includes(EXACT_PACKING) ? withNativeRounding(code, device, create) : create(code);
    const pipeline: Pipeline = { layout, settled, handle: undefined, failure: undefined };
    return pipeline;
  }
}

interface CachedGroup {
  readonly layout: Layout;
  readonly buffers: readonly GpuBuffer[];
  readonly group: GPUBindGroup;
}

const GENERATION_SIZE = 16384;

/** Two generations: what is not used while a whole generation fills up is dropped. */
export class BindGroupCache {
  private young = new Map<number, CachedGroup>();
  private old = new Map<number, CachedGroup>();

  constructor(
    private readonly device: GPUDevice,
    private readonly uniforms: GPUBuffer,
    private readonly errorRecord: GPUBuffer,
  ) {}

  /** Binding `i` is `buffers[positions[i]]`. */
  get(layout: Layout, buffers: readonly GpuBuffer[], positions: readonly number[]): GPUBindGroup {
    let hash = layout.id;
    for (const position of positions) hash = (Math.imul(hash, 0x9e3779b1) + buffers[position].id) ^ (hash >>> 15);
    hash &= 0x3fffffff;
    const recent = this.young.get(hash);
    if (recent && matches(recent, layout, buffers, positions)) return recent.group;

    let entry = this.old.get(hash);
    if (!entry || !matches(entry, layout, buffers, positions)) {
      const bound = positions.map((position) => buffers[position]);
      entry = { layout, buffers: bound, group: this.create(layout, bound) };
    }
    if (this.young.size >= GENERATION_SIZE) [this.old, this.young] = [this.young, new Map()];
    this.young.set(hash, entry);
    return entry.group;
  }

  private create(layout: Layout, buffers: readonly GpuBuffer[]): GPUBindGroup {
    const entries: GPUBindGroupEntry[] = buffers.map(({ handle }, binding) => ({
      binding,
      resource: { buffer: handle },
    }));
    if (layout.uniformBytes > 0) {
      entries.push({ binding: buffers.length, resource: { buffer: this.uniforms, size: layout.uniformBytes } });
    }
    if (layout.reportsErrors) entries.push({ binding: buffers.length + 1, resource: { buffer: this.errorRecord } });
    return this.device.createBindGroup({ layout: layout.group, entries });
  }
}

function matches(
  entry: CachedGroup,
  layout: Layout,
  buffers: readonly GpuBuffer[],
  positions: readonly number[],
): boolean {
  if (entry.layout !== layout) return false;
  for (let i = 0; i < positions.length; i++) if (entry.buffers[i] !== buffers[positions[i]]) return false;
  return true;
}
