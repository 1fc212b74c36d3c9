// T5
//
// Teach a small encoder and decoder to sort lists of digits.
//
// The model's source is in t5.ts: edit it, and run again.
import * as torch from "brazier";
import { T5ForConditionalGeneration } from "brazier/models";
import * as play from "brazier/playground";
import { train } from "./shared/train.ts";

torch.manual_seed(0);
const batch = play.bySize({ tiny: 2, small: 16, large: 64 });
const model = new T5ForConditionalGeneration({
  vocab_size: 10,
  d_model: 32,
  d_kv: 8,
  d_ff: 64,
  num_heads: 4,
  num_layers: play.bySize({ tiny: 1, small: 2, large: 2 }),
  dropout_rate: 0,
});

// Tokens 0 and 1 are the padding and the end.
const lists = (count: number): torch.Tensor =>
  torch.randint(2, 10, [count, 6]);

function loss_of_batch(): torch.Tensor {
  const ids = lists(batch);
  return model(ids, { labels: ids.sort(1).values }).loss as torch.Tensor;
}

const steps = play.bySize({ tiny: 1, small: 300, large: 300 });
await train(model, loss_of_batch, { steps, lr: 3e-3 });

const list = lists(1);
const answer = await model.generate(list, { max_new_tokens: 6 });
console.log("given:", await list.get(0).tolist());
console.log("sorted:", await answer.get(0, "1:").tolist());
