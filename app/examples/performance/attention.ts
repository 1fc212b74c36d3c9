// Attention, three ways
//
// The time and the peak memory of math, memory-efficient and flash
// attention as the sequence grows, and what they do for nanoGPT's step.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import { GPT2LMHeadModel } from "brazier/models";
import * as play from "brazier/playground";

const F = torch.nn.functional;
const { sdpa_kernel, SDPBackend } = torch.nn.attention;
type Backend = torch.nn.attention.SDPBackend;

// ---- One layer ----

const heads = play.bySize({ tiny: 1, small: 4, large: 12 });
const width = play.bySize({ tiny: 8, small: 64, large: 64 });
const lengths = play.bySize({
  tiny: [16],
  small: [64, 128, 256, 512],
  large: [256, 512, 1024, 2048],
});

function inputs(length: number): [Tensor, Tensor, Tensor] {
  const random = (): Tensor => torch.randn([1, heads, length, width]);
  return [random(), random(), random()];
}

const forced = (backend: Backend) => (q: Tensor, k: Tensor, v: Tensor) =>
  sdpa_kernel(backend, () =>
    F.scaled_dot_product_attention(q, k, v, { is_causal: true }),
  );

// Math stores length² scores for each head. The other two keep a running
// softmax instead; of them, only the memory-efficient one takes a mask.
const variants = {
  math: forced(SDPBackend.MATH),
  "memory-efficient": forced(SDPBackend.EFFICIENT_ATTENTION),
  flash: forced(SDPBackend.FLASH_ATTENTION),
};

await play.benchmark("Causal attention", {
  sizeLabel: "length",
  sizes: lengths,
  inputs,
  variants,
});

for (const length of lengths) {
  for (const [name, attend] of Object.entries(variants)) {
    const bytes = torch.scope(() => {
      const given = inputs(length);
      const before = torch.stats().bytes_allocated;
      torch.reset_peak_memory_stats();
      attend(...given);
      return torch.stats().peak_bytes_allocated - before;
    });
    const axes = { xLabel: "length", yLabel: "MiB", logX: true, logY: true };
    play.plot("Peak memory", length, { [name]: bytes / 2 ** 20 }, axes);
  }
}

// ---- nanoGPT's training step ----

const { batch, ...sizes } = play.bySize({
  tiny: { batch: 1, n_layer: 1, n_head: 1, n_embd: 8, n_positions: 16 },
  small: { batch: 2, n_layer: 2, n_head: 4, n_embd: 64, n_positions: 256 },
  large: { batch: 16, n_layer: 6, n_head: 6, n_embd: 384, n_positions: 256 },
});
// nanoGPT's model is GPT-2's. In eval mode it has no dropout.
const model = new GPT2LMHeadModel({ vocab_size: 65, ...sizes }).eval();
const optimizer = new torch.optim.AdamW(model.parameters());
const ids = torch.randint(0, 65, [batch, sizes.n_positions]);

const ways = [
  ["math", SDPBackend.MATH, model],
  ["flash", SDPBackend.FLASH_ATTENTION, model],
  ["flash, compiled", SDPBackend.FLASH_ATTENTION, torch.compile(model)],
] as const;

for (const [name, backend, run] of ways) {
  for (let i = play.bySize({ tiny: 4, small: 15, large: 30 }); i > 0; i--) {
    await play.timed("nanoGPT's step", name, () =>
      torch.scope(() => {
        const { loss } = sdpa_kernel(backend, () =>
          run(ids, { labels: ids }),
        );
        optimizer.zero_grad();
        loss?.backward();
        optimizer.step();
      }),
    );
  }
}
