// Plan 7 billion parameters
//
// Three ways to cut a large GPT over 512 ranks, compared from shapes
// alone: nothing is allocated. Change the links' speed in the
// Distributed panel to see which one wins on your cluster.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";

const F = nn.functional;
const { init_device_mesh, fsdp, plan, tensor } = torch.distributed;
const { PairwiseParallel, parallelize_module } = tensor.parallel;

const [vocabulary, length, width, heads] = [64000, 2048, 4096, 32];
const [layers, batch] = [32, 512];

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

for (const tp of [8, 2, 1]) {
  const mesh = init_device_mesh("cpu", [512 / tp, tp], {
    mesh_dim_names: ["dp", "tp"],
  });

  // Inside plan, tensors have shapes and no elements.
  function build(): GPT {
    const model = parallelize_module(new GPT().bfloat16(), mesh.get("tp"), {
      "h.*.attn": new PairwiseParallel(),
      "h.*.mlp": new PairwiseParallel(),
    });
    for (const part of [...model.h, model])
      fsdp.fully_shard(part, { mesh: mesh.get("dp") });
    return model;
  }

  function loss(model: GPT): Tensor {
    const tokens = torch.zeros([batch, length], { dtype: torch.int64 });
    return model(tokens, tokens);
  }

  // Assumed: fast links inside a node, and slower ones between nodes.
  const { name, estimate } = torch.device("cpu", () =>
    plan(build, loss, {
      bandwidth: { tp: 300e9, dp: 25e9 },
      latency: { tp: 2e-6, dp: 10e-6 },
      flops: 400e12,
    }),
  );
  console.log(`${name}: about ${estimate.total.toFixed(2)} s a step`);
}
