import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join, resolve } from "node:path";
import { parseArgs, promisify } from "node:util";
import { unzipSync } from "fflate";
import * as torch from "../../engine/index.ts";
import { to_pytorch } from "../../engine/export/index.ts";
import { exportScript } from "../../engine/export/script/index.ts";
import { againstLargest, compareElements, compareTensor, expectedFrom } from "../conformance/compare.ts";
import type { Tensors } from "../conformance/model-folder.ts";
import { runCommand, UsageError } from "../support/cli.ts";
import { type Script, SCRIPTS } from "./export/scripts.ts";
import { GPTS, MEDLEY, OTHER_SHARDINGS, type Subject, zoo } from "./export/subjects.ts";

const USAGE = `Usage: npm run check:export -- [FOLDER] [--only REGEXP]

Exports models to .cache/export, and runs them in PyTorch: sharded ones under torchrun with gloo and 2 or 4 processes on
loopback. FOLDER holds conformance/models, which the zoo's models come from; by default it is ../shared.
The Python is that of BRAZIER_PYTHON, or python3 on the PATH. It needs torch, numpy, safetensors and ruff.`;

const PYTHON = process.env.BRAZIER_PYTHON || "python3";
const OUTPUT = resolve(".cache/export");
const DRIVER = resolve("scripts/checks/export/run_exports.py");
const CONTINUED_STEPS = 10;
const LOSS_TOLERANCE = { rtol: 0, atol: 1e-4 };

const folderOf = ({ name }: { name: string }): string => join(OUTPUT, name.toLowerCase().replace(/[^a-z0-9]+/g, "-"));
const read = (subject: Subject, file: string): Tensors => torch.load(readFileSync(join(folderOf(subject), file)));

async function python(...args: string[]): Promise<string> {
  const env = {
    ...process.env,
    OMP_NUM_THREADS: "1",
    GLOO_SOCKET_IFNAME: process.platform === "darwin" ? "lo0" : "lo",
    PYTHONDONTWRITEBYTECODE: "1",
  };
  return (await promisify(execFile)(PYTHON, args, { env, timeout: 600_000 })).stdout;
}

async function torchrun(processes: number, ...args: string[]): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return python(
    "-m",
    "torch.distributed.run",
    `--nproc-per-node=${processes}`,
    "--master-addr=127.0.0.1",
    `--master-port=${port}`,
    ...args,
  );
}

async function write(subject: Subject): Promise<void> {
  const model = subject.create();
  const called = subject.shard?.(model) ?? model;
  const zip = await to_pytorch(called, [subject.batches[0]], {
    step: (inputs: Tensors) => subject.run(called, inputs),
    optimizer: subject.optimizer(model),
    batches: subject.batches.map((batch) => [batch] as [Tensors]),
  });
  const files = unzipSync(zip);
  if (subject.resized)
    files["other.safetensors"] = await torch.save(
      Object.fromEntries(Object.entries(subject.resized).map(([key, x]) => [`0.${key}`, x])),
    );
  unpack(folderOf(subject), files);
}

function unpack(folder: string, files: Record<string, Uint8Array>): void {
  mkdirSync(folder, { recursive: true });
  for (const [name, bytes] of Object.entries(files)) writeFileSync(join(folder, name), bytes);
}

const lossesIn = (log: string): number[] =>
  [...log.matchAll(/^step \d+: loss (\S+)$/gm)].map(([, loss]) => Number(loss));
const worstOf = (losses: readonly number[], expected: readonly number[]): string =>
  Math.max(...losses.map((loss, step) => Math.abs(loss - expected[step]))).toExponential(1);

/** As the playground does. */
async function writeScript(script: Script): Promise<void> {
  const { bytes } = await exportScript(async () => void (await script.run(script.steps)), script.plan);
  unpack(folderOf(script), unzipSync(bytes));
}

/** PyTorch must give the losses that the script gives if it runs on. */
async function verifyScript(script: Script, log: string): Promise<string> {
  const expected = (await script.run(script.steps + CONTINUED_STEPS)).slice(script.steps);
  const losses = lossesIn(log);
  if (losses.length !== CONTINUED_STEPS) throw new Error(`train.py printed ${losses.length} losses`);
  compareElements("the losses", losses, expected, LOSS_TOLERANCE);
  return `${losses.length} more losses within ${worstOf(losses, expected)}`;
}

async function compareOutputs(label: string, theirs: Tensors, ours: Tensors): Promise<void> {
  for (const [name, tensor] of Object.entries(ours)) {
    const want = await expectedFrom(tensor);
    await compareTensor(`${name} ${label}`, theirs[name], want, againstLargest(want.values, { rtol: 1e-4, atol: 0 }));
  }
}

/** Our own losses without sharding, and last the first batch's with the trained weights. */
async function trainHere(subject: Subject): Promise<number[]> {
  const model = subject.create();
  const optimizer = subject.optimizer(model);
  const losses: number[] = [];
  for (const batch of subject.batches) {
    const { loss } = subject.run(model, batch);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    losses.push(await loss.item());
  }
  return [...losses, await subject.run(model, subject.batches[0]).loss.item()];
}

