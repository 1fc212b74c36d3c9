import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { Llama2cTokenizer, LlamaForCausalLM, load_llama2c, TextStreamer } from "../../engine/models/index.ts";
import { runCommand, UsageError } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/stories.ts STORIES260K_FOLDER [--device D] [--compile] [--source safetensors|llama2.c]

Fails unless the model writes PyTorch's greedy tokens for each prompt, from its safetensors and from llama2.c's files.`;

interface Story {
  readonly prompt: string;
  readonly prompt_ids: number[];
  readonly generated_ids: number[];
  readonly generated_text: string;
}

await runCommand(USAGE, async () => {
  const options = {
    ...DEVICE_OPTIONS,
    compile: { type: "boolean", default: false },
    source: { type: "string" },
  } as const;
  const { values, positionals } = parseArgs({ allowPositionals: true, options });
  if (positionals.length !== 1) throw new UsageError("Name the folder that holds stories260k.");
  await openDevice(deviceChoice(values));
  const read = (name: string): Buffer => readFileSync(`${positionals[0]}/${name}`);
  const tokenizer = new Llama2cTokenizer(read("tok512.bin"));
  const sources = {
    safetensors: await LlamaForCausalLM.from_pretrained(positionals[0]),
    "llama2.c": load_llama2c(read("stories260K.bin")),
  };
  if (values.source && !(values.source in sources)) throw new UsageError("--source is safetensors or llama2.c.");
  let failures = 0;
  for (const [source, module] of Object.entries(sources)) {
    if (source !== (values.source ?? source)) continue;
    const model = values.compile ? torch.compile(module, { fullgraph: true }) : module;
    for (const { prompt, prompt_ids, generated_ids, generated_text } of JSON.parse(
      String(read("expected.json")),
    ) as Story[]) {
      let text = "";
      const streamer = new TextStreamer(tokenizer, { skip_prompt: true, on_text: (piece) => (text += piece) });
      const tokens = await model.generate({ ...tokenizer(prompt), max_new_tokens: generated_ids.length, streamer });
      const isRight =
        String(await tokens.tolist()) === String([...prompt_ids, ...generated_ids]) && text === generated_text;
      console.log(
        `${values.device}, ${source}, "${prompt}": ${isRight ? `PyTorch's ${generated_ids.length} tokens` : `WRONG: ${text}`}`,
      );
      failures += Number(!isRight);
    }
  }
  return failures > 0 ? 1 : 0;
});
