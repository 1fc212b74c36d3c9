/** torch_geometric's GCNConv and SAGEConv. */
import { isInteger } from "../core/dtype.ts";
import { check } from "../core/errors.ts";
import { defineSignature } from "../core/signature.ts";
import { keep, nn, SparseTensor, Tensor } from "../index.ts";
import { layer, type LayerArguments } from "../torch/nn/layer.ts";
import { checkPositions, type Entries, multiplyEntries, type Reduce } from "../torch/sparse/entries.ts";
import { describeValue, temporaries } from "../torch/tensor/index.ts";
import { builtIn } from "../torch/tensor/scope.ts";

/** `edge_index`, whose rows are the sources and the targets, or `adj_t`, a sparse matrix with a row for each target. */
export type Adjacency = Tensor | SparseTensor;

function checkFeatures(owner: string, x: Tensor, channels: number): void {
  check(
    x instanceof Tensor && x.ndim === 2 && x.size(1) === channels,
    () => `${owner}: the node features must have shape [nodes, ${channels}], but are ${describeValue(x)}`,
  );
}

function edgesOf(owner: string, graph: Adjacency, sources: number, targets: number, weights: Tensor | null): Entries {
  if (graph instanceof SparseTensor) {
    check(!weights, `${owner}: a sparse adjacency holds its own weights, and takes no edge_weight`);
    check(
      graph.shape.join() === `${targets},${sources}`,
      () => `${owner}: the adjacency must have shape [${targets}, ${sources}], but has [${graph.shape.join(", ")}]`,
    );
    return graph.entries(owner);
  }
  check(
    graph instanceof Tensor && graph.ndim === 2 && graph.size(0) === 2 && isInteger(graph.dtype),
    () => `${owner}: edge_index must be [2, edges] with { dtype: torch.int64 }, but is ${describeValue(graph)}`,
  );
  check(
    !weights || weights.shape.join() === String(graph.size(1)),
    () => `${owner}: edge_weight must have shape [${graph.size(1)}], but is ${describeValue(weights)}`,
  );
  const [columns, rows] = [sources, targets].map((count, side) => checkPositions(graph.select(0, side), count, "edge"));
  return { rows, columns, values: weights, height: targets };
}

/** The edges of `D^-1/2 · (A + loops) · D^-1/2`, with its added diagonal apart so that no shape depends on the data. */
interface Normalised {
  readonly edges: Entries;
  readonly loops: Tensor | null;
}

/** In an edge list, a node's own loop takes the place of the added one. A sparse matrix gets both. */
function normalise(edges: Entries, like: Tensor, loopWeight: number, replacesLoops: boolean): Normalised {
  const { rows, columns, height } = edges;
  let weights = edges.values ?? like.new_ones(rows.shape);
  let loops = like.new_full([height], loopWeight);
  if (replacesLoops && loopWeight !== 0) {
    const isLoop = rows.eq(columns);
    if (edges.values) {
      const withSpare = like.new_full([height + 1], loopWeight);
      loops = withSpare.index_copy(0, rows.where(isLoop, height), weights).narrow(0, 0, height);
    }
    weights = weights.masked_fill(isLoop, 0);
  }
  const degrees = loops.index_add(0, rows, weights);
  const isAlone = degrees.eq(0);
  const scales = degrees.masked_fill(isAlone, 1).rsqrt().masked_fill(isAlone, 0);
  const values = scales.index_select(0, columns).mul(weights).mul(scales.index_select(0, rows));
  return { edges: { ...edges, values }, loops: loopWeight === 0 ? null : loops.mul(scales).mul(scales).unsqueeze(1) };
}

const gcn = defineSignature(
  (
    in_channels: number,
    out_channels: number,
    improved = false,
    cached = false,
    add_self_loops: boolean | null = null,
    normalize = true,
    bias = true,
  ) => ({ in_channels, out_channels, improved, cached, add_self_loops, normalize, bias }),
);

/** The graph convolution of Kipf and Welling: `D^-1/2 · (A + I) · D^-1/2 · x · weightᵀ + bias`. */
export class GCNConv extends layer(gcn) {
  bias = this.given.bias ? this.newParameter(this.out_channels) : null;
  lin = new nn.Linear(this.in_channels, this.out_channels, { bias: false, ...this.factory });

  constructor(...args: LayerArguments<typeof gcn>) {
    super(...args);
    this.add_self_loops ??= this.normalize;
    check(this.normalize || !this.add_self_loops, "GCNConv: add_self_loops needs normalize");
    this.reset_parameters();
  }

