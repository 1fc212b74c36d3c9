import { parseArgs } from "node:util";
import { readPorted, runPorted } from "../../engine/testing/ported.ts";
import { runCommand } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/ported.ts [--device D] [--compile] [PATTERN]

Runs the ported PyTorch programs whose names match, and compares all that they show with what PyTorch gave.`;

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { ...DEVICE_OPTIONS, compile: { type: "boolean", default: false } },
  });
  await openDevice(deviceChoice(values));
  const programs = readPorted("engine/torch/api/fixtures/ported.json.gz").filter(
    ({ name }) => new RegExp(positionals[0] ?? "").test(name) && (values.device === "cpu" || !name.endsWith("_on_cpu")),
  );
  let failed = 0;
  for (const program of programs) {
    const faults = await runPorted(program, values.compile);
    for (const fault of faults) console.log(`${program.name}: ${fault.slice(0, 600)}`);
    failed += Number(faults.length > 0);
  }
  console.log(`${programs.length - failed} passed, ${failed} failed`);
  return Number(failed > 0);
});
