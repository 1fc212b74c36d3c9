// Train on a 2×2 mesh
//
// Tensor parallelism and FSDP together, on four simulated ranks, beside
// the same GPT unsharded. The losses agree. Then take it to real
// machines with "Export to PyTorch" in the Distributed panel.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import * as play from "brazier/playground";
import { GPT } from "./shared/gpt.ts";

const { init_device_mesh, fsdp, tensor } = torch.distributed;
const { PairwiseParallel, parallelize_module } = tensor.parallel;

const [vocabulary, length, batch] = [16, 8, 8];
const layers = play.bySize({ tiny: 1, small: 2, large: 2 });
const steps = play.bySize({ tiny: 3, small: 30, large: 30 });

const sizes = { vocabulary, length, width: 32, heads: 4, layers };
const model = new GPT(sizes);
const unsharded = new GPT(sizes);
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
