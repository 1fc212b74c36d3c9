import { compileBlockProgram, dispatchBlocks } from "../../engine/backend/codegen/gpu/block-shader.ts";
import type { CompiledShader } from "../../engine/backend/codegen/gpu/dispatch.ts";
import { classesOfSizes } from "../../engine/backend/codegen/gpu/size-classes.ts";
import { memoize } from "../../engine/core/cache.ts";
import { DeviceError } from "../../engine/core/errors.ts";
import type { BlockProgram } from "../../engine/ir/block.ts";
import { printBlockProgram } from "../../engine/ir/block-printer.ts";
import { type KernelOfKind, isRepeatable, resolveExtent } from "../../engine/ir/kernel.ts";
import type { GpuCapabilities, Recipe, Temporary } from "../../engine/backend/runtime/webgpu/shader.ts";
import { productTemplates } from "./block-products.ts";

const caches = new WeakMap<GpuCapabilities, WeakMap<BlockProgram, Map<string, CompiledShader>>>();

function checkLimits({ name, buffers, body }: BlockProgram, { maxStorageBuffers }: GpuCapabilities): void {
  // One binding is the error record's.
  if (buffers.length >= maxStorageBuffers) {
    throw new DeviceError(
      `The kernel ${name} takes ${buffers.length} tensors, but this GPU allows ${maxStorageBuffers - 1} ` +
        "(maxStorageBuffersPerShaderStage)",
    );
  }
  if (body.some(({ op, type }) => op === "atomic" && type === "i64")) {
    throw new DeviceError(
      `The kernel ${name} uses what an atomic found in an int64 tensor, which a GPU cannot give: use int32`,
    );
  }
  if (body.some(({ type }) => type === "f64")) {
    throw new DeviceError(`The kernel ${name} computes in float64, which is not available on a GPU`);
  }
}

/** A kernel that was written in the kernel language. */
export function blockRecipe(
  kernel: KernelOfKind<"block">,
  slots: readonly number[],
  capabilities: GpuCapabilities,
): Recipe {
  const { program, pointers } = kernel;
  const extents = [
    kernel.grid,
    kernel.sizes,
    pointers.map(({ offset }) => offset),
    pointers.map(({ sizes }) => sizes[0]),
  ];
  const [grid, own, offsets, lengths] = extents.map((list) => list.map((extent) => resolveExtent(extent, slots)));
  const sizes = [...own, ...offsets];
  const classes = classesOfSizes(sizes);
  // Matrix tiles copy eight elements at a time where they can.
  const hasTiles = capabilities.matrixShape && program.body.some(({ op }) => op === "dot");
  const alignments = hasTiles ? sizes.map((size) => (size % 8 === 0 ? Math.sign(size) : "")) : "";
  const programs = memoize(caches, capabilities, () => new WeakMap<BlockProgram, Map<string, CompiledShader>>());
  const variants = memoize(programs, program, () => new Map<string, CompiledShader>());
  const compiled = memoize(variants, `${classes.join("")} ${alignments}`, () => {
    checkLimits(program, capabilities);
    return compileBlockProgram(program, classes, capabilities, productTemplates(program, sizes, capabilities));
  });
  const buffers = pointers.map(({ buffer }) => buffer);
  const temporaries: Temporary[] = [];
  const temporary = (size: Temporary): number => kernel.buffers.length + temporaries.push(size) - 1;
  const launch = { grid, sizes, lengths, buffers, temporary };
  return {
    dispatches: grid.includes(0) ? [] : dispatchBlocks(compiled, launch, capabilities),
    temporaries,
    isRepeatable: isRepeatable(kernel),
    listings: () => [printBlockProgram(program, { grid, sizes }), compiled.listing],
  };
}
