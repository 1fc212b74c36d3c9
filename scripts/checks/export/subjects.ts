/** The models that the export check takes to PyTorch. */
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { batches, fullyShard, SHARDINGS, smallGpt } from "../../../engine/torch/distributed/testing/gpt.ts";
import * as torch from "../../../engine/index.ts";
import { GPT2LMHeadModel, LlamaForCausalLM } from "../../../engine/models/index.ts";
import { Medley } from "../../../engine/export/testing/medley.ts";
import { GRAPH_NETWORKS } from "../../conformance/graph-networks.ts";
import { ModelFolder, type Tensors } from "../../conformance/model-folder.ts";
import { type Network, type NetworkDescription, under } from "../../conformance/networks.ts";
import { NN_NETWORKS } from "../../conformance/nn-networks.ts";
import { ZOO_NETWORKS } from "../../conformance/zoo-networks.ts";

const { nn, distributed } = torch;
const { ColwiseParallel, PairwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module } =
  distributed.tensor.parallel;

export interface Subject<M extends torch.nn.Module = torch.nn.Module> {
  readonly name: string;
  /** The same unsharded model on every call. */
  create(): M;
  /** Gives what to call, if that is not the model. */
  shard?(model: M): M;
  /** Gives `loss`, and any other outputs. */
  run(model: M, inputs: Tensors): Tensors;
  readonly batches: readonly Tensors[];
  optimizer(model: M): torch.optim.Optimizer;
  /** What the original library gave for the first batch. */
  readonly recording?: ModelFolder;
  /** A batch of another size, which the same Python must take. */
  readonly resized?: Tensors;
}

const subject = <M extends torch.nn.Module>(entry: Subject<M>): Subject => entry;
const seeded =
  <M>(make: () => M) =>
  (): M => (torch.manual_seed(3), make());
const optimizer = (model: torch.nn.Module): torch.optim.Optimizer =>
  new torch.optim.AdamW(model.parameters(), { lr: 1e-2 });
const tokens = (count: number): Tensors[] => batches("cpu", count).map(([x, y]) => ({ x, y }));
const grid = distributed.init_device_mesh("cpu", [2, 2], { mesh_dim_names: ["dp", "tp"] });

type Gpt = ReturnType<typeof smallGpt>;
const gpt = (name: string, shard: (model: Gpt) => Gpt, steps: number, tied = false): Subject =>
  subject<Gpt>({
    name,
    create: () => smallGpt("cpu", { tied }),
    shard,
    run: (model, { x, y }) => ({ loss: model(x, y) }),
    batches: tokens(steps),
    optimizer,
  });

/** Each is run by `torchrun train.py` itself. */
export const GPTS = Object.entries(SHARDINGS).map(([name, shard]) =>
  gpt(`GPT under ${name}`, (model) => shard(model, "cpu"), 10),
);

const languageModel = {
  batches: tokens(3),
  optimizer,
  run: (model: GPT2LMHeadModel | LlamaForCausalLM, { x }: Tensors): Tensors => ({
    loss: model({ input_ids: x, labels: x }).loss as torch.Tensor,
  }),
};

