// Attention, three ways
//
// Causal attention written out, the same code compiled, and flash
// attention, as the sequence grows.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as play from "brazier/playground";

const F = torch.nn.functional;
const heads = play.bySize({ tiny: 1, small: 4, large: 12 });
const width = play.bySize({ tiny: 8, small: 64, large: 64 });

// The scores take length² numbers for each head, and go to memory.
function written(q: Tensor, k: Tensor, v: Tensor): Tensor {
  const length = q.shape[2];
  const future = torch.ones([length, length], { dtype: torch.bool }).triu(1);
  const scores = q.matmul(k.transpose(-2, -1)).div(Math.sqrt(width));
  return scores.masked_fill(future, -Infinity).softmax(-1).matmul(v);
}

// One kernel that keeps a running softmax, and skips the masked half.
function flash(q: Tensor, k: Tensor, v: Tensor): Tensor {
  return F.scaled_dot_product_attention(q, k, v, { is_causal: true });
}

await play.benchmark("Causal attention", {
  sizeLabel: "length",
  sizes: play.bySize({
    tiny: [8],
    small: [64, 128, 256, 512],
    large: [256, 512, 1024, 2048],
  }),
  inputs: (length) => {
    const random = (): Tensor => torch.randn([1, heads, length, width]);
    return [random(), random(), random()];
  },
  variants: { written, compiled: torch.compile(written), flash },
});
