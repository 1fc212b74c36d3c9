import { DeviceError } from "../../../core/errors.ts";
import { type BlockProgram, nextPowerOfTwo } from "../../../ir/block.ts";
import { verifyBlockProgram } from "../../../ir/block-verifier.ts";
import { workgroupBytes } from "../../../ir/thread.ts";
import type { Dispatch, GpuCapabilities } from "../../runtime/webgpu/shader.ts";
import { type LoopTemplates, lowerBlockProgram } from "./block-to-thread.ts";
import { type CompiledShader, type DispatchPlan, compileShader, dispatchesOf, foldGrid } from "./dispatch.ts";
import type { SizeClass } from "./size-classes.ts";

const LEAST_BUDGET = 4096;

export function compileBlockProgram(
  source: BlockProgram,
  classes: readonly SizeClass[],
  capabilities: GpuCapabilities,
  templates?: LoopTemplates,
): CompiledShader {
  const program = templates ? { ...source, threads: templates.threads } : source;
  verifyBlockProgram(program);
  const { name, threads } = program;
  const { maxThreads, maxWorkgroupBytes } = capabilities;
  if (threads > maxThreads) {
    throw new DeviceError(`The kernel ${name} asks for ${threads} threads, past this GPU's limit of ${maxThreads}`);
  }
  let lowered = lowerBlockProgram(program, classes, capabilities, Infinity, templates);
  let budget = nextPowerOfTwo(maxWorkgroupBytes);
  for (; workgroupBytes(lowered) > maxWorkgroupBytes && budget >= LEAST_BUDGET; budget /= 2)
    lowered = lowerBlockProgram(program, classes, capabilities, budget, templates);
  const bytes = workgroupBytes(lowered);
  if (bytes > maxWorkgroupBytes) {
    throw new DeviceError(
      `The kernel ${name} needs ${bytes} bytes of workgroup memory, past this GPU's limit of ${maxWorkgroupBytes} ` +
        "(maxComputeWorkgroupStorageSize): use smaller blocks",
    );
  }
  return compileShader(name, lowered);
}

export interface BlockLaunch extends Pick<DispatchPlan, "sizes" | "buffers" | "temporary"> {
  /** Up to three axes, of any length. */
  readonly grid: readonly number[];
  /** Of each buffer of a checked program. */
  readonly lengths?: readonly number[];
}

export function dispatchBlocks(
  compiled: CompiledShader,
  launch: BlockLaunch,
  capabilities: GpuCapabilities,
): Dispatch[] {
  const { sizes, buffers, temporary, lengths = [] } = launch;
  const [grid0 = 1, grid1 = 1, grid2 = 1] = launch.grid;
  const programs = grid0 * grid1 * grid2;
  const parameters: Record<string, number> = { programs, grid0, grid1, grid2 };
  lengths.forEach((length, buffer) => (parameters[`length${buffer}`] = length));
  return dispatchesOf(compiled, {
    temporary,
    sizes,
    buffers,
    parameters,
    workgroups: foldGrid(programs, capabilities.maxWorkgroupsPerAxis),
  });
}
