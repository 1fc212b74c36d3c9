import { expect, it } from "vitest";
import { PipelineCache } from "./pipelines.ts";
import { KEPT_SHADERS } from "./shader.ts";

const make = () => ({});
const settle = async () => ({});
const device = {
  limits: { maxStorageBuffersPerShaderStage: 8 },
  queue: { submit: make },
  createBindGroupLayout: make,
  createPipelineLayout: make,
  createShaderModule: make,
  pushErrorScope: make,
  popErrorScope: settle,
  createComputePipelineAsync: settle,
};
const shaderOf = (code) => ({ label: "", code: String(code), bindings: [], uniformWords: 0, reportsErrors: false });

it("forgets a pipeline that has long gone unused, unless its shader is still held", () => {
  const cache = new PipelineCache(device, { kernels_built: 0 });
  const held = shaderOf("held");
  const [ofHeld, ofUsed, ofUnused] = [held, shaderOf("used"), shaderOf("unused")].map((shader) => cache.get(shader));
  for (let code = 0; code < 2 * KEPT_SHADERS; code++) {
    cache.get(shaderOf(code));
    if (code % 1000 === 0) cache.get(shaderOf("used"));
  }
  expect(cache.get(held)).toBe(ofHeld);
  expect(cache.get(shaderOf("used"))).toBe(ofUsed);
  expect(cache.get(shaderOf("unused"))).not.toBe(ofUnused);
});
