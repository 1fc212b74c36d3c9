import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["{app,engine,kernels,scripts}/**/*.test.{ts,tsx}"],
    setupFiles: ["engine/backend/runtime/webgpu/testing/software-adapter.ts"],
    // Software adapters take seconds to build one tiled kernel.
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
