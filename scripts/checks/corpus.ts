import { existsSync } from "node:fs";
import { availableParallelism } from "node:os";
import { runCommand, UsageError } from "../support/cli.ts";
import { conclude, runSteps } from "../support/steps.ts";

const USAGE = `Usage: npm run check:corpus -- FOLDER [--full]

Runs the checks that need the recordings and data sets of FOLDER (its conformance/ and data/).
A software adapter builds shaders slowly, so WebGPU gets a part of the corpus in each mode, unless --full is given.`;

/** The slowest first, since they run side by side. A new check needs one line here. */
function checks(folder: string, full: boolean): string[] {
  const replay = (what: string): string =>
    `npm run --silent conformance -- ${folder}/conformance/${what} --known-failures scripts/conformance/known-failures.txt`;
  const script = (name: string, data: string): string =>
    `node scripts/run.js scripts/checks/${name}.ts ${folder}/data/${data}`;
  const bothModes = (command: string): string[] => [`${command} --compile`, command];
  const part = (selection: string): string => (full ? "" : selection);
  return [
    replay(`ops --tier 2 --device webgpu ${part("--shard 1/4")}`),
    replay(`ops --tier 2 --device webgpu --compile ${part("--shard 2/8")}`),
    replay(`models --device webgpu ${part("--only '^(t5|whisper|resnet_basic|graphsage|optimizers|checkpoints)'")}`),
    replay(`models --device webgpu --compile ${part("--only '^(gpt2|vit|gcn)'")}`),
    replay("ops --writes"),
    replay("ops --tier 2 --writes --compile"),
    `npm run --silent check:transforms -- ${folder}/conformance/ops --tier 2 --per-file 8`,
    `npm run --silent check:transforms -- ${folder}/conformance/ops --tier 1 --per-file 2 --compile`,
    ...bothModes(replay("models")),
    ...bothModes(script("character-gpt", "tinyshakespeare.txt")),
    "node scripts/run.js scripts/checks/ported.ts --device webgpu --compile '^(odd|mutated|custom|classifier|gan|skipped|training)'",
    "node scripts/run.js scripts/checks/soak.ts",
    script("cora", "cora.safetensors"),
    script("quantized-stories", "stories260k"),
    `${script("stories", "stories260k")} --device webgpu --source llama2.c`,
    ...bothModes(script("stories", "stories260k")),
    "node scripts/run.js scripts/checks/distilgpt2.ts",
    `${script("mnist", "mnist_subset.safetensors")} --compile`,
  ];
}

await runCommand(USAGE, async () => {
  const folder = process.argv[2];
  if (!folder || !existsSync(`${folder}/conformance`))
    throw new UsageError("Name the folder that holds conformance/ and data/.");
  // The checks already fill the cores.
  process.env.OMP_NUM_THREADS = "1";
  return conclude(
    await runSteps(
      checks(JSON.stringify(folder), process.argv.includes("--full")),
      Math.max(2, Math.min(availableParallelism(), 8)),
    ),
  );
});
