import * as torch from "../../engine/index.ts";
import { GCN, GraphSAGE } from "../../engine/models/index.ts";
import type { Network } from "./networks.ts";

const nodeClassifier = (Model: typeof GCN | typeof GraphSAGE): Network<GCN | GraphSAGE> => ({
  create: (config: object) => new Model(config),
  run(model, { x, edge_index, y, train_mask }) {
    const logits = model(x, edge_index);
    // Ignoring the other labels gives the loss of `logits[train_mask]` with no read.
    return { logits, loss: torch.nn.functional.cross_entropy(logits, y.masked_fill(train_mask.logical_not(), -100)) };
  },
});

export const GRAPH_NETWORKS: Record<string, Network> = {
  "torch_geometric.nn.models.GCN": nodeClassifier(GCN),
  "torch_geometric.nn.models.GraphSAGE": nodeClassifier(GraphSAGE),
};
