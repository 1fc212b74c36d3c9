import { defineConfig } from "@playwright/test";
import { ensureChromium } from "./scripts/support/chromium.ts";

// Workers inherit it, and so do not search again.
process.env.CHROMIUM_PATH ??= await ensureChromium();

/** The tests drive the built site: run `vite build` first, or `npm run test:e2e`. */
export default defineConfig({
  testDir: "e2e",
  fullyParallel: true,
  // The page, the sandbox and the software GPU are busy processes of their own.
  workers: 1,
  forbidOnly: true,
  // These are far above what a test needs, so that only a hang fails one on a busy machine.
  timeout: 400_000,
  expect: { timeout: 60_000 },
  reporter: "list",
  use: {
    viewport: { width: 1440, height: 900 },
    actionTimeout: 90_000,
    serviceWorkers: "block",
    screenshot: "only-on-failure",
    launchOptions: { executablePath: process.env.CHROMIUM_PATH, args: ["--enable-unsafe-webgpu"] },
  },
});
