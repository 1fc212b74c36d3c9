/** Puts the user's WGSL in the place of generated shaders. Only a worker that has some is patched. */
import { WebGpuRuntime } from "../backend/runtime/webgpu/runtime.ts";
import type { KernelEdit } from "../protocol/index.ts";
import { report } from "./channel.ts";

export function replaceKernels(edits: readonly KernelEdit[]): void {
  const { createLaunch } = WebGpuRuntime.prototype;
  const used = new Set<number>();
  WebGpuRuntime.prototype.createLaunch = function (recipe, operations) {
    const dispatches = recipe.dispatches.map((dispatch) => {
      const index = edits.findIndex(({ original }) => original.trim() === dispatch.shader.code.trim());
      if (index < 0) return dispatch;
      if (!used.has(index)) report({ type: "replaced", index });
      used.add(index);
      return { ...dispatch, shader: { ...dispatch.shader, code: edits[index].edited } };
    });
    return createLaunch.call(this, { ...recipe, dispatches }, operations);
  };
}
