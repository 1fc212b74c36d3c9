/** Races edited WGSL against the shader that it came from, on the inputs that the script gives that shader. */
import type { DType } from "../core/dtype.ts";
import { DeviceError, StateError } from "../core/errors.ts";
import type { DeviceName, KernelEdit, RaceResult, ShaderProblem } from "../protocol/index.ts";
import type { DeviceBuffer } from "../backend/runtime/backend.ts";
import { WebGpuRuntime } from "../backend/runtime/webgpu/runtime.ts";
import type { Recipe } from "../backend/runtime/webgpu/shader.ts";
import { sampleAlternately } from "./measure.ts";
import { type Content, Racetrack } from "./race-check.ts";

interface Captured {
  readonly runtime: WebGpuRuntime;
  readonly recipe: Recipe;
  readonly scalars: readonly (number | bigint)[];
  readonly inputs: readonly Promise<Content>[];
}

/** Runs the script until it launches the shader. Only a race's own worker is patched, so runs pay nothing for this. */
export async function captureLaunch(
  isWanted: (code: string) => boolean,
  execute: () => Promise<void>,
): Promise<Captured> {
  const { allocate, createLaunch } = WebGpuRuntime.prototype;
  const contents = new WeakMap<DeviceBuffer, { count: number; dtype: DType }>();
  let captured: Captured | undefined;
  WebGpuRuntime.prototype.allocate = function (count, dtype) {
    const buffer = allocate.call(this, count, dtype);
    contents.set(buffer, { count, dtype });
    return buffer;
  };
  WebGpuRuntime.prototype.createLaunch = function (recipe, operations) {
    const launch = createLaunch.call(this, recipe, operations);
    if (!recipe.dispatches.some(({ shader }) => isWanted(shader.code))) return launch;
    launch.run = (buffers, scalars) => {
      const inputs = buffers.map(async (buffer) => {
        const { count, dtype } = contents.get(buffer) ?? { count: buffer.bytes / 4, dtype: "int32" };
        return { dtype, data: await this.download(buffer, dtype, 0, count) };
      });
      captured ??= { runtime: this, recipe, scalars: [...scalars], inputs };
      throw new StateError("The script was stopped here, to race this kernel");
    };
    return launch;
  };
  try {
    await execute();
  } catch (error) {
    if (!captured) throw error;
  } finally {
    Object.assign(WebGpuRuntime.prototype, { allocate, createLaunch });
  }
  if (captured) return captured;
  throw new StateError(
    "The script did not launch this shader: its code, its size or the device has changed. Run it on WebGPU, and " +
      "open the kernel again.",
  );
}

async function findProblems(device: GPUDevice, code: string): Promise<ShaderProblem[]> {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  const [{ messages }] = await Promise.all([module.getCompilationInfo(), device.popErrorScope()]);
  return messages
    .filter(({ type }) => type === "error")
    .map(({ lineNum, linePos, length, message }) => ({ line: lineNum, column: linePos, length, message }));
}

export async function raceKernel(
  edit: KernelEdit,
  device: DeviceName,
  execute: () => Promise<void>,
): Promise<RaceResult> {
  if (device === "cpu") throw new DeviceError("A race needs WebGPU, which this browser does not offer.");
  const isOriginal = (code: string): boolean => code.trim() === edit.original.trim();
  const { runtime, recipe, scalars, inputs } = await captureLaunch(isOriginal, execute);
  const track = new Racetrack(runtime, recipe, scalars, await Promise.all(inputs));
  const start = performance.now();
  const problems = await findProblems(runtime.device, edit.edited);
  if (problems.length > 0) return { outcome: "invalid", problems };

  const dispatches = recipe.dispatches.map((dispatch) =>
    isOriginal(dispatch.shader.code) ? { ...dispatch, shader: { ...dispatch.shader, code: edit.edited } } : dispatch,
  );
  const launches = [track.launchOf(), track.launchOf(dispatches)];
  try {
    await launches[1].ready;
  } catch (error) {
    // Such as a binding that no longer fits: the compiler gives no place for these.
    return { outcome: "invalid", problems: [{ line: 1, column: 1, length: 1, message: (error as Error).message }] };
  }
  const compileMilliseconds = performance.now() - start;

  const agreement = await track.check(launches[1]);
  track.load();
  const calls = launches.map((launch) => () => track.run(launch));
  // With fewer samples, the quartiles of a busy device make noise look like a gain.
  const [original, edited] = await sampleAlternately(calls, device, 400, { rounds: 15 });
  const method = "batches of launches in turn, on the host's clock";
  return { outcome: "timed", original, edited, agreement, compileMilliseconds, method };
}
