import { expect, it } from "vitest";
import { compareWithReference, productLoopCases } from "../testing/index.ts";
import { recipeOf } from "./index.ts";
import { openBackend } from "./testing/backend.ts";

it("gives the interpreter's results for a loop over products", async () =>
  compareWithReference(await openBackend(), productLoopCases(1)[0].testCase));

it("runs such loops on subgroup matrices, and copies words where it can", async () => {
  // Dawn's null adapter has every feature. It checks shaders, and runs nothing.
  const { runtime } = await openBackend({ dawnFlags: ["backend=null", "enable-dawn-features=allow_unsafe_apis"] });
  const matrixShape = { rows: 16, columns: 16, depth: 16 };
  const capabilities = { ...runtime.capabilities, subgroupSizes: [32, 32], maxWorkgroupBytes: 49152, matrixShape };
  for (const { testCase, words } of productLoopCases(4)) {
    const [{ shader }] = recipeOf(testCase.kernel, testCase.sizes, capabilities).dispatches;
    expect(shader.code).toContain("subgroupMatrixMultiplyAccumulate");
    expect(shader.code.split("array<vec4i>").length - 1, testCase.name).toBe(words);
    const { messages } = await runtime.device.createShaderModule({ code: shader.code }).getCompilationInfo();
    expect(messages.filter(({ type }) => type === "error").map(({ message }) => message)).toEqual([]);
  }
});
