// GPT-2
//
// Train a small GPT-2 on the sonnets, and sample from it with a cache
// of keys and values.
//
// The model's source is in gpt2.ts: edit it, and run again.
import * as torch from "brazier";
import { GPT2LMHeadModel } from "brazier/models";
import * as play from "brazier/playground";
import { spell, vocab, windows } from "./shared/sonnets.ts";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const [batch, length] = play.bySize({
  tiny: [2, 8],
  small: [8, 48],
  large: [32, 96],
});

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

function loss_of_batch(): torch.Tensor {
  const ids = windows(batch, length);
  return model(ids, { labels: ids }).loss as torch.Tensor;
}

const steps = play.bySize({ tiny: 1, small: 200, large: 200 });
await train(model, loss_of_batch, { steps, lr: 3e-3 });

// Each new token reuses the keys and values of those before it.
const written = await model.generate(windows(1, 4), {
  max_length: length,
  do_sample: true,
  temperature: 0.8,
});
console.log(await spell(written.get(0)));
