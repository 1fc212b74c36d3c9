// CamemBERT
//
// Train a small encoder to fill in the letters that were hidden in
// lines of the sonnets.
//
// The model's source is in camembert.ts: edit it, and run again.
import * as torch from "brazier";
import { CamembertForMaskedLM } from "brazier/models";
import * as models from "brazier/models";
import * as play from "brazier/playground";

torch.manual_seed(0);
const sonnets = await play.sonnets();
const vocab = models.text.build_vocab_from_iterator([sonnets], {
  specials: ["_", "<pad>"],
});
const data = models.text.to_tensor(vocab.lookup_indices(sonnets));
const spell = async (ids: torch.Tensor): Promise<string> =>
  vocab.lookup_tokens(await ids.tolist<number[]>()).join("");

function windows(count: number, length: number): torch.Tensor {
  const starts = torch.randint(0, data.size(0) - length, [count, 1]);
  return data.get(starts.add(torch.arange(length)));
}

const [batch, length] = play.bySize({
  tiny: [2, 8],
  small: [8, 48],
  large: [32, 96],
});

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

const optimizer = new torch.optim.AdamW(model.parameters(), { lr: 3e-3 });
const steps = play.bySize({ tiny: 1, small: 200, large: 200 });
for (let step = 0; step < steps; step++) {
  const loss = torch.scope(() => {
    const loss = loss_of_batch();
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    return loss.detach();
  });
  play.plot("Loss", step, await loss.item(), { xLabel: "step" });
  play.progress(step + 1, steps);
}
model.eval();

const hidden = torch.arange(length).remainder(7).eq(3);
const line = windows(1, length).masked_fill(hidden, 0);
const guesses = torch.no_grad(() => model(line).logits.argmax(-1));
console.log(await spell(line.get(0)));
console.log(await spell(guesses.where(hidden, line).get(0)));
