/** torch_geometric's GCN and GraphSAGE: stacks of one kind of graph convolution. */
import { check } from "../core/errors.ts";
import { range } from "../core/layout.ts";
import { bindCall, defineSignature } from "../core/signature.ts";
import { cat, nn, stack, type Tensor } from "../index.ts";
import { temporaries } from "../torch/tensor/index.ts";
import { builtIn } from "../torch/tensor/scope.ts";
import { type Adjacency, GCNConv, SAGEConv } from "./graph-convolutions.ts";

const ACTIVATIONS = {
  relu: () => new nn.ReLU(),
  leaky_relu: () => new nn.LeakyReLU(),
  elu: () => new nn.ELU(),
  gelu: () => new nn.GELU(),
  silu: () => new nn.SiLU(),
  tanh: () => new nn.Tanh(),
} satisfies Record<string, () => nn.Module>;

type Activation = (x: Tensor) => Tensor;

const network = defineSignature(
  (
    in_channels: number,
    hidden_channels: number,
    num_layers: number,
    out_channels: number | null = null,
    dropout = 0,
    act: keyof typeof ACTIVATIONS | Activation | null = "relu",
    jk: "last" | "cat" | "max" | null = null,
  ) => ({ in_channels, hidden_channels, num_layers, out_channels, dropout, act, jk }),
);

type Settings = ReturnType<typeof network>;

/** The first five by position or by name; the rest, and the options of the layers, by name. */
export type GraphNetworkArguments<LayerOptions> = [
  ...sizes: (number | null)[],
  last: number | null | Partial<Settings & LayerOptions>,
];

abstract class GraphNetwork<Conv extends nn.Module & { reset_parameters(): void }> extends nn.Module {
  readonly in_channels: number;
  readonly hidden_channels: number;
  readonly num_layers: number;
  readonly out_channels: number;
  readonly jk_mode: Settings["jk"];
  dropout: nn.Dropout;
  act: Activation | null;
  convs: nn.ModuleList<Conv>;
  /** With jumping knowledge, it maps what all layers gave to the output. */
  lin: nn.Linear | null;

  constructor(
    args: readonly unknown[],
    layerDefaults: object,
    make: (from: number, to: number, options: object) => Conv,
  ) {
    super();
    const { name } = new.target;
    const { in_channels, hidden_channels, num_layers, out_channels, dropout, act, jk, ...options } = bindCall(
      name,
      network,
      args,
      layerDefaults,
    );
    check(
      Number.isInteger(num_layers) && num_layers > 0,
      `${name}: num_layers must be a positive whole number, not ${num_layers}`,
    );
    check(
      typeof act !== "string" || Object.hasOwn(ACTIVATIONS, act),
      `${name}: act must be a function, or one of ${Object.keys(ACTIVATIONS).join(", ")}`,
    );
    check([null, "last", "cat", "max"].includes(jk), `${name}: jk must be last, cat or max, not ${jk}`);
    this.in_channels = in_channels;
    this.hidden_channels = hidden_channels;
    this.num_layers = num_layers;
    this.out_channels = out_channels ?? hidden_channels;
    this.jk_mode = jk;
    this.dropout = new nn.Dropout(dropout);
    this.act = typeof act === "string" ? ACTIVATIONS[act]() : act;
    const widths = [
      in_channels,
      ...range(num_layers - 1).map(() => hidden_channels),
      jk ? hidden_channels : this.out_channels,
    ];
    this.convs = new nn.ModuleList<Conv>(
      range(num_layers).map((depth) => make(widths[depth], widths[depth + 1], options)),
    );
    this.lin = jk && new nn.Linear(hidden_channels * (jk === "cat" ? num_layers : 1), this.out_channels);
  }

  reset_parameters(): void {
    for (const part of [...this.convs, this.lin]) part?.reset_parameters();
  }

  protected run(features: Tensor, convolve: (conv: Conv, x: Tensor) => Tensor): Tensor {
    return temporaries(() => {
      let x = features;
      const outputs = [...this.convs].map((conv, depth) => {
        x = convolve(conv, x);
        if (depth < this.num_layers - 1 || this.lin) x = this.dropout(this.act ? this.act(x) : x);
        return x;
      });
      if (this.jk_mode === "cat") x = cat(outputs, -1);
      if (this.jk_mode === "max") x = stack(outputs, -1).max(-1).values;
      return this.lin ? this.lin(x) : x;
    });
  }
}

const GCN_OPTIONS = {
  improved: false,
  cached: false,
  add_self_loops: null as boolean | null,
  normalize: true,
  bias: true,
};

export class GCN extends GraphNetwork<GCNConv> {
  constructor(...args: GraphNetworkArguments<typeof GCN_OPTIONS>) {
    super(args, GCN_OPTIONS, (from, to, options) => new GCNConv(from, to, options));
  }

  override forward(x: Tensor, edge_index: Adjacency, edge_weight: Tensor | null = null): Tensor {
    return this.run(x, (conv, hidden) => conv(hidden, edge_index, edge_weight));
  }
}

const SAGE_OPTIONS = {
  aggr: "mean" as SAGEConv["aggr"],
  normalize: false,
  root_weight: true,
  project: false,
  bias: true,
};

export class GraphSAGE extends GraphNetwork<SAGEConv> {
  constructor(...args: GraphNetworkArguments<typeof SAGE_OPTIONS>) {
    super(args, SAGE_OPTIONS, (from, to, options) => new SAGEConv(from, to, options));
  }

  override forward(x: Tensor, edge_index: Adjacency): Tensor {
    return this.run(x, (conv, hidden) => conv(hidden, edge_index));
  }
}

builtIn(GCN, GraphSAGE);
