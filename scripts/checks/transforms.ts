import { parseArgs } from "node:util";
import { findSuites } from "../conformance/discover.ts";
import { replaySuites } from "../conformance/replay.ts";
import { reportSuite, reportTotals } from "../conformance/report.ts";
import { transformSuite } from "../conformance/transforms.ts";
import { runCommand, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: npm run check:transforms -- DIR [OPTION...]

Checks on a folder of operator files that vmap agrees with a loop, and vjp and jvp with the recorded gradients.

  --device D    cpu (the default), webgpu or mps
  --compile     compile each transformed function
  --tier N      only operators up to tier N
  --only REGEX  only files whose name matches
  --per-file N  at most N cases of each file
  --verbose     list every file and every failure, with stacks`;

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      compile: { type: "boolean", default: false },
      verbose: { type: "boolean", default: false },
      tier: { type: "string" },
      only: { type: "string" },
      "per-file": { type: "string" },
    },
  });
  const { compile, verbose, tier, only, "per-file": perFile } = values;
  if (positionals.length !== 1) throw new UsageError("Name one folder of operator files.");
  const limit = perFile === undefined ? Infinity : wholeNumber("--per-file", perFile);
  const selection = { tier: tier ? wholeNumber("--tier", tier) : undefined, only: only ? new RegExp(only) : undefined };
  const suites = findSuites(positionals[0], selection).map(({ name }) => transformSuite(positionals[0], name, limit));
  const print = (lines: string[]): void => lines.forEach((line) => console.log(line));

  await openDevice(deviceChoice(values));
  const outcomes = await replaySuites(suites, { compile }, (suite) => print(reportSuite(suite, new Set(), verbose)));
  print(reportTotals(outcomes, new Set(), compile));
  return outcomes.some(({ failure }) => failure) ? 1 : 0;
});
