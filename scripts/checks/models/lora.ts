/** Trains the adapter that peft initialised, with gradient checkpointing, and has peft load the result. */
import * as torch from "../../../engine/index.ts";
import { AutoModelForCausalLM, PeftModel } from "../../../engine/models/index.ts";
import { askPython } from "./python.ts";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TOLERANCE = 1e-3;

interface Training {
  readonly batches: number[][][];
  readonly lr: number;
  readonly losses: number[];
}

export async function checkLora(folder: string): Promise<boolean> {
  const { batches, lr, losses } = askPython<Training>("lora_in_peft.py", "train", MODEL, `${folder}/initial`);
  const base = await AutoModelForCausalLM.from_pretrained(MODEL);
  const model = (await PeftModel.from_pretrained(base, `${folder}/initial`, { is_trainable: true })).train();
  model.gradient_checkpointing_enable();
  const trained = model.parameters().filter(({ requires_grad }) => requires_grad);
  const optimizer = new torch.optim.AdamW(trained, { lr });
  const lossOf = (batch: number[][]): torch.Tensor => {
    const input_ids = torch.tensor(batch, { dtype: torch.int64 });
    return model({ input_ids, labels: input_ids }).loss as torch.Tensor;
  };
  let gap = 0;
  for (const [step, batch] of batches.entries()) {
    const loss = torch.scope(() => {
      const own = lossOf(batch);
      own.backward();
      optimizer.step();
      optimizer.zero_grad();
      return own.detach();
    });
    gap = Math.max(gap, Math.abs(Number(await loss.item()) - losses[step]));
  }
  await model.save_pretrained(`${folder}/trained`);
  const reloaded = askPython<number>("lora_in_peft.py", "load", MODEL, `${folder}/trained`);
  const savedGap = Math.abs(Number(await torch.no_grad(() => lossOf(batches[0])).item()) - reloaded);
  const passed = Math.max(gap, savedGap) <= TOLERANCE;
  console.log(
    `${passed ? "ok" : "FAILED"} LoRA: ${losses.length} losses from ${losses[0].toFixed(3)} to ${losses.at(-1)?.toFixed(3)} are within ${gap.toExponential(1)} of peft's, and with the saved adapter peft's loss is within ${savedGap.toExponential(1)}`,
  );
  return passed;
}
