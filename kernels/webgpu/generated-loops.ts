import { compileBlockProgram, dispatchBlocks } from "../../engine/backend/codegen/gpu/block-shader.ts";
import type { CompiledShader } from "../../engine/backend/codegen/gpu/dispatch.ts";
import { bundleBlocks, pointwiseBlocks, reductionBlocks } from "../../engine/backend/codegen/gpu/loop-to-block.ts";
import { classesOfSizes } from "../../engine/backend/codegen/gpu/size-classes.ts";
import {
  blocksOf,
  tileBundle,
  tilePointwise,
  tileReduction,
  tileWindow,
} from "../../engine/backend/codegen/gpu/tiling.ts";
import {
  type TracedLoop,
  type Workspace,
  allocateCells,
  combinePartials,
} from "../../engine/backend/codegen/split-reduction.ts";
import { separateSweeps, storesByLevel, traced } from "../../engine/backend/codegen/split-reduction.ts";
import { slides, unrollWindow } from "../../engine/backend/codegen/unroll-window.ts";
import { BoundedCache, memoize } from "../../engine/core/cache.ts";
import type { DType } from "../../engine/core/dtype.ts";
import { invariant } from "../../engine/core/errors.ts";
import type { BlockInstruction, BlockProgram } from "../../engine/ir/block.ts";
import { listBlockProgram } from "../../engine/ir/block-printer.ts";
import {
  type KernelOfKind,
  type Listing,
  bufferName,
  isRepeatable,
  kernelKey,
  loopsOf,
  resolveExtent,
} from "../../engine/ir/kernel.ts";
import {
  DTYPE_OF_TYPE,
  type Extent,
  type Loop,
  type Ref,
  type ScalarType,
  sweepsBefore,
} from "../../engine/ir/loop.ts";
import {
  type Dispatch,
  type GpuCapabilities,
  KEPT_SHADERS,
  type Recipe,
  type Temporary,
} from "../../engine/backend/runtime/webgpu/shader.ts";

export type GeneratedKernel = KernelOfKind<"pointwise" | "reduction" | "bundle">;

interface Variant {
  readonly program: BlockProgram;
  readonly compiled: CompiledShader;
  /** For each of the program's buffers, its position among the kernel's and the temporaries. */
  readonly buffers: readonly number[];
}

/** By device, then by kernel, then by the choices that were made for its sizes. */
const caches = new WeakMap<GpuCapabilities, BoundedCache<string, Map<string, Variant>>>();

function variantsOf(kernel: GeneratedKernel, capabilities: GpuCapabilities): Map<string, Variant> {
  const kernels = memoize(caches, capabilities, () => new BoundedCache<string, Map<string, Variant>>(KEPT_SHADERS));
  return memoize(kernels, kernelKey(kernel), () => new Map<string, Variant>());
}

/** With fewer steps in a sweep than this, the dispatches that separate sweeps take would cost more than they save. */
const STEPS_WORTH_SEPARATING = 48;

/** Chooses the dispatches of one kernel at known sizes. */
class Planner implements Workspace {
  readonly dispatches: Dispatch[] = [];
  readonly temporaries: Temporary[] = [];
  readonly listings: (() => Listing[])[] = [];
  private readonly sizes: number[];
  private readonly dtypes: DType[];
  /** Every choice so far. It identifies the code of the next dispatch. */
  private choices = "";

  constructor(
    private readonly kernel: GeneratedKernel,
    sizes: readonly number[],
    private readonly capabilities: GpuCapabilities,
    /** Stops at the block programs, which may then use what WGSL lacks. */
    private readonly onlyLists = false,
  ) {
    this.sizes = [...sizes];
    this.dtypes = kernel.buffers.map(({ dtype }) => dtype);
    if (kernel.kind === "bundle") this.bundle(kernel.loops);
    else this.loop(kernel.kind, traced(kernel.loop));
  }

  readonly resolve = (extent: Extent): number => resolveExtent(extent, this.sizes);

  derive(value: number): Extent {
    const varies = loopsOf(this.kernel)[0].axes.some(({ extent }) => typeof extent !== "number");
    return varies ? { slot: this.sizes.push(value) - 1 } : value;
  }

