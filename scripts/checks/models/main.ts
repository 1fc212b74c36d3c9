import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import * as torch from "../../../engine/index.ts";
import { ensureChromium } from "../../support/chromium.ts";
import { runCommand, UsageError } from "../../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../../support/device.ts";
import { compare } from "./compare.ts";
import { checkGguf } from "./gguf.ts";
import { checkLora } from "./lora.ts";
import { PYTHON } from "./python.ts";

const MODELS = {
  "HuggingFaceTB/SmolLM2-135M-Instruct": "causal",
  "google-t5/t5-small": "seq2seq",
  "sentence-transformers/all-MiniLM-L6-v2": "sentences",
  "openai-community/gpt2": "causal",
  "google/flan-t5-small": "seq2seq",
  "openai/whisper-tiny": "speech",
  "FacebookAI/roberta-base": "masked",
  "google-bert/bert-base-uncased": "masked",
  "google/vit-base-patch16-224": "image",
  "microsoft/resnet-50": "image",
};
const FULL_NAMES = Object.keys(MODELS) as (keyof typeof MODELS)[];
const shortName = (name: string): string => name.split("/")[1];

const USAGE = `Usage: npm run check:models -- [--device D] [--playground] [NAME...]

Loads real models from the Hub by name, and compares them with transformers: token ids and generated tokens must be
equal, and logits within 1e-3. With no name it checks all of these (3 GB, downloaded once by each side):

  ${FULL_NAMES.map(shortName).join(" ")}

  --playground  also runs each in the playground, in Chromium
  lora          twenty steps of LoRA beside peft, which then loads the adapter. Needs Python's peft
  gguf          GGUF files made by llama.cpp: their weights and their perplexity. Needs Python's gguf, llama-quantize
                and llama-perplexity on the PATH, and $LLAMA_CPP, a folder with convert_hf_to_gguf.py

$BRAZIER_PYTHON names a Python that has torch and transformers. whisper-tiny needs espeak-ng, to speak to it.`;

async function checkModels(names: typeof FULL_NAMES, folder: string): Promise<boolean> {
  const wanted = names.map((name) => `${MODELS[name]}:${name}`);
  execFileSync(PYTHON, ["scripts/checks/models/record.py", folder, ...wanted], { stdio: "inherit" });
  let passed = true;
  for (const name of names) {
    const file = new Uint8Array(readFileSync(join(folder, `${shortName(name)}.safetensors`)));
    const { summary, faults } = await torch.scope(() => compare(file));
    console.log([`${faults.length > 0 ? "FAILED" : "ok"} ${summary}`, ...faults].join("\n  "));
    passed &&= faults.length === 0;
  }
  return passed;
}

async function inPlayground(folder: string, device: string): Promise<boolean> {
  const env = { ...process.env, CHROMIUM_PATH: await ensureChromium(), RECORDED: folder, DEVICE: device };
  const command = ["run", "--silent", "test:e2e", "--", "-c", "e2e/checks", "hub-models"];
  return spawnSync("npm", command, { stdio: "inherit", env }).status === 0;
}

await runCommand(USAGE, async () => {
  const options = { ...DEVICE_OPTIONS, playground: { type: "boolean" } } as const;
  const { values, positionals } = parseArgs({ allowPositionals: true, options });
  const unknown = positionals.find((name) => ![...FULL_NAMES.map(shortName), "lora", "gguf"].includes(name));
  if (unknown) throw new UsageError(`There is no check named "${unknown}".`);
  const names = FULL_NAMES.filter((name) => positionals.length === 0 || positionals.includes(shortName(name)));
  await openDevice(deviceChoice(values));
  const folder = mkdtempSync(join(tmpdir(), "brazier-models-"));
  try {
    const verdicts = [
      names.length === 0 || (await checkModels(names, folder)),
      !values.playground || (await inPlayground(folder, values.device)),
      !positionals.includes("lora") || (await checkLora(folder)),
      !positionals.includes("gguf") || (await checkGguf(folder)),
    ];
    return verdicts.includes(false) ? 1 : 0;
  } finally {
    rmSync(folder, { recursive: true });
  }
});
