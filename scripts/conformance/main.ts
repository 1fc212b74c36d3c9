import { existsSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { parseShard, runCommand, saveBundle, UsageError, wholeNumber } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";
import { findSuites, type Selection } from "./discover.ts";
import { isSurprise, knownIds, parseKnownFailures } from "./known-failures.ts";
import { readWritable } from "./operator-file.ts";
import { replaySuites } from "./replay.ts";
import { reportSuite, reportTotals } from "./report.ts";

const USAGE = `Usage: npm run conformance -- DIR [OPTION...]

Replays results recorded from PyTorch: a folder of operator files, or of model folders.

  --device D             cpu (the default), webgpu or mps
  --default-limits       keep WebGPU's default limits
  --compile              run through torch.compile, and count what falls back to eager mode
  --writes               before each backward pass, overwrite every tensor that PyTorch allows
  --tier N               only operators up to tier N
  --only REGEX           only files and folders whose name matches
  --shard I/N            only the I-th of N parts
  --known-failures FILE  cases that must fail: lines of "ID [DEVICE MODE] CAUSE", the bracket optional
  --verbose              list every file and every failure, with stacks
  --bundle DIR           write this command as the single file DIR/conformance.mjs, and stop`;

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      ...DEVICE_OPTIONS,
      compile: { type: "boolean", default: false },
      writes: { type: "boolean", default: false },
      verbose: { type: "boolean", default: false },
      tier: { type: "string" },
      only: { type: "string" },
      shard: { type: "string" },
      "known-failures": { type: "string" },
      bundle: { type: "string" },
    },
  });
  const { device, compile, verbose, tier, only, shard, bundle, "known-failures": listed } = values;
  if (bundle) {
    saveBundle(bundle, "conformance.mjs");
    return 0;
  }
  if (positionals.length === 0) throw new UsageError("Name the folder to replay.");
  if (listed && !existsSync(listed)) throw new UsageError(`${listed} does not exist.`);
  const selection: Selection = {
    tier: tier === undefined ? undefined : wholeNumber("--tier", tier),
    only: only === undefined ? undefined : new RegExp(only),
    shard: shard === undefined ? undefined : parseShard(shard),
  };
  const suites = positionals.flatMap((path) => findSuites(path, selection));
  const known = knownIds(parseKnownFailures(listed ? readFileSync(listed, "utf8") : ""), device, compile);
  const print = (lines: string[]): void => lines.forEach((line) => console.log(line));

  await openDevice(deviceChoice(values));
  const outcomes = await replaySuites(
    suites,
    { compile, writable: values.writes ? readWritable() : undefined },
    (suite) => print(reportSuite(suite, known, verbose)),
  );
  print(reportTotals(outcomes, known, compile));
  return outcomes.some((outcome) => isSurprise(outcome, known)) ? 1 : 0;
});
