// Fine-tune with LoRA
//
// Teach SmolLM2-135M (a download of 271 MB) the style of a text file
// that you drop onto the page, or else that of Shakespeare's sonnets.
//
// The model stays frozen in 4 bits. The adapter is saved into the
// project, in files that Python's peft loads.
import * as torch from "brazier";
import * as models from "brazier/models";
import * as play from "brazier/playground";

const name = "HuggingFaceTB/SmolLM2-135M-Instruct";
const [steps, batch, length] = play.bySize({
  tiny: [1, 1, 8],
  small: [30, 1, 48],
  large: [200, 4, 128],
});

const file = play.listFiles().find((own) => /\.(txt|md)$/i.test(own));
const text = await (file ? play.readText(file) : play.sonnets());
console.log(`Loading ${name}: 271 MB, once`);
const tokenizer = await models.AutoTokenizer.from_pretrained(name);
const ids = tokenizer.encode(text);
console.log(`${file ?? "The sonnets"}: ${ids.length} tokens`);
if (ids.length <= length)
  throw new Error(`The text needs more than ${length} tokens.`);
const tokens = torch.tensor(ids, { dtype: torch.int64 });

const base = await models.AutoModelForCausalLM.from_pretrained(name, {
  quantization: "int4",
});
torch.manual_seed(0);
const model = models.get_peft_model(base, {
  r: 8,
  lora_alpha: 16,
  target_modules: "all-linear",
});
model.print_trainable_parameters();

async function write(title: string): Promise<void> {
  const written = await model.eval().generate(tokens.get(null, ":6"), {
    max_new_tokens: length,
    repetition_penalty: 1.3,
  });
  console.log(`\n${title}\n${(await tokenizer.batch_decode(written))[0]}`);
}
await write("Before:");

// Each layer keeps only its input, and runs again going backward.
model.train().gradient_checkpointing_enable();
const trained = model.parameters().filter((x) => x.requires_grad);
const optimizer = new torch.optim.AdamW(trained, { lr: 1e-3 });
for (let step = 0; step < steps; step++) {
  const loss = torch.scope(() => {
    const starts = torch.randint(0, ids.length - length, [batch, 1]);
    const input_ids = tokens.get(starts.add(torch.arange(length)));
    const { loss } = model({ input_ids, labels: input_ids });
    optimizer.zero_grad();
    loss?.backward();
    optimizer.step();
    return loss?.detach() as torch.Tensor;
  });
  play.plot("Loss", step, await loss.item(), { xLabel: "step" });
  play.progress(step + 1, steps);
}

await write("After:");
await model.save_pretrained(".");
console.log("\nThe adapter is in the Files panel.");
