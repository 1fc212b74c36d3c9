// Shakespeare's sonnets, with a token for each character.
import * as torch from "brazier";
import * as models from "brazier/models";
import * as play from "brazier/playground";

const sonnets = await play.sonnets();

// Token 0 stands for a hidden letter, and token 1 for padding.
export const vocab = models.text.build_vocab_from_iterator([sonnets], {
  specials: ["_", "<pad>"],
});
const data = models.text.to_tensor(vocab.lookup_indices(sonnets));

/** Random stretches of the text, as [count, length]. */
export function windows(count: number, length: number): torch.Tensor {
  const starts = torch.randint(0, data.size(0) - length, [count, 1]);
  return data.get(starts.add(torch.arange(length)));
}

export const spell = async (ids: torch.Tensor): Promise<string> =>
  vocab.lookup_tokens(await ids.tolist<number[]>()).join("");

export const [batch, length] = play.bySize({
  tiny: [2, 8],
  small: [8, 48],
  large: [32, 96],
});

/** How badly a model guesses each next letter of one batch. */
export function loss_on_sonnets(
  model: (
    ids: torch.Tensor,
    options: { labels: torch.Tensor },
  ) => { loss?: torch.Tensor | null },
): torch.Tensor {
  const ids = windows(batch, length);
  return model(ids, { labels: ids }).loss as torch.Tensor;
}
