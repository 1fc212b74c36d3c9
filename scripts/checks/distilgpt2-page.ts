/** The part of distilgpt2.ts that runs in the browser. */
import * as torch from "../../engine/index.ts";
import { GPT2LMHeadModel, hf_hub_download } from "../../engine/models/index.ts";

export interface Outcome {
  readonly parameters: number;
  readonly seconds: number;
  /** As a share of the largest logit. */
  readonly error: number;
}

export async function compare(folder: string, device: torch.device): Promise<Outcome> {
  await torch.init();
  const start = performance.now();
  const model = await GPT2LMHeadModel.from_pretrained(folder, { device });
  const seconds = (performance.now() - start) / 1000;
  const expected = torch.load(await hf_hub_download(folder, "expected.safetensors"), { map_location: device });
  const { logits } = torch.no_grad(() => model(expected.input_ids));
  const error = await logits.sub(expected.logits).abs().max().div(expected.logits.abs().max()).item();
  return { parameters: model.parameters().reduce((sum, parameter) => sum + parameter.numel(), 0), seconds, error };
}
