// Attention of your own
//
// flex_attention puts your function of a score inside the kernel, and skips
// the blocks that your mask hides. Here it races a dense mask three times.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as play from "brazier/playground";

const F = torch.nn.functional;
const { and_masks, create_block_mask, create_mask, flex_attention } =
  torch.nn.attention.flex_attention;
type MaskMod = torch.nn.attention.flex_attention.MaskMod;
type ScoreMod = torch.nn.attention.flex_attention.ScoreMod;

const { heads, length, width, block } = play.bySize({
  tiny: { heads: 1, length: 16, width: 8, block: 8 },
  small: { heads: 2, length: 512, width: 32, block: 32 },
  large: { heads: 8, length: 4096, width: 64, block: 128 },
});

// Each argument is one element: the batch, the head, the query and the key.
const causal: MaskMod = (_b, _h, i, j) => i.ge(j);
const near: MaskMod = (_b, _h, i, j) => i.sub(j).lt(2 * block);

// The functions may index tensors from outside.
const documents = torch.arange(length).floor_divide(length / 8);
const sameDocument: MaskMod = (_b, _h, i, j) =>
  documents.get(i).eq(documents.get(j));

// ALiBi lowers a score with the distance, at each head's own rate.
const slopes = torch.logspace(-8 / heads, -8, heads, 2);
const alibi: ScoreMod = (score, _b, h, i, j) =>
  score.sub(slopes.get(h).mul(i.sub(j)));

const positions = torch.arange(length);
const distances = positions.unsqueeze(1).sub(positions);

const races: [string, MaskMod, ScoreMod?][] = [
  ["ALiBi", causal, alibi],
  ["Sliding window", and_masks(causal, near)],
  ["Documents", and_masks(causal, sameDocument)],
];

for (const [title, mask, score_mod] of races) {
  const block_mask = create_block_mask(mask, null, null, length, length, {
    BLOCK_SIZE: block,
  });
  const hidden = await block_mask.sparsity();
  console.log(`${title}: ${hidden.toFixed(0)}% of the blocks are skipped`);

  // The dense way reads length² numbers, and computes every score.
  const isShown = create_mask(mask, null, null, length, length);
  const attn_mask = score_mod
    ? torch.where(isShown, distances.mul(slopes.view(-1, 1, 1).neg()), -1e9)
    : isShown;

  const random = (): Tensor => torch.randn([1, heads, length, width]);
  await play.benchmark(title, {
    inputs: (): [Tensor, Tensor, Tensor] => [random(), random(), random()],
    variants: {
      "dense mask": (q, k, v) =>
        F.scaled_dot_product_attention(q, k, v, { attn_mask }),
      flex: (q, k, v) => flex_attention(q, k, v, { score_mod, block_mask }),
    },
  });
}
