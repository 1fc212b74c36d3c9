/** Races edited WGSL against the shader that it came from, on the inputs that the script gives that shader. */
import type { DType } from "../core/dtype.ts";
import { DeviceError, StateError } from "../core/errors.ts";
import { decodeElements, type HostArray } from "../core/host-array.ts";
import type { DeviceName, KernelEdit, RaceResult, ShaderProblem } from "../protocol/index.ts";
import type { DeviceBuffer, Launch } from "../backend/runtime/backend.ts";
import { WebGpuRuntime } from "../backend/runtime/webgpu/runtime.ts";
import type { Recipe } from "../backend/runtime/webgpu/shader.ts";
import { sampleAlternately } from "./measure.ts";
import { compareOutputs, toleranceFor, type Values } from "./statistics.ts";

interface Content {
  readonly count: number;
  readonly dtype: DType;
}

interface Captured {
  readonly runtime: WebGpuRuntime;
  readonly recipe: Recipe;
  readonly scalars: readonly (number | bigint)[];
  readonly inputs: readonly (Content & { readonly data: Promise<HostArray> })[];
}

/** Runs the script until it launches the shader. Only a race's own worker is patched, so runs pay nothing for this. */
async function capture(code: string, execute: () => Promise<void>): Promise<Captured> {
  const { allocate, createLaunch } = WebGpuRuntime.prototype;
  const contents = new WeakMap<DeviceBuffer, Content>();
  let captured: Captured | undefined;
  WebGpuRuntime.prototype.allocate = function (count, dtype) {
    const buffer = allocate.call(this, count, dtype);
    contents.set(buffer, { count, dtype });
    return buffer;
  };
  WebGpuRuntime.prototype.createLaunch = function (recipe) {
    const launch = createLaunch.call(this, recipe);
    if (!recipe.dispatches.some(({ shader }) => shader.code.trim() === code.trim())) return launch;
    launch.run = (buffers, scalars) => {
      const inputs = buffers.map((buffer) => {
        const { count, dtype } = contents.get(buffer) ?? { count: buffer.bytes / 4, dtype: "int32" };
        return { count, dtype, data: this.download(buffer, dtype, 0, count) };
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
  const { runtime, recipe, scalars, inputs } = await capture(edit.original, execute);
  const start = performance.now();
  const problems = await findProblems(runtime.device, edit.edited);
  if (problems.length > 0) return { outcome: "invalid", problems };

  const dispatches = recipe.dispatches.map((dispatch) =>
    dispatch.shader.code.trim() === edit.original.trim()
      ? { ...dispatch, shader: { ...dispatch.shader, code: edit.edited } }
      : dispatch,
  );
  const launches = [runtime.createLaunch(recipe), runtime.createLaunch({ ...recipe, dispatches })];
  try {
    await launches[1].ready;
  } catch (error) {
    // Such as a binding that no longer fits: the compiler gives no place for these.
    return { outcome: "invalid", problems: [{ line: 1, column: 1, length: 1, message: (error as Error).message }] };
  }
  const compileMilliseconds = performance.now() - start;

  const isWritten = (position: number): boolean =>
    dispatches.some(({ buffers, shader }) => shader.bindings[buffers.indexOf(position)] === "read_write");
  const written = [...inputs.keys()].filter(isWritten);
  const data = await Promise.all(inputs.map((input) => input.data));
  const buffers = inputs.map(({ count, dtype }) => runtime.allocate(count, dtype));
  const outputsOf = (launch: Launch): Promise<Values[]> => {
    inputs.forEach(({ dtype }, position) => runtime.upload(buffers[position], dtype, data[position]));
    launch.run(buffers, scalars, 0);
    const read = async (position: number): Promise<Values> => {
      const { count, dtype } = inputs[position];
      return decodeElements(await runtime.download(buffers[position], dtype, 0, count), dtype);
    };
    return Promise.all(written.map(read));
  };
  const tolerance = toleranceFor(inputs.map(({ dtype }) => dtype));
  const agreement = compareOutputs(await outputsOf(launches[0]), await outputsOf(launches[1]), tolerance);
  const calls = launches.map((launch) => () => launch.run(buffers, scalars, 0));
  // With fewer samples, the quartiles of a busy device make noise look like a gain.
  const [original, edited] = await sampleAlternately(calls, device, 400, { rounds: 9 });
  const method = "batches of launches in turn, on the host's clock";
  return { outcome: "timed", original, edited, agreement, compileMilliseconds, method };
}
