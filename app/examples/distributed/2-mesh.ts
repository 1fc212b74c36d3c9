// Train on a 2×2 mesh
//
// Tensor parallelism and FSDP together, on four simulated ranks, beside
// the same GPT unsharded. The losses agree. Then take it to real
// machines with "Export to PyTorch" in the Distributed panel.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

const F = nn.functional;
const { init_device_mesh, fsdp, tensor } = torch.distributed;
const { PairwiseParallel, parallelize_module } = tensor.parallel;

const [vocabulary, length, width, heads, batch] = [16, 8, 32, 4, 8];
const layers = play.bySize({ tiny: 1, small: 2, large: 2 });
const steps = play.bySize({ tiny: 3, small: 30, large: 30 });

class Attention extends nn.Module {
  qkv = new nn.Linear(width, 3 * width, { bias: false });
  out = new nn.Linear(width, width, { bias: false });

  // The code has the whole sizes, however the tensors are cut.
  forward(x: Tensor): Tensor {
    const [q, k, v] = this.qkv(x)
      .chunk(3, -1)
      .map((t) => t.unflatten(-1, [heads, -1]).transpose(1, 2));
    const y = F.scaled_dot_product_attention(q, k, v, { is_causal: true });
    return this.out(y.transpose(1, 2).flatten(2));
  }
}

class Block extends nn.Module {
  ln_1 = new nn.LayerNorm(width);
  attn = new Attention();
  ln_2 = new nn.LayerNorm(width);
  mlp = new nn.Sequential(
    new nn.Linear(width, 4 * width),
    new nn.GELU(),
    new nn.Linear(4 * width, width),
  );

  forward(x: Tensor): Tensor {
    x = x.add(this.attn(this.ln_1(x)));
    return x.add(this.mlp(this.ln_2(x)));
  }
}

class GPT extends nn.Module {
  wte = new nn.Embedding(vocabulary, width);
  wpe = new nn.Embedding(length, width);
  h = new nn.ModuleList(Array.from({ length: layers }, () => new Block()));
  ln_f = new nn.LayerNorm(width);
  lm_head = new nn.Linear(width, vocabulary, { bias: false });

  forward(tokens: Tensor, targets: Tensor): Tensor {
    const places = torch.arange(tokens.shape[1]);
    let x = this.wte(tokens).add(this.wpe(places));
    for (const block of this.h) x = block(x);
    const logits = this.lm_head(this.ln_f(x));
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten());
  }
}

const model = new GPT();
const unsharded = new GPT();
unsharded.load_state_dict(model.state_dict());

const mesh = init_device_mesh(torch.get_default_device(), [2, 2], {
  mesh_dim_names: ["dp", "tp"],
});
// Along tp, each rank has half of the heads and half of each MLP.
parallelize_module(model, mesh.get("tp"), {
  "h.*.attn": new PairwiseParallel(),
  "h.*.mlp": new PairwiseParallel(),
});
// Along dp, each has half of the batch, and keeps half of what is left.
for (const block of model.h)
  fsdp.fully_shard(block, { mesh: mesh.get("dp") });
fsdp.fully_shard(model, { mesh: mesh.get("dp") });

// The task: each token is followed by the next number.
function get_batch(): [Tensor, Tensor] {
  const starts = torch.randint(0, vocabulary, [batch, 1]);
  const tokens = starts.add(torch.arange(length)).remainder(vocabulary);
  return [tokens, tokens.add(1).remainder(vocabulary)];
}

// This fills the Distributed panel.
torch.distributed.plan(model, () => model(...get_batch()));

const runs = Object.entries({ sharded: model, unsharded }).map(
  ([name, gpt]) => ({
    name,
    gpt,
    optimizer: new torch.optim.AdamW(gpt.parameters(), { lr: 1e-2 }),
  }),
);
let gap = 0;
for (let step = 0; step < steps; step++) {
  const [x, y] = get_batch();
  const losses: Record<string, number> = {};
  for (const { name, gpt, optimizer } of runs) {
    const loss = gpt(x, y);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    losses[name] = await loss.item();
  }
  gap = Math.max(gap, Math.abs(losses.sharded - losses.unsharded));
  play.plot("Loss", step, losses, { xLabel: "step" });
}
console.log(`The losses differ by at most ${gap.toExponential(1)}`);
