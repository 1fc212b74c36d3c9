import { availableParallelism } from "node:os";
import { ensureChromium, offerSoftwareAdapter } from "./support/chromium.ts";
import { runCommand } from "./support/cli.ts";
import { conclude, runSteps } from "./support/steps.ts";

await runCommand("Usage: npm test\n\nRuns lint, types, unit tests and browser tests.", async () => {
  process.env.CHROMIUM_PATH = await ensureChromium();
  // Unit tests get the same adapter on every machine.
  await offerSoftwareAdapter("VK_ICD_FILENAMES");
  const cores = Math.min(availableParallelism(), 8);
  // The browser tests wait much of the time, so the others run beside them.
  const others = ["lint", "types", `test:unit -- --maxWorkers=${cores}`];
  const commands = ["test:e2e", ...others].map((script) => `npm run --silent ${script}`);
  return conclude(await runSteps(commands, 2));
});
