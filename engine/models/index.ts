export { type Adjacency, GCNConv, SAGEConv } from "./graph-convolutions.ts";
export { GCN, GraphSAGE } from "./graph-networks.ts";