/** The other ways to shard, which share one `torchrun`. */
export const OTHER_SHARDINGS = [
  gpt("GPT under HSDP", (model) => fullyShard(model, grid), 3, true),
  gpt(
    "GPT under DDP",
    (model) =>
      new nn.parallel.DistributedDataParallel(model, {
        device_mesh: distributed.init_device_mesh("cpu", [4]),
      }) as unknown as Gpt,
    3,
  ),
  gpt(
    "GPT with its vocabulary and sequence cut",
    (model) =>
      fullyShard(
        parallelize_module(model, grid.get("tp"), {
          wte: new RowwiseParallel(),
          ln_f: new SequenceParallel(),
          lm_head: new ColwiseParallel({ output_layouts: new distributed.tensor.Replicate() }),
        }),
        grid.get("dp"),
      ),
    3,
  ),
  subject<GPT2LMHeadModel>({
    name: "GPT-2 in pairs",
    create: seeded(
      () =>
        new GPT2LMHeadModel({
          vocab_size: 11,
          n_positions: 8,
          n_embd: 16,
          n_layer: 2,
          n_head: 4,
          resid_pdrop: 0,
          embd_pdrop: 0,
          attn_pdrop: 0,
        }),
    ),
    shard: (model) =>
      parallelize_module(model, distributed.init_device_mesh("cpu", [4]), {
        "transformer.h.*.attn": new PairwiseParallel(),
        "transformer.h.*.mlp": new PairwiseParallel(),
      }),
    ...languageModel,
  }),
  subject<LlamaForCausalLM>({
    name: "Llama on a 2×2 mesh",
    create: seeded(
      () =>
        new LlamaForCausalLM({
          vocab_size: 11,
          hidden_size: 16,
          intermediate_size: 24,
          num_hidden_layers: 2,
          num_attention_heads: 4,
          num_key_value_heads: 2,
        }),
    ),
    shard: (model) =>
      distributed.fsdp.fully_shard(
        parallelize_module(model, grid.get("tp"), {
          "model.layers.*.self_attn": new PairwiseParallel(),
          "model.layers.*.mlp": new PairwiseParallel(),
        }),
        { mesh: grid.get("dp") },
      ),
    ...languageModel,
  }),
  subject<torch.nn.TransformerEncoderLayer>({
    name: "An encoder layer on a 2×2 mesh",
    create: seeded(() => new nn.TransformerEncoderLayer(8, 4, { dim_feedforward: 12, dropout: 0, batch_first: true })),
    shard(model) {
      const plan = {
        self_attn: new PairwiseParallel(),
        linear1: new ColwiseParallel(),
        linear2: new RowwiseParallel(),
      };
      return distributed.fsdp.fully_shard(parallelize_module(model, grid.get("tp"), plan), { mesh: grid.get("dp") });
    },
    run: (model, { x, y }) => {
      const src_key_padding_mask = torch
        .arange(5)
        .ge(3)
        .logical_and(x.get(":", ":", 0).gt(0));
      return { loss: nn.functional.mse_loss(model(x, { src_key_padding_mask }), y) };
    },
    batches: seeded(() => [0, 1, 2].map(() => ({ x: torch.randn(4, 5, 8), y: torch.randn(4, 5, 8) })))(),
    optimizer: (model) => new torch.optim.SGD(model.parameters(), { lr: 0.5 }),
  }),
  subject<torch.nn.Sequential>({
    name: "An unsharded model with a summed loss",
    create: seeded(() => new nn.Sequential(new nn.Linear(3, 5), new nn.Tanh(), new nn.Linear(5, 1))),
    run: (model, { x }) => ({ loss: model(x).square().sum() }),
    batches: seeded(() => [0, 1, 2].map(() => ({ x: torch.randn(8, 3) })))(),
    optimizer: (model) => new torch.optim.SGD(model.parameters(), { lr: 0.05, momentum: 0.9 }),
  }),
];

export const MEDLEY = subject<Medley>({
  name: "A model with one of everything",
  create: seeded(() => new Medley()),
  run(model, { x }) {
    const { logits, penalty } = model(x);
    return { logits, loss: nn.functional.cross_entropy(logits, x.flatten()).add(penalty) };
  },
  batches: tokens(3).map(({ x }) => ({ x: x.remainder(7) })),
  resized: { x: torch.ones([3, 9], { dtype: torch.int64 }) },
  optimizer: (model) =>
    new torch.optim.AdamW([
      { params: model.rnn.parameters(), weight_decay: 0.5 },
      { params: model.embed.parameters(), lr: 0.02 },
    ]),
});

const NETWORKS: Record<string, Network | undefined> = { ...NN_NETWORKS, ...GRAPH_NETWORKS, ...ZOO_NETWORKS };

/** Each model of a folder of recordings. */
export function zoo(path: string): Subject[] {
  return readdirSync(path).flatMap((name) => {
    if (!existsSync(join(path, name, "config.json"))) return [];
    const recording = new ModelFolder<NetworkDescription>(join(path, name), name);
    const { class: kind, frozen, optimizer: training } = recording.description;
    const network = NETWORKS[kind];
    if (!network) throw new Error(`There is no model for the class ${kind}.`);
    const create = (): torch.nn.Module => {
      const model = network.create(recording.json("config.json"));
      model.load_state_dict(recording.load("model.safetensors"));
      for (const key of frozen) model.get_parameter(key).requires_grad_(false);
      return model;
    };
    const inputs = under("input.", recording.recorded);
    const isBatched = kind in ZOO_NETWORKS;
    return {
      name,
      create,
      run: network.run,
      batches: new Array<Tensors>(training.steps).fill(inputs),
      optimizer: (model) => new torch.optim.AdamW(model.parameters(), training.args),
      recording,
      resized: isBatched
        ? Object.fromEntries(Object.entries(inputs).map(([key, x]) => [key, torch.cat([x, x.flip(0), x])]))
        : undefined,
    };
  });
}
