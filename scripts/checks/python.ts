import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { bundleLibrary } from "../support/bundle-library.ts";
import { offerSoftwareAdapter } from "../support/chromium.ts";
import { runCommand } from "../support/cli.ts";
import { conclude, runStep, runSteps } from "../support/steps.ts";

const USAGE = `Usage: npm run check:python -- [--corpus FOLDER]

Lints and type-checks the Python code, and runs its tests and a sample of the operator corpus through \`brazier run\`.
With --corpus, all cases of that folder run instead of the sample: on both devices, eager and compiled.
The tools are installed into .cache/python-tools, with the python3 of the PATH.`;

const [TOOLS, LIBRARY] = [".cache/python-tools", ".cache/python-check"];
const REQUIREMENTS = "engine/python/tests/requirements.txt";
const PYTHON = resolve(TOOLS, process.platform === "win32" ? "Scripts/python.exe" : "bin/python");

async function installTools(): Promise<boolean> {
  const [stamp, wanted] = [`${TOOLS}/requirements.txt`, readFileSync(REQUIREMENTS, "utf8")];
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) return true;
  const install = `python3 -m venv --clear ${TOOLS} && "${PYTHON}" -m pip install --quiet --requirement ${REQUIREMENTS}`;
  return (await runStep(install)) && (writeFileSync(stamp, wanted), true);
}

function corpusSteps(run: string, folder: string | undefined): string[] {
  const replay = `${run} scripts/conformance/operators.py ${JSON.stringify(folder ?? "scripts/conformance/fixtures")}`;
  // A software adapter builds shaders slowly.
  const part = (selection: string): string => (folder ? "" : selection);
  return [
    `${replay} --device cuda --compile ${part("--only ^[a-d] --shard 2/8")}`,
    `${replay} --device cuda ${part("--only ^nn --shard 1/8")}`,
    `${replay} --compile ${part("--shard 2/2")}`,
    `${replay} ${part("--shard 1/2")}`,
  ];
}

await runCommand(USAGE, async () => {
  const { corpus } = parseArgs({ options: { corpus: { type: "string" } } }).values;
  if (!(await installTools())) return 1;
  await Promise.all([bundleLibrary(LIBRARY), offerSoftwareAdapter()]);
  Object.assign(process.env, { BRAZIER_PYTHON: PYTHON, MPLBACKEND: "Agg", OMP_NUM_THREADS: "1" });
  const run = `node ${LIBRARY}/cli.js run`;
  const tools = [
    "mypy",
    // The playground's runner is for Pyodide's Python alone.
    "mypy --python-version 3.14 engine/worker/python",
    "ruff check .",
    "ruff format --check engine/python engine/worker/python",
  ].map((tool) => `"${PYTHON}" -m ${tool}`);
  const steps = [
    `${run} -m pytest --quiet engine/python/tests`,
    `${run} scripts/conformance/names.py --check`,
    ...corpusSteps(run, corpus),
    ...tools,
  ];
  return conclude(await runSteps(steps, Math.max(2, Math.min(availableParallelism(), 8))));
});
