import { check } from "../core/errors.ts";
import * as torch from "../index.ts";
import { Gpt } from "./gpt.ts";
import type { Contender, Workload } from "./workload.ts";

const CONFIG = {
  layers: 32,
  heads: 32,
  width: 4096,
  block: 2048,
  vocabulary: 65536,
  bias: false,
  tied: false,
  gelu: "tanh",
} as const;
const [DATA, TENSOR] = [64, 8];
const IN_BLOCKS = CONFIG.layers * 12 * CONFIG.width ** 2;
const OTHERS = (2 * CONFIG.vocabulary + CONFIG.block + 2 * CONFIG.layers + 1) * CONFIG.width;

function planLargeGpt(): torch.distributed.Plan {
  const { init_device_mesh, fsdp, plan, tensor } = torch.distributed;
  const { ColwiseParallel, RowwiseParallel, parallelize_module } = tensor.parallel;
  const mesh = init_device_mesh(torch.get_default_device(), [DATA, TENSOR], { mesh_dim_names: ["dp", "tp"] });
  const build = (): Gpt => {
    const model = parallelize_module(new Gpt(CONFIG), mesh.get("tp"), {
      "h.*.c_attn": new ColwiseParallel({ split_factor: 3 }),
      "h.*.c_proj": new RowwiseParallel(),
      "h.*.c_fc": new ColwiseParallel(),
      "h.*.c_out": new RowwiseParallel(),
    });
    for (const part of [...model.h, model]) fsdp.fully_shard(part, { mesh: mesh.get("dp") });
    return model;
  };
  return plan(build, (model) => {
    const tokens = torch.zeros([4 * DATA, CONFIG.block], { dtype: torch.int64 });
    return model(tokens, tokens);
  });
}

/** Builds, shards and plans a model from shapes alone. Its first call is the figure that a user meets. */
export const largePlan: Workload = {
  name: "plan-7b",
  detail: `${((IN_BLOCKS + OTHERS) / 1e9).toFixed(1)} billion parameters on ${DATA}×${TENSOR} ranks`,
  scales: ["full", "small"],
  prepare() {
    const contender = (): Contender => {
      let result: number[] = [];
      return {
        run() {
          const { parameter_count, memory } = planLargeGpt();
          result = [parameter_count, memory[DATA * TENSOR - 1].parameters];
        },
        finish: () => Promise.resolve(),
        result: () => Promise.resolve(result),
        dispose: () => undefined,
      };
    };
    const expected = [IN_BLOCKS + OTHERS, (4 * (IN_BLOCKS / TENSOR + OTHERS)) / DATA].join();
    return {
      variants: { planner: contender },
      check: (result) =>
        check(Array.from(result).join() === expected, `the parameters and the last rank's bytes are not ${expected}`),
    };
  },
};
