// Plan 7 billion parameters
//
// Three ways to cut a large GPT over 512 ranks, compared from shapes
// alone: nothing is allocated. Change the links' speed in the
// Distributed panel to see which one wins on your cluster.
import * as torch from "brazier";
import type { Tensor } from "brazier";
import { GPT } from "./shared/gpt.ts";

const { init_device_mesh, fsdp, plan, tensor } = torch.distributed;
const { PairwiseParallel, parallelize_module } = tensor.parallel;

const [batch, length] = [512, 2048];
const sizes = {
  vocabulary: 64000,
  length,
  width: 4096,
  heads: 32,
  layers: 32,
};

for (const tp of [8, 2, 1]) {
  const mesh = init_device_mesh("cpu", [512 / tp, tp], {
    mesh_dim_names: ["dp", "tp"],
  });

  // Inside plan, tensors have shapes and no elements.
  function build(): GPT {
    const model = parallelize_module(
      new GPT(sizes).bfloat16(),
      mesh.get("tp"),
      {
        "h.*.attn": new PairwiseParallel(),
        "h.*.mlp": new PairwiseParallel(),
      },
    );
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
