import { defineConfig } from "vitest/config";
import { offerSoftwareAdapter } from "./scripts/support/chromium.ts";

// Unless a driver is named, the tests get the same adapter on every machine.
await offerSoftwareAdapter("VK_ICD_FILENAMES");

/** These spend most of their time while a software adapter builds shaders, or on random programs. */
const LONG = [
  "engine/bench/measure",
  "engine/models/{lora,weights/streaming,zoo}",
  "engine/ops/{elementwise,extremes,structure}",
  "engine/torch/compile/{fusion,fuzz}",
  "engine/torch/distributed/distributed",
  "engine/torch/lang/operations",
  "engine/torch/nn/{fast-path,flex-attention,flex-cases,hard-cases}",
  "engine/torch/quantization/{packed,quantization}",
  "engine/torch/sparse/sparse",
  "engine/worker/race",
  "kernels/webgpu/{block-products,generated-loops,int64,profiles,templates}",
].map((path) => `${path}.test.ts`);

export default defineConfig({
  test: {
    // Software adapters take seconds to build one tiled kernel.
    testTimeout: 120_000,
    hookTimeout: 120_000,
    projects: [
      {
        extends: true,
        test: { name: "quick", include: ["{app,engine,kernels,scripts}/**/*.test.{ts,tsx}"], exclude: LONG },
      },
      { extends: true, test: { name: "long", include: LONG } },
    ],
  },
});
