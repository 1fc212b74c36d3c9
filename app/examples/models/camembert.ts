// CamemBERT
//
// Train a small encoder to fill in the letters that were hidden in
// lines of the sonnets.
//
// The model's source is in roberta.ts, with the layers of bert.ts: edit
// them, and run again.
import * as torch from "brazier";
import { CamembertForMaskedLM } from "brazier/models";
import * as play from "brazier/playground";
import { batch, length, spell, vocab, windows } from "./shared/sonnets.ts";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const model = new CamembertForMaskedLM({
  vocab_size: vocab.length,
  hidden_size: 48,
  intermediate_size: 128,
  num_attention_heads: 4,
  num_hidden_layers: play.bySize({ tiny: 1, small: 2, large: 4 }),
  max_position_embeddings: length + 2,
  pad_token_id: 1,
});

// "_" is token 0. A label of -100 is left out of the loss.
function loss_of_batch(): torch.Tensor {
  const ids = windows(batch, length);
  const hidden = torch.rand(batch, length).lt(0.15);
  hidden.set([":", 2], true);
  const labels = ids.where(hidden, -100);
  return model(ids.masked_fill(hidden, 0), { labels }).loss as torch.Tensor;
}

const steps = play.bySize({ tiny: 1, small: 200, large: 200 });
await train(model, loss_of_batch, { steps, lr: 3e-3 });

const hidden = torch.arange(length).remainder(7).eq(3);
const line = windows(1, length).masked_fill(hidden, 0);
const guesses = torch.no_grad(() => model(line).logits.argmax(-1));
console.log(await spell(line.get(0)));
console.log(await spell(guesses.where(hidden, line).get(0)));
