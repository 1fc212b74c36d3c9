import { afterAll, beforeAll, describe, expect, it } from "vitest";
import * as torch from "../index.ts";
import { expectClose, SETUPS } from "../testing/index.ts";
import { GCN, GCNConv, GraphSAGE, SAGEConv } from "./index.ts";

// 0 → 1 twice, a loop at 2, and node 3 alone.
const SOURCES = [0, 0, 1, 2, 2];
const TARGETS = [1, 1, 2, 2, 0];
const WEIGHTS = [0.5, 1, 2, 3, 4];
const edges = () => torch.tensor([SOURCES, TARGETS], { dtype: torch.int64 });

/** `D^-1/2 · A · D^-1/2`, where row `i` of A holds the edges into node `i`. */
function normalised(adjacency: number[][]): number[][] {
  const scales = adjacency.map((row) => row.reduce((sum, weight) => sum + weight) ** -0.5);
  return adjacency.map((row, i) => row.map((weight, j) => weight && weight * scales[i] * scales[j]));
}

/** With these weights, and the identity as features, a layer gives its own matrix of propagation. */
function transparent<M extends torch.nn.Module>(module: M): M {
  for (const parameter of module.parameters()) torch.nn.init[parameter.ndim === 2 ? "eye_" : "zeros_"](parameter);
  return module;
}

describe.each(SETUPS)("graph convolutions on $device, $mode", ({ device, wrap }) => {
  beforeAll(() => torch.set_default_device(device));
  afterAll(() => torch.set_default_device("cpu"));

  it("GCNConv gives each node one loop, and keeps the weight of one that is there", async () => {
    const conv = wrap(transparent(new GCNConv(4, 4)));
    await expectClose(
      conv(torch.eye(4), edges()),
      normalised([
        [1, 0, 1, 0],
        [2, 1, 0, 0],
        [0, 1, 1, 0],
        [0, 0, 0, 1],
      ]),
    );
    const weighted = conv(torch.eye(4), edges(), torch.tensor(WEIGHTS));
    await expectClose(
      weighted,
      normalised([
        [1, 0, 4, 0],
        [1.5, 1, 0, 0],
        [0, 2, 3, 0],
        [0, 0, 0, 1],
      ]),
    );
  });

  it("GCNConv takes a CSR adjacency, and leaves a node with no edges at zero", async () => {
    const adjacency = await torch.sparse_coo_tensor([TARGETS, SOURCES], WEIGHTS, [4, 4]).to_sparse_csr();
    const conv = wrap(transparent(new GCNConv(4, 4, { add_self_loops: false })));
    await expectClose(
      conv(torch.eye(4), adjacency),
      normalised([
        [0, 0, 4, 0],
        [1.5, 0, 0, 0],
        [0, 2, 3, 0],
        [0, 0, 0, 0],
      ]),
    );
  });

  it.each([
    ["mean", [-3, -1, -2.5, 0]],
    ["sum", [-3, -2, -5, 0]],
    ["max", [-3, -1, -2, 0]],
  ] as const)("SAGEConv takes the %s of the neighbours", async (aggr, expected) => {
    const conv = wrap(transparent(new SAGEConv(1, 1, { aggr, root_weight: false })));
    await expectClose(conv(torch.tensor([[-1], [-2], [-3], [-4]]), edges()), expected);
  });

  it("names an edge that is out of range", async () => {
    const conv = wrap(new GCNConv(1, 1));
    await expect(async () => conv(torch.ones(2, 1), edges()).tolist()).rejects.toThrow(/edge_index names node 2/);
  });
});

describe("graph networks", () => {
  const shapesOf = (module: torch.nn.Module) =>
    [...module.named_parameters()].map(([name, { shape }]) => `${name} ${shape}`);

  it("have torch_geometric's parameter names", () => {
    expect(shapesOf(new GCN(3, 5, 2, { out_channels: 2 }))).toEqual([
      "convs.0.bias 5",
      "convs.0.lin.weight 5,3",
      "convs.1.bias 2",
      "convs.1.lin.weight 2,5",
    ]);
    expect(shapesOf(new GraphSAGE(3, 5, 1, { out_channels: 2, jk: "cat" }))).toEqual([
      "convs.0.lin_l.weight 5,3",
      "convs.0.lin_l.bias 5",
      "convs.0.lin_r.weight 5,3",
      "lin.weight 2,5",
      "lin.bias 2",
    ]);
  });

  it("keep a cached graph across calls and scopes", async () => {
    const conv = transparent(new GCNConv(4, 4, { cached: true }));
    const first = await torch.scope(() => conv(torch.eye(4), edges())).tolist();
    await expectClose(conv(torch.eye(4), edges().flip(0)), first);
  });

  it("differentiate with respect to edge weights", async () => {
    const conv = new GCNConv(2, 2, { improved: true, dtype: torch.float64 });
    const x = torch.randn(4, 2, { dtype: torch.float64 });
    const weights = torch.tensor(WEIGHTS, { dtype: torch.float64, requires_grad: true });
    const lossAt = (w: torch.Tensor) => conv(x, edges(), w).square().sum();
    lossAt(weights).backward();
    const steps = torch.eye(WEIGHTS.length, { dtype: torch.float64 }).mul(1e-6).unbind();
    const slopes = steps.map((step) =>
      lossAt(weights.add(step))
        .sub(lossAt(weights.sub(step)))
        .div(2e-6),
    );
    await expectClose(weights.grad, await torch.stack(slopes).tolist());
  });

  it("name the argument that is wrong", () => {
    const conv = new GCNConv(2, 2);
    expect(() => conv(torch.ones(4, 3), edges())).toThrow(/\[nodes, 2\]/);
    expect(() => conv(torch.ones(4, 2), edges().t())).toThrow(/edge_index must be \[2, edges\]/);
    expect(() => conv(torch.ones(4, 2), edges().float())).toThrow(/torch\.int64/);
  });
});