  allocate(type: ScalarType, count: number): number {
    return this.temporary(type === "i64" ? 2 * count : count, DTYPE_OF_TYPE[type]);
  }

  private temporary(size: Temporary, dtype: DType = "int32"): number {
    this.temporaries.push(size);
    return this.dtypes.push(dtype) - 1;
  }

  private bundle(loops: readonly Loop[]): void {
    const tilings = tileBundle(loops, this.sizes, this.capabilities);
    const programs = loops.reduce((count, loop, i) => count + blocksOf(loop, tilings[i].rows, this.sizes), 0);
    const firstOf = (position: number): Ref => loops.slice(0, position).reduce((sum, { body }) => sum + body.length, 0);
    const sources = (): TracedLoop[] => loops.map((loop, position) => traced(loop, firstOf(position)));
    this.dispatch("bundle", tilings[0], [programs], () => bundleBlocks(sources(), tilings));
  }

  private loop(name: string, source: TracedLoop, maySplit = true): void {
    const { loop } = source;
    const { sizes, capabilities } = this;
    if (!loop.body.some(({ op }) => op === "reduce")) {
      invariant(
        loop.axes.every(({ role, extent }) => role !== "reduce" || extent === 1),
        "a loop has axes to reduce, and no reduction",
      );
      const tiling = tilePointwise(loop, sizes, capabilities);
      const grid = tiling.sides.map((side) => blocksOf(loop, side, sizes)).reverse();
      return this.dispatch(name, tiling, grid, () => pointwiseBlocks(source, tiling));
    }

    const window = slides(loop, this) ? tileWindow(loop, sizes, this.dtypes, capabilities) : undefined;
    if (window) {
      const unrolled = unrollWindow(source, window.rowAxis, window.rows, this);
      const { threads, lanes } = window;
      const side = { axes: [...unrolled.loop.axes.keys()], block: threads * lanes };
      const tiling = { threads, lanes, sides: [side] };
      // Which loads are shared follows from the sizes.
      this.choices += JSON.stringify(unrolled.loop);
      return this.dispatch(name, tiling, [blocksOf(unrolled.loop, side, sizes)], () =>
        pointwiseBlocks(unrolled, tiling),
      );
    }

    let tiling = tileReduction(loop, sizes, capabilities, maySplit);
    if (tiling.splits > 1) {
      const way = this.wayToSplit(loop, blocksOf(loop, tiling.reduced, sizes));
      this.choices += way;
      if (way === "separate") {
        return separateSweeps(source, this).forEach((stage, i) => this.loop(`${name}_sweep${i + 1}`, stage));
      }
      if (way === "none") tiling = tileReduction(loop, sizes, capabilities, false);
    }
    const { splits } = tiling;
    const rows = blocksOf(loop, tiling.rows, sizes);
    if (splits === 1) return this.dispatch(name, tiling, [rows], () => reductionBlocks(source, tiling));
    const partials = allocateCells(loop, splits, this);
    this.dispatch(`${name}_partial`, tiling, [rows, splits], () => reductionBlocks(source, tiling, partials));
    if (storesByLevel(loop).outer.length === 0) return;
    this.loop(`${name}_combine`, combinePartials(source, partials, splits, this), false);
  }

  private wayToSplit(loop: Loop, steps: number): "partials" | "separate" | "none" {
    const { body } = loop;
    const buffersOf = (refs: Iterable<Ref>, op: string): Set<number> =>
      new Set([...refs].flatMap((ref) => (body[ref].op === op && "buffer" in body[ref] ? [body[ref].buffer] : [])));
    const [loaded, stored] = ["load", "store"].map((op) => buffersOf(body.keys(), op));
    const reloads = (written: Set<number>): boolean => [...written].some((buffer) => loaded.has(buffer));
    const types = new Set(body.flatMap((instruction) => (instruction.op === "reduce" ? [instruction.type] : []))).size;
    const bindings = new Set([...loaded, ...stored]).size + Number(body.some(({ op }) => op === "bound"));
    const spare = this.capabilities.maxStorageBuffers - bindings;

    const sweeps = sweepsBefore(loop);
    const { inner } = storesByLevel(loop);
    if (Math.max(...sweeps) === 1 && inner.every((ref) => sweeps[ref] === 0)) {
      // The outer stores run in a later dispatch, which would see what the inner ones wrote.
      return spare >= types && !reloads(buffersOf(inner, "store")) ? "partials" : "none";
    }
    return spare >= 2 * types && !reloads(stored) && steps >= STEPS_WORTH_SEPARATING ? "separate" : "none";
  }

