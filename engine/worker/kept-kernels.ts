/** Puts the user's kernels in the place of generated ones. */
import type { WebGpuRuntime } from "../backend/runtime/webgpu/runtime.ts";
import { deviceNamed } from "../host/index.ts";
import { interfaceOf } from "../ir/kernel-interface.ts";
import { fileOfEdit, type KernelEdit, type KernelInterface } from "../protocol/index.ts";
import { report } from "./channel.ts";
import { intercept } from "./intercept.ts";
import type { LoadedScript } from "./language.ts";
import { launchInPlaceOf, noteLaunch, type OwnKernel } from "./own-kernel.ts";

function replaceShader({ original, edited }: KernelEdit, onUse: () => void): void {
  const runtime = deviceNamed("webgpu").backend.runtime as WebGpuRuntime;
  intercept(runtime, "createLaunch", (createLaunch) => (recipe, operations) => {
    const dispatches = recipe.dispatches.map((dispatch) => {
      if (dispatch.shader.code.trim() !== original.trim()) return dispatch;
      onUse();
      return { ...dispatch, shader: { ...dispatch.shader, code: edited } };
    });
    return createLaunch({ ...recipe, dispatches }, operations);
  });
}

/** Its listings stay the generated ones, by which the app knows it. */
function replaceKernel({ key, device }: KernelInterface, own: OwnKernel, onUse: () => void): void {
  const { backend } = deviceNamed(device);
  intercept(backend, "prepare", (prepare) => (kernel, sizes) => {
    const launch = prepare(kernel, sizes);
    if (kernel.kind === "block" || interfaceOf(kernel, sizes, device).key !== key) return launch;
    onUse();
    return { ready: launch.ready, listings: () => launch.listings(), run: launchInPlaceOf(kernel, own, backend) };
  });
}

export async function keepKernels(edits: readonly KernelEdit[], script: LoadedScript): Promise<void> {
  for (const [index, edit] of edits.entries()) {
    let isUsed = false;
    const onUse = (): void => {
      if (!isUsed) report({ type: "replaced", index });
      isUsed = true;
    };
    const { replaces } = edit;
    if (!replaces) replaceShader(edit, onUse);
    else replaceKernel(replaces, await noteLaunch(() => script.launchKernel(fileOfEdit(index), replaces)), onUse);
  }
}
