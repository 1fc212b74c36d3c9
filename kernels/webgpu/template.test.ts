import { expect, it } from "vitest";
import { KEPT_SHADERS } from "../../engine/backend/runtime/webgpu/shader.ts";
import { scanCase } from "../testing/index.ts";
import { RecipeBuilder } from "./template.ts";

const capabilities = { maxWorkgroupsPerAxis: 65535 };

function shaderOf(length) {
  const { kernel, sizes } = scanCase("float32", "sum", [1, 2 * length, 1]);
  const recipe = new RecipeBuilder(kernel, sizes, capabilities);
  recipe.add({ label: "empty", threads: 1, workgroups: 1, build: () => undefined });
  return recipe.finish().dispatches[0].shader;
}

it("forgets the shaders of a kernel that has long gone unused", () => {
  const [used, unused] = [shaderOf(1), shaderOf(2)];
  for (let length = 3; length < 3 + 2 * KEPT_SHADERS; length++) {
    shaderOf(length);
    if (length % 1000 === 0) shaderOf(1);
  }
  expect(shaderOf(1)).toBe(used);
  expect(shaderOf(2)).not.toBe(unused);
});
