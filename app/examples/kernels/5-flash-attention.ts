// Kernels 5: flash attention
//
// Causal attention that never writes the score matrix to memory, with
// the online softmax of Dao and others' FlashAttention.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as tl from "brazier/lang";
import * as play from "brazier/playground";

const attention_kernel = tl.kernel(
  "flash_attention",
  {
    q: tl.pointer, // all four are [heads, length, WIDTH]
    k: tl.pointer,
    v: tl.pointer,
    out: tl.pointer,
    length: tl.int32,
    WIDTH: tl.constexpr,
    BM: tl.constexpr, // queries for each program
    BN: tl.constexpr, // keys for each step
  },
  ({ q, k, v, out, length, WIDTH, BM, BN }) => {
    const head = tl.program_id(1).mul(length);
    const offsets_of = (rows: tl.Block): tl.Block =>
      head.add(rows).unsqueeze(1).mul(WIDTH).add(tl.arange(0, WIDTH));
    const inside = (rows: tl.Block): tl.MaskOptions => ({
      mask: rows.unsqueeze(1).lt(length),
    });

    const first = tl.program_id(0).mul(BM);
    const rows = first.add(tl.arange(0, BM));
    const queries = tl
      .load(q.add(offsets_of(rows)), inside(rows))
      .mul(1 / Math.sqrt(WIDTH));

    // For each query: its largest score so far, the sum of its weights,
    // and the weighted sum of values. The sums are relative to the first.
    const top = tl.variable(tl.full([BM, 1], -Infinity));
    const total = tl.variable(tl.zeros([BM, 1]));
    const result = tl.variable(tl.zeros([BM, WIDTH]));

    // No query sees a later key, so the loop stops at the diagonal.
    const end = tl.minimum(first.add(BM), length);
    for (const start of tl.range(0, end, BN)) {
      const columns = start.add(tl.arange(0, BN));
      const keys = tl.load(k.add(offsets_of(columns)), inside(columns));
      const values = tl.load(v.add(offsets_of(columns)), inside(columns));
      const scores = tl.where(
        columns.le(rows.unsqueeze(1)),
        tl.dot(queries, tl.trans(keys)),
        -Infinity,
      );

      // When a larger score turns up, all that came before shrinks by one
      // factor. That is what lets a softmax be taken block by block.
      const highest = tl.maximum(top, tl.max(scores, 1, { keep_dims: true }));
      const shrink = tl.exp(top.sub(highest));
      const weights = tl.exp(scores.sub(highest));
      const sum = tl.sum(weights, 1, { keep_dims: true });

      top.set(highest);
      total.set(total.mul(shrink).add(sum));
      result.set(tl.dot(weights, values, result.mul(shrink)));
    }
    tl.store(out.add(offsets_of(rows)), result.div(total), inside(rows));
  },
);

// The operands of tl.dot pass through workgroup memory, of which a GPU may
// have only 16 KiB. The autotuner skips the configs that do not fit.
const tuned = tl.autotune(attention_kernel, {
  key: ["length", "WIDTH"],
  configs: play.bySize({
    tiny: [{ BM: 8, BN: 8, threads: 16 }],
    small: [
      { BM: 16, BN: 16, threads: 64 },
      { BM: 32, BN: 32, threads: 64 },
    ],
    large: [
      { BM: 16, BN: 16, threads: 64 },
      { BM: 32, BN: 32, threads: 64 },
      { BM: 64, BN: 32, threads: 128 },
    ],
  }),
});

type Tiling = { q: Tensor; length: number; BM: number };
const grid = ({ q, length, BM }: Tiling): number[] => [
  tl.cdiv(length, BM),
  q.shape[0],
];

function flash_attention(q: Tensor, k: Tensor, v: Tensor): Tensor {
  const [, length, WIDTH] = q.shape;
  const out = torch.empty_like(q);
  tuned.launch(grid, { q, k, v, out, length, WIDTH });
  return out;
}

function built_in(q: Tensor, k: Tensor, v: Tensor): Tensor {
  const options = { is_causal: true };
  return nn.functional.scaled_dot_product_attention(q, k, v, options);
}

function unfused(q: Tensor, k: Tensor, v: Tensor): Tensor {
  const [, length, width] = q.shape;
  const later = torch.ones([length, length], { dtype: torch.bool }).triu(1);
  const scores = q.matmul(k.transpose(1, 2)).div(Math.sqrt(width));
  return scores.masked_fill(later, -Infinity).softmax(-1).matmul(v);
}

// ---- Check ----

const WIDTH = play.bySize({ tiny: 8, small: 64, large: 64 });
const [q, k, v] = [0, 1, 2].map(() => torch.randn([2, 37, WIDTH]));
const actual = flash_attention(q, k, v);
if (!(await torch.allclose(actual, built_in(q, k, v), { atol: 1e-4 }))) {
  throw new Error("The kernel disagrees with scaled_dot_product_attention");
}
console.log("The kernel agrees with scaled_dot_product_attention.");

// ---- Tune and race ----

const heads = play.bySize({ tiny: 2, small: 4, large: 16 });
await play.benchmark("Causal attention", {
  sizeLabel: "length",
  sizes: play.bySize({
    tiny: [16],
    small: [64, 128, 256],
    large: [256, 512, 1024],
  }),
  inputs: async (length) => {
    const shape = [heads, length, WIDTH];
    const [q, k, v, out] = [0, 1, 2, 3].map(() => torch.randn(shape));
    const [best] = await tuned.tune(grid, { q, k, v, out, length, WIDTH });
    console.log(`At ${length}, the best blocks are`, best.config);
    return [q, k, v];
  },
  variants: { "built in": built_in, unfused, ours: flash_attention },
});
