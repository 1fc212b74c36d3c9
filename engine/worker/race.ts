/** Races a user's kernel against the generated one, on the inputs that the script gives that one. */
import type { DeviceBuffer, Launch, Runtime } from "../backend/runtime/backend.ts";
import type { WebGpuRuntime } from "../backend/runtime/webgpu/runtime.ts";
import type { Dispatch, Recipe } from "../backend/runtime/webgpu/shader.ts";
import type { DType } from "../core/dtype.ts";
import { DeviceError, StateError } from "../core/errors.ts";
import { deviceNamed } from "../host/index.ts";
import type { Kernel } from "../ir/kernel.ts";
import { interfaceOf } from "../ir/kernel-interface.ts";
import {
  type DeviceName,
  fileOfEdit,
  type KernelEdit,
  type KernelInterface,
  type RaceResult,
  type ShaderProblem,
} from "../protocol/index.ts";
import { intercept } from "./intercept.ts";
import type { LoadedScript } from "./language.ts";
import { sampleAlternately } from "./measure.ts";
import { launchInPlaceOf, noteLaunch, type OwnKernel } from "./own-kernel.ts";
import { type Content, type Inputs, Racetrack } from "./race-check.ts";

type Execute = () => Promise<void>;

/**
 * Runs the script as far as a launch. `watch` changes the back end, until the function that it gives is called, so that
 * the wanted launch is one of `stopAt`'s.
 */
async function capture<T>(
  runtime: Runtime,
  watch: (stopAt: (launch: Launch, found: T) => Launch) => () => void,
  execute: Execute,
): Promise<{ found: T; inputs: Inputs }> {
  const made = new WeakMap<DeviceBuffer, { count: number; dtype: DType }>();
  let captured: { found: T; scalars: Inputs["scalars"]; contents: Promise<Content>[] } | undefined;
  const read = async (buffer: DeviceBuffer): Promise<Content> => {
    const { count, dtype } = made.get(buffer) ?? { count: buffer.bytes / 4, dtype: "int32" };
    return { dtype, data: await runtime.download(buffer, dtype, 0, count) };
  };
  const restores = [
    intercept(runtime, "allocate", (allocate) => (count, dtype) => {
      const buffer = allocate(count, dtype);
      made.set(buffer, { count, dtype });
      return buffer;
    }),
    watch((launch, found) => ({
      ready: launch.ready,
      listings: () => launch.listings(),
      run(buffers, scalars) {
        captured ??= { found, scalars: [...scalars], contents: buffers.map(read) };
        throw new StateError("The script was stopped here, to race this kernel");
      },
    })),
  ];
  try {
    await execute();
  } catch (error) {
    if (!captured) throw error;
  } finally {
    for (const restore of restores) restore();
  }
  if (!captured) {
    throw new StateError(
      "The script did not launch this kernel: its code, its size or the device has changed. Run it, and open the " +
        "kernel again.",
    );
  }
  const { found, scalars, contents } = captured;
  return { found, inputs: { scalars, contents: await Promise.all(contents) } };
}

export interface ShaderRace {
  readonly recipe: Recipe;
  readonly track: Racetrack;
  launchOf(dispatches: readonly Dispatch[]): Launch;
}

export async function captureShader(isWanted: (code: string) => boolean, execute: Execute): Promise<ShaderRace> {
  const runtime = deviceNamed("webgpu").backend.runtime as WebGpuRuntime;
  const { found: recipe, inputs } = await capture<Recipe>(
    runtime,
    (stopAt) =>
      intercept(runtime, "createLaunch", (createLaunch) => (each, operations) => {
        const launch = createLaunch(each, operations);
        return each.dispatches.some(({ shader }) => isWanted(shader.code)) ? stopAt(launch, each) : launch;
      }),
    execute,
  );
  // The scratch is the track's: the pool's would still hold the other shader's partial results.
  const launchOf = (dispatches: readonly Dispatch[]): Launch =>
    runtime.createLaunch({ ...recipe, dispatches, temporaries: [] });
  const written = [...inputs.contents.keys()].filter((position) =>
    recipe.dispatches.some(({ buffers, shader }) =>
      buffers.some((other, binding) => other === position && shader.bindings[binding] === "read_write"),
    ),
  );
  const original = { launch: launchOf(recipe.dispatches), written, scratch: recipe.temporaries };
  return { recipe, launchOf, track: new Racetrack(runtime, original, inputs) };
}

