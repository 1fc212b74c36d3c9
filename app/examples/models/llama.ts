// Llama
//
// Train a small Llama, with rotary positions and grouped-query
// attention, on the sonnets.
//
// The model's source is in llama.ts: edit it, and run again.
import * as torch from "brazier";
import { LlamaForCausalLM } from "brazier/models";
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
const model = new LlamaForCausalLM({
  vocab_size: vocab.length,
  hidden_size: 48,
  intermediate_size: 128,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  num_hidden_layers: play.bySize({ tiny: 1, small: 2, large: 4 }),
  eos_token_id: null,
});

const steps = play.bySize({ tiny: 1, small: 200, large: 200 });
await train(model, () => loss_on_sonnets(model), { steps, lr: 3e-3 });

// Two heads share each key and value, so the cache is half the size.
const options = { max_length: length, do_sample: true, top_k: 5 };
const written = await model.generate(windows(2, 4), options);
for (const ids of written.unbind()) console.log(await spell(ids));
