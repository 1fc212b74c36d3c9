import { availableParallelism } from "node:os";
import { ensureChromium, offerSoftwareAdapter } from "./support/chromium.ts";
import { runCommand } from "./support/cli.ts";
import { conclude, runSteps } from "./support/steps.ts";

await runCommand("Usage: npm test\n\nRuns lint, types, unit tests and browser tests.", async () => {
  process.env.CHROMIUM_PATH = await ensureChromium();
  // Unit tests get the same adapter on every machine.
  await offerSoftwareAdapter("VK_ICD_FILENAMES");
  const cores = Math.min(availableParallelism(), 8);
  return conclude([
    ...(await runSteps(["npm run --silent lint", "npm run --silent types"], 2)),
    ...(await runSteps([
      `npm run --silent test:unit -- --maxWorkers=${cores}`,
      "npm run --silent --if-present test:e2e",
    ])),
  ]);
});