async function findProblems(code: string): Promise<ShaderProblem[]> {
  const { device } = deviceNamed("webgpu").backend.runtime as WebGpuRuntime;
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  const [{ messages }] = await Promise.all([module.getCompilationInfo(), device.popErrorScope()]);
  return messages
    .filter(({ type }) => type === "error")
    .map(({ lineNum, linePos, length, message }) => ({ line: lineNum, column: linePos, length, message }));
}

async function judge(
  track: Racetrack,
  launch: Pick<Launch, "run">,
  device: DeviceName,
  built: number,
): Promise<RaceResult> {
  const agreement = await track.check(launch);
  track.load();
  const calls = [track.original.launch, launch].map((each) => () => track.run(each));
  // With fewer samples, the quartiles of a busy device make noise look like a gain.
  const [original, edited] = await sampleAlternately(calls, device, 400, { rounds: 15 });
  const method = "batches of launches in turn, on the host's clock";
  return { outcome: "timed", original, edited, agreement, compileMilliseconds: built, method };
}

export async function raceShader(edit: KernelEdit, device: DeviceName, execute: Execute): Promise<RaceResult> {
  if (device === "cpu") throw new DeviceError("A race of WGSL needs WebGPU, which this browser does not offer.");
  const isOriginal = (code: string): boolean => code.trim() === edit.original.trim();
  const { recipe, track, launchOf } = await captureShader(isOriginal, execute);
  const start = performance.now();
  const problems = await findProblems(edit.edited);
  if (problems.length > 0) return { outcome: "invalid", problems };

  const launch = launchOf(
    recipe.dispatches.map((dispatch) =>
      isOriginal(dispatch.shader.code) ? { ...dispatch, shader: { ...dispatch.shader, code: edit.edited } } : dispatch,
    ),
  );
  try {
    await launch.ready;
  } catch (error) {
    // Such as a binding that no longer fits: the compiler gives no place for these.
    return { outcome: "invalid", problems: [{ line: 1, column: 1, length: 1, message: (error as Error).message }] };
  }
  return judge(track, launch, device, performance.now() - start);
}

async function raceOwnKernel(wanted: KernelInterface, own: OwnKernel, execute: Execute): Promise<RaceResult> {
  const { backend, name } = deviceNamed(wanted.device);
  const { found, inputs } = await capture<{ kernel: Kernel; launch: Launch }>(
    backend.runtime,
    (stopAt) =>
      intercept(backend, "prepare", (prepare) => (kernel, sizes) => {
        const launch = prepare(kernel, sizes);
        return interfaceOf(kernel, sizes, name).key === wanted.key ? stopAt(launch, { kernel, launch }) : launch;
      }),
    execute,
  );
  const written = found.kernel.buffers.flatMap(({ access }, position) => (access === "read" ? [] : [position]));
  const track = new Racetrack(backend.runtime, { launch: found.launch, written, scratch: [] }, inputs);
  const launch = { run: launchInPlaceOf(found.kernel, own, backend) };
  await found.launch.ready;
  // Its code is built at its first launch.
  const start = performance.now();
  await track.resultOf(launch);
  return judge(track, launch, name as DeviceName, performance.now() - start);
}

export async function race(edit: KernelEdit, device: DeviceName, script: LoadedScript): Promise<RaceResult> {
  const { replaces } = edit;
  if (!replaces) return raceShader(edit, device, script.execute);
  return raceOwnKernel(replaces, await noteLaunch(() => script.launchKernel(fileOfEdit(0), replaces)), script.execute);
}
