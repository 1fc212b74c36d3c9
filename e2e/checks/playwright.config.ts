import { defineConfig } from "@playwright/test";
import tests from "../../playwright.config.ts";

/** Checks that are too slow for `npm test`, that time things, or that need another browser. */
export default defineConfig(tests, {
  testDir: ".",
  testMatch: "*.check.ts",
  outputDir: "../../test-results/checks",
  timeout: 1_800_000,
});