/** `log` is what train.py printed. The driver has also saved PyTorch's outputs. */
async function verify(subject: Subject, log: string, isDriven: boolean): Promise<string> {
  const { recording, resized, batches, run } = subject;
  const losses = lossesIn(log);
  if (losses.length !== batches.length)
    throw new Error(`train.py printed ${losses.length} losses, not ${batches.length}`);
  const model = subject.create();
  if (resized) await compareOutputs("at another size", read(subject, "resized.safetensors"), run(model, resized));
  model.load_state_dict(read(subject, "trained.safetensors"));
  const trained = run(model, batches[0]);
  if (isDriven) await compareOutputs("with the trained weights", read(subject, "after.safetensors"), trained);
  const expected = recording ? await recording.recorded.losses.tolist() : await trainHere(subject);
  if (recording) {
    await recording.compare("losses", torch.tensor(losses));
    for (const [name, tensor] of Object.entries(read(subject, "before.safetensors")))
      await recording.compare(name === "loss" ? name : `output.${name}`, tensor);
  } else compareElements("the losses", [...losses, await trained.loss.item()], expected, LOSS_TOLERANCE);
  return `${losses.length} losses within ${worstOf(losses, expected)}, and the trained weights load back`;
}

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({
    options: { only: { type: "string", default: "" } },
    allowPositionals: true,
  });
  await python(
    "-c",
    "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ['torch', 'numpy', 'safetensors'])))",
  ).catch(() => {
    throw new UsageError(`${PYTHON} is missing, or lacks torch, numpy or safetensors.`);
  });
  const recordings = join(positionals[0] ?? "../shared", "conformance/models");
  if (!existsSync(recordings)) {
    if (positionals[0]) throw new UsageError(`There is no ${recordings}.`);
    console.log(`There is no ${recordings}, so the zoo's models are skipped.`);
  }
  const chosen = <T extends { name: string }>(subjects: readonly T[]): T[] =>
    subjects.filter(({ name }) => new RegExp(values.only).test(name));
  const [gpts, sharded, single] = [
    GPTS,
    OTHER_SHARDINGS,
    [MEDLEY, ...(existsSync(recordings) ? zoo(recordings) : [])],
  ].map(chosen);
  const all = [...gpts, ...sharded, ...single];
  const scripts = chosen(SCRIPTS);
  const folders = [...all, ...scripts].map(folderOf);
  if (folders.length === 0) throw new UsageError(`No model's name matches ${values.only}.`);
  rmSync(OUTPUT, { recursive: true, force: true });
  for (const subject of all) await write(subject);
  for (const script of scripts) await writeScript(script);

  let [passed, failed] = [0, 0];
  const attempt = async (name: string, work: () => Promise<string>): Promise<void> => {
    try {
      console.log(`${name}: ${await work()}`);
      passed++;
    } catch (error) {
      console.error(
        `FAILED ${name}: ${error instanceof Error ? error.message : String(error)}${(error as { stdout?: string }).stdout ?? ""}`,
      );
      failed++;
    }
  };
  const ruff = [join(PYTHON, "../ruff")].find(existsSync) ?? "ruff";
  // Each export is a project of its own, with its files as first-party modules.
  const lint = [
    "check",
    "--no-cache",
    "--no-respect-gitignore",
    "--extend-select=ANN,B,I",
    "--ignore=ANN401",
    `--config=src=${JSON.stringify(folders)}`,
  ];
  await attempt("ruff", async () => (await promisify(execFile)(ruff, [...lint, ...folders])).stdout.trim());

  const logs = new Map<Subject | Script, string>();
  const logOf = (subject: Subject | Script): string =>
    logs.get(subject) ?? readFileSync(join(folderOf(subject), "rank-0.log"), "utf8");
  const inDriver = (
    name: string,
    launch: typeof python,
    subjects: readonly (Subject | Script)[],
  ): Promise<void> | undefined =>
    subjects.length === 0
      ? undefined
      : attempt(name, async () => (await launch(DRIVER, ...subjects.map(folderOf)), "ran"));
  const alone = inDriver("PyTorch in one process", python, single);
  await inDriver("PyTorch in four processes", (...args) => torchrun(4, ...args), sharded);
  for (const subject of gpts) {
    await attempt(`torchrun for ${subject.name}`, async () => {
      logs.set(subject, await torchrun(4, join(folderOf(subject), "train.py"), "--device=cpu"));
      return "ran";
    });
  }
  const steps = `--steps=${CONTINUED_STEPS}`;
  for (const ranks of [2, 4]) {
    const driven = scripts.filter((script) => script.ranks === ranks && !script.runsAlone);
    await inDriver(`Scripts in ${ranks} processes`, (...args) => torchrun(ranks, ...args, steps), driven);
  }
  for (const script of scripts.filter(({ runsAlone }) => runsAlone)) {
    await attempt(`train.py for ${script.name}`, async () => {
      const args = [join(folderOf(script), "train.py"), "--device=cpu", steps];
      logs.set(script, await (script.ranks > 1 ? torchrun(script.ranks, ...args) : python(...args)));
      return "ran";
    });
  }
  await alone;
  for (const script of scripts) await attempt(script.name, () => verifyScript(script, logOf(script)));
  for (const subject of all)
    await attempt(subject.name, () => verify(subject, logOf(subject), !gpts.includes(subject)));
  console.log(`${passed} passed, ${failed} failed`);
  return failed > 0 ? 1 : 0;
});
