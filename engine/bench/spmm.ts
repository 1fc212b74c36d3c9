import * as torch from "../index.ts";
import { timedCall, upload } from "./contenders.ts";
import { checkSamples, sample } from "./expected.ts";
import { hash, uniform } from "./problems.ts";
import type { Contender, Workload } from "./workload.ts";

const [NODES, EDGES, FEATURES] = [170_000, 1_200_000, 128];

/** A node, drawn so that the `k`th most popular has a degree in proportion to `k^(-2/3)`. Hubs lie anywhere. */
function popularNode(seed: number, edge: number): number {
  const rank = Math.floor(NODES * (hash(seed, edge) / 2 ** 32) ** 3);
  return (rank * 104_729 + seed) % NODES;
}

/** Sums each node's neighbours. The edges are sorted by target, which is also the best case for a scatter. */
export const spmm: Workload = {
  name: "spmm",
  detail: `${NODES} nodes, ${EDGES} edges, ${FEATURES} features`,
  scales: ["full", "small"],
  prepare() {
    const targets = Int32Array.from({ length: EDGES }, (_, edge) => popularNode(1, edge)).sort();
    const sources = Int32Array.from({ length: EDGES }, (_, edge) => popularNode(2, edge));
    const starts = new Int32Array(NODES + 1);
    for (const target of targets) starts[target + 1]++;
    for (let node = 0; node < NODES; node++) starts[node + 1] += starts[node];
    const features = uniform([NODES, FEATURES], 3, { bits: 11 });
    const uploadList = (data: Int32Array<ArrayBuffer>): torch.Tensor => upload({ shape: [data.length], data });

    const scattered = (compile: boolean): Contender => {
      const [x, from, to] = [upload(features), uploadList(sources), uploadList(targets)];
      const call = (): torch.Tensor => torch.zeros_like(x).index_add_(0, to, x.index_select(0, from));
      return timedCall(compile ? torch.compile(call) : call, [x, from, to]);
    };
    const compressed = (): Contender => {
      const [x, crow, columns, ones] = [upload(features), uploadList(starts), uploadList(sources), torch.ones(EDGES)];
      const adjacency = torch.sparse_csr_tensor(crow, columns, ones, [NODES, NODES]);
      return timedCall(() => torch.sparse.mm(adjacency, x), [x, crow, columns, ones]);
    };
    const at = (position: number): number => {
      const node = Math.floor(position / FEATURES);
      const neighbours = sources.subarray(starts[node], starts[node + 1]);
      return [...neighbours].reduce((sum, source) => sum + features.data[source * FEATURES + (position % FEATURES)], 0);
    };
    return {
      bytes: 4 * FEATURES * (EDGES + NODES),
      check: checkSamples(NODES * FEATURES, sample({ count: NODES * FEATURES, at }), 1e-5),
      variants: {
        "gather, scatter": () => scattered(false),
        "gather, scatter, compiled": () => scattered(true),
        "sparse.mm": compressed,
      },
    };
  },
};
