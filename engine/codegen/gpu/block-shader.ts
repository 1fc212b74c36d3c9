import { DeviceError } from "../../core/errors.ts";
import type { BlockProgram } from "../../ir/block.ts";
import { verifyBlockProgram } from "../../ir/block-verifier.ts";
import { workgroupBytes } from "../../ir/thread.ts";
import type { Dispatch, GpuCapabilities } from "../../runtime/webgpu/shader.ts";
import { lowerBlockProgram } from "./block-to-thread.ts";
import { type CompiledShader, compileShader, dispatchOf, foldGrid } from "./dispatch.ts";
import type { SizeClass } from "./size-classes.ts";

export function compileBlockProgram(
  program: BlockProgram,
  classes: readonly SizeClass[],
  capabilities: GpuCapabilities,
): CompiledShader {
  verifyBlockProgram(program);
  const { name, threads } = program;
  const { maxThreads, maxWorkgroupBytes } = capabilities;
  if (threads > maxThreads) {
    throw new DeviceError(`The kernel ${name} asks for ${threads} threads, past this GPU's limit of ${maxThreads}`);
  }
  const lowered = lowerBlockProgram(program, classes, capabilities);
  const bytes = workgroupBytes(lowered);
  if (bytes > maxWorkgroupBytes) {
    throw new DeviceError(
      `The kernel ${name} needs ${bytes} bytes of workgroup memory, past this GPU's limit of ${maxWorkgroupBytes} ` +
        "(maxComputeWorkgroupStorageSize): use smaller blocks",
    );
  }
  return compileShader(name, lowered);
}

/** `grid` has up to three axes, of any length. */
export function dispatchBlocks(
  compiled: CompiledShader,
  launch: { readonly grid: readonly number[]; readonly sizes: readonly number[]; readonly buffers?: readonly number[] },
  capabilities: GpuCapabilities,
): Dispatch {
  const [grid0 = 1, grid1 = 1, grid2 = 1] = launch.grid;
  const programs = grid0 * grid1 * grid2;
  return dispatchOf(compiled, {
    sizes: launch.sizes,
    buffers: launch.buffers,
    parameters: { programs, grid0, grid1, grid2 },
    workgroups: foldGrid(programs, capabilities.maxWorkgroupsPerAxis),
  });
}