  private dispatch(
    name: string,
    tiling: Pick<BlockProgram, "threads" | "lanes">,
    grid: readonly number[],
    write: () => BlockInstruction[],
  ): void {
    const { capabilities } = this;
    const sizes = [...this.sizes];
    if (this.onlyLists) {
      const { program } = this.assemble(name, tiling, grid.length, write());
      return void this.listings.push(() => [...listBlockProgram(program, { grid, sizes })]);
    }
    const classes = classesOfSizes(sizes);
    const variants = variantsOf(this.kernel, capabilities);
    this.choices += classes.join("") + JSON.stringify(tiling);
    let variant = variants.get(this.choices);
    if (!variant) {
      const { program, buffers } = this.assemble(name, tiling, grid.length, write());
      variant = { program, buffers, compiled: compileBlockProgram(program, classes, capabilities) };
      variants.set(this.choices, variant);
    }
    const { program, compiled, buffers } = variant;
    const temporary = (size: Temporary): number => this.temporary(size);
    this.dispatches.push(...dispatchBlocks(compiled, { grid, sizes, buffers, temporary }, capabilities));
    this.listings.push(() => [...listBlockProgram(program, { grid, sizes }), compiled.listing]);
  }

  /** A program names only the buffers that it uses: each one counts against the device's limit. */
  private assemble(
    name: string,
    { threads, lanes }: Pick<BlockProgram, "threads" | "lanes">,
    gridRank: number,
    body: readonly BlockInstruction[],
  ): Omit<Variant, "compiled"> {
    const { kernel } = this;
    const accesses = body.filter((instruction) => instruction.op === "load" || instruction.op === "store");
    const buffers = [...new Set(accesses.map(({ buffer }) => buffer))].sort((a, b) => a - b);
    const declare = (buffer: number): BlockProgram["buffers"][number] => {
      const [reads, writes] = ["load", "store"].map((op) => accesses.some((a) => a.op === op && a.buffer === buffer));
      const own = kernel.buffers[buffer];
      return {
        name: own ? bufferName(own.access, buffer) : `scratch${buffer}`,
        dtype: this.dtypes[buffer],
        access: writes ? (reads ? "readwrite" : "write") : "read",
      };
    };
    const program: BlockProgram = {
      name,
      threads,
      lanes,
      gridRank,
      buffers: buffers.map(declare),
      scalars: kernel.scalars.map((type, slot) => ({ name: `scalar${slot}`, type })),
      sizes: this.sizes.map((_, slot) => `size${slot}`),
      body: body.map((each) => ("buffer" in each ? { ...each, buffer: buffers.indexOf(each.buffer) } : each)),
    };
    return { program, buffers };
  }
}

/** Pointwise, bundle and reduction kernels, generated through the block IR. */
export function generatedRecipe(
  kernel: GeneratedKernel,
  sizes: readonly number[],
  capabilities: GpuCapabilities,
): Recipe {
  const { dispatches, temporaries, listings } = new Planner(kernel, sizes, capabilities);
  return {
    dispatches,
    temporaries,
    isRepeatable: isRepeatable(kernel),
    listings: () => listings.flatMap((print) => print()),
  };
}

const PLAIN_GPU: GpuCapabilities = {
  family: "generic",
  maxStorageBuffers: 8,
  maxWorkgroupBytes: 16384,
  maxThreads: 256,
  maxWorkgroupsPerAxis: 65535,
  shaderFloat16: false,
};

/** The kernel in the kernel language, for a device whose own code does not pass through it. */
export const blockListings = (kernel: GeneratedKernel, sizes: readonly number[]): Listing[] =>
  new Planner(kernel, sizes, PLAIN_GPU, true).listings.flatMap((print) => print());
