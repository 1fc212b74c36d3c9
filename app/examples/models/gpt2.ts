// GPT-2
//
// Train a small GPT-2 on the sonnets, and sample from it with a cache
// of keys and values.
//
// The model's source is in gpt2.ts: edit it, and run again.
import * as torch from "brazier";
import { GPT2LMHeadModel } from "brazier/models";
import * as play from "brazier/playground";
import {
  length,
  loss_on_sonnets,
  spell,
  vocab,
  windows,
} from "./shared/sonnets.ts";
import { train } from "./shared/train.ts";

torch.manual_seed(0);

// For the published weights, which are a download of 350 MB:
// await GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
const model = new GPT2LMHeadModel({
  vocab_size: vocab.length,
  n_positions: length,
  n_embd: 48,
  n_head: 4,
  n_layer: play.bySize({ tiny: 1, small: 2, large: 4 }),
  eos_token_id: null,
});

const steps = play.bySize({ tiny: 1, small: 200, large: 200 });
await train(model, () => loss_on_sonnets(model), { steps, lr: 3e-3 });

// Each new token reuses the keys and values of those before it.
const written = await model.generate(windows(1, 4), {
  max_length: length,
  do_sample: true,
  temperature: 0.8,
});
console.log(await spell(written.get(0)));
