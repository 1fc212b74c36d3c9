import * as torch from "../../engine/index.ts";
import type { Network } from "./networks.ts";

const { nn } = torch;
const { mse_loss } = nn.functional;

const attention: Network<torch.nn.MultiheadAttention> = {
  create: (config: object) => new nn.MultiheadAttention(config),
  run(model, { query, key, value, target, ...masks }) {
    const [output, weights] = model(query, key, value, masks);
    const [, head_weights] = model(query, key, value, { ...masks, average_attn_weights: false });
    return { output, weights, head_weights, loss: mse_loss(output, target).add(weights.square().sum(-1).mean()) };
  },
};

const transformer: Network<torch.nn.Transformer> = {
  create: (config: object) => new nn.Transformer(config),
  run(model, { target, ...inputs }) {
    const output = model(inputs);
    return { output, loss: mse_loss(output, target) };
  },
};

export const NN_NETWORKS: Record<string, Network> = {
  "torch.nn.MultiheadAttention": attention,
  "torch.nn.Transformer": transformer,
};