  reset_parameters(): void {
    nn.init.xavier_uniform_(this.lin.weight);
    if (this.bias) nn.init.zeros_(this.bias);
    caches.delete(this.lin);
  }

  override forward(x: Tensor, edge_index: Adjacency, edge_weight: Tensor | null = null): Tensor {
    checkFeatures("GCNConv", x, this.in_channels);
    return temporaries(() => {
      const { edges, loops } = caches.get(this.lin) ?? this.prepare(x, edge_index, edge_weight);
      const projected = this.lin(x);
      const weights = edges.values?.to(projected.dtype) ?? null;
      let out = multiplyEntries({ ...edges, values: weights }, projected, "sum");
      if (loops) out = out.addcmul(loops, projected);
      return this.bias ? out.add(this.bias) : out;
    });
  }

  override extra_repr(): string {
    return `${this.in_channels}, ${this.out_channels}`;
  }

  private prepare(x: Tensor, graph: Adjacency, weights: Tensor | null): Normalised {
    const given = edgesOf("GCNConv", graph, x.size(0), x.size(0), weights);
    if (!this.normalize) return { edges: given, loops: null };
    const loopWeight = !this.add_self_loops ? 0 : this.improved ? 2 : 1;
    const normalised = normalise(given, given.values ?? this.lin.weight, loopWeight, graph instanceof Tensor);
    if (this.cached) {
      const { edges, loops } = normalised;
      for (const part of [edges.rows, edges.columns, edges.values, loops]) if (part) keep(part);
      caches.set(this.lin, normalised);
    }
    return normalised;
  }
}

/** Outside the module, so that it is no part of its state. */
const caches = new WeakMap<nn.Module, Normalised>();

const AGGREGATIONS = { mean: "mean", sum: "sum", add: "sum", max: "amax", min: "amin" } satisfies Record<
  string,
  Reduce
>;

const sage = defineSignature(
  (
    in_channels: number | readonly [source: number, target: number],
    out_channels: number,
    aggr: keyof typeof AGGREGATIONS = "mean",
    normalize = false,
    root_weight = true,
    project = false,
    bias = true,
  ) => ({ in_channels, out_channels, aggr, normalize, root_weight, project, bias }),
);

/** GraphSAGE's layer: `lin_l` of what a node's neighbours add up to, plus `lin_r` of the node itself. */
export class SAGEConv extends layer(sage) {
  lin = this.project ? new nn.Linear(this.widthOf(0), this.widthOf(0), this.factory) : null;
  lin_l = new nn.Linear(this.widthOf(0), this.out_channels, { bias: this.given.bias, ...this.factory });
  lin_r = this.root_weight ? new nn.Linear(this.widthOf(1), this.out_channels, { bias: false, ...this.factory }) : null;

  constructor(...args: LayerArguments<typeof sage>) {
    super(...args);
    check(
      Object.hasOwn(AGGREGATIONS, this.aggr),
      () => `SAGEConv: aggr must be one of ${Object.keys(AGGREGATIONS).join(", ")}, but is ${describeValue(this.aggr)}`,
    );
  }

  reset_parameters(): void {
    for (const linear of [this.lin, this.lin_l, this.lin_r]) linear?.reset_parameters();
  }

  /** For a bipartite graph, `x` is the features of the sources and of the targets. */
  override forward(x: Tensor | readonly [Tensor, Tensor], edge_index: Adjacency): Tensor {
    const [sources, targets] = Array.isArray(x) ? x : [x, x];
    [sources, targets].forEach((features, side) => checkFeatures("SAGEConv", features, this.widthOf(side)));
    return temporaries(() => {
      const edges = edgesOf("SAGEConv", edge_index, sources.size(0), targets.size(0), null);
      const messages = this.lin ? this.lin(sources).relu() : sources;
      const weights = edges.values?.to(messages.dtype) ?? null;
      let out = this.lin_l(multiplyEntries({ ...edges, values: weights }, messages, AGGREGATIONS[this.aggr]));
      if (this.lin_r) out = out.add(this.lin_r(targets));
      return this.normalize ? nn.functional.normalize(out, { dim: -1 }) : out;
    });
  }

  override extra_repr(): string {
    return `${String(this.in_channels)}, ${this.out_channels}, aggr=${this.aggr}`;
  }

  private widthOf(side: number): number {
    return typeof this.in_channels === "number" ? this.in_channels : this.in_channels[side];
  }
}

builtIn(GCNConv, SAGEConv);
