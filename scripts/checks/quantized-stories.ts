import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import * as torch from "../../engine/index.ts";
import { LlamaForCausalLM } from "../../engine/models/index.ts";
import { runCommand, UsageError } from "../support/cli.ts";
import { DEVICE_OPTIONS, deviceChoice, openDevice } from "../support/device.ts";

const USAGE = `Usage: node scripts/run.js scripts/checks/quantized-stories.ts STORIES260K_FOLDER [--device D]

Gives the pretrained Llama int8 weights, saves and loads them, and reads PyTorch's recorded stories with it. Fails if its
perplexity rises by more than 2%, or if generating a token at a time disagrees with reading the text at once.`;

const [MOST_RISE, NEW_TOKENS] = [0.02, 16];
const { int8_weight_only, quantize_ } = torch.ao.quantization;

const bytesOf = (model: LlamaForCausalLM): number =>
  [...model.parameters(), ...model.buffers()].reduce((sum, tensor) => sum + tensor.numel() * tensor.element_size(), 0);

const logitsOf = (model: LlamaForCausalLM, input_ids: torch.Tensor): torch.Tensor =>
  torch.no_grad(() => model({ input_ids }).logits.get(0, ":-1"));

await runCommand(USAGE, async () => {
  const { values, positionals } = parseArgs({ allowPositionals: true, options: DEVICE_OPTIONS });
  if (positionals.length !== 1) throw new UsageError("Name the folder that holds stories260k.");
  await openDevice(deviceChoice(values));
  const [folder] = positionals;
  const [plain, saved, quantized] = await Promise.all([0, 1, 2].map(() => LlamaForCausalLM.from_pretrained(folder)));
  for (const model of [saved, quantized])
    quantize_(
      model,
      int8_weight_only(),
      (layer) => layer instanceof torch.nn.Linear || layer instanceof torch.nn.Embedding,
    );
  for (const tensor of Object.values(quantized.state_dict())) tensor.zero_();
  quantized.load_state_dict(torch.load(await torch.save(saved.state_dict())));
  console.log(`${bytesOf(plain)} bytes in float32, and ${bytesOf(quantized)} in int8`);

  let failures = 0;
  type Story = Record<"prompt_ids" | "generated_ids", number[]>;
  for (const { prompt_ids, generated_ids } of JSON.parse(readFileSync(`${folder}/expected.json`, "utf8")) as Story[]) {
    const ids = torch.tensor([[...prompt_ids, ...generated_ids]], { dtype: torch.int64 });
    const perplexity = (model: LlamaForCausalLM): Promise<number> =>
      torch.nn.functional.cross_entropy(logitsOf(model, ids), ids.get(0, "1:")).exp().item();
    const [before, after] = [await perplexity(plain), await perplexity(quantized)];
    const start = prompt_ids.length;
    const written = await quantized.generate(ids.get(":", `:${start}`), { max_new_tokens: NEW_TOKENS });
    const reread = logitsOf(quantized, written).argmax(1);
    const agrees = await reread.get(`${start - 1}:`).equal(written.get(0, `${start}:`));
    console.log(
      `perplexity ${before.toFixed(3)}, in int8 ${after.toFixed(3)}; generation ${agrees ? "agrees" : "DISAGREES"}`,
    );
    failures += Number(!agrees || !(after <= before * (1 + MOST_RISE)));
  }
  return failures > 0 ? 1 : 0;
});
