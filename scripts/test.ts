import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { ensureChromium } from "./support/chromium.ts";
import { runCommand } from "./support/cli.ts";
import { conclude, runSteps } from "./support/steps.ts";

const USAGE = `Usage: npm test [-- --long]

Runs types, unit tests and browser tests. With --long, runs the tests that this leaves out for their time.`;

await runCommand(USAGE, async () => {
  const { long } = parseArgs({ options: { long: { type: "boolean" } } }).values;
  process.env.CHROMIUM_PATH = await ensureChromium();
  const cores = Math.min(availableParallelism(), 8);
  // The browser tests wait much of the time, so the others run beside them.
  const commands = [
    `npx vite build --logLevel warn && npx playwright test ${long ? "--grep" : "--grep-invert"} @long`,
    ...(long ? [] : ["npm run --silent types"]),
    `npx vitest run --project=${long ? "long" : "quick"} --maxWorkers=${cores}`,
  ];
  return conclude(await runSteps(commands, 2));
});
