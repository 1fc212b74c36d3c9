// Graph convolutional network
//
// A GCN sorts a graph's nodes into communities from a few labels. Watch
// the nodes' embeddings drift apart as it trains.
//
// The graph is made up here. To use your own, drop an edge list onto the
// page (.edges, .csv or .tsv, with two node names on each line), or a
// .safetensors file with edge_index, y, train_mask and features, as Cora.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import { GCNConv } from "brazier/models";
import * as play from "brazier/playground";

const F = nn.functional;
const long = { dtype: torch.int64 } as const;
torch.manual_seed(0);

interface Graph {
  x: Tensor;
  edge_index: Tensor;
  // A class for each node, or -100 where it is not known.
  y: Tensor;
  train_mask: Tensor;
}

// ---- The graph ----

// Communities that link mostly within themselves. The features are
// noise, so all that the model learns comes from the edges.
function communities(nodes: number, classes: number): Graph {
  const y = torch.arange(nodes).remainder(classes);
  const from = torch.arange(nodes).repeat(4);
  const anyone = torch.randint(0, nodes, from.shape);
  const peer = anyone.sub(anyone.remainder(classes)).add(y.get(from));
  const to = torch.where(torch.rand(from.shape).lt(0.9), peer, anyone);
  return {
    x: torch.randn(nodes, 64),
    edge_index: bothWays(torch.stack([from, to])),
    y,
    train_mask: torch.arange(nodes).lt(5 * classes),
  };
}

// An edge list has no labels, so its four best-linked nodes each start
// a community.
async function edgeList(file: string): Promise<Graph> {
  const ids = new Map<string, number>();
  const idOf = (name: string): number =>
    ids.get(name) ?? ids.set(name, ids.size).size - 1;
  const pairs = (await play.readText(file))
    .split("\n")
    .map((line) => line.trim().split(/[\s,;]+/))
    .filter((names) => names.length >= 2 && !/^[#%]/.test(names[0]))
    .map(([a, b]) => [idOf(a), idOf(b)]);
  if (ids.size < 4) throw new Error(`${file} links fewer than 4 nodes.`);
  const edge_index = bothWays(torch.tensor(pairs, long).t());
  const hubs = (await edge_index.get(0).bincount()).topk(4).indices;
  const y = torch.full([ids.size], -100, long);
  y.set([hubs], torch.arange(4));
  return { x: torch.randn(ids.size, 64), edge_index, y, train_mask: y.ge(0) };
}

// The features are `x`, or sparse as x_indices, x_values and x_shape.
async function labelled(file: string): Promise<Graph> {
  const data = await play.readTensors(file);
  const features = data.x ? ["x"] : ["x_indices", "x_values", "x_shape"];
  for (const key of ["edge_index", "y", "train_mask", ...features]) {
    if (!data[key]) throw new Error(`${file} has no tensor named ${key}.`);
  }
  const { edge_index, y, train_mask, x_indices, x_values, x_shape } = data;
  const x =
    data.x ??
    torch
      .sparse_coo_tensor(
        x_indices,
        x_values,
        await x_shape.tolist<number[]>(),
      )
      .to_dense();
  return { x: F.normalize(x.float(), { p: 1 }), edge_index, y, train_mask };
}

function bothWays(edges: Tensor): Tensor {
  return torch.cat([edges, edges.flip(0)], 1);
}

const dropped = (pattern: RegExp): string | undefined =>
  play.listFiles().find((name) => pattern.test(name));
const [tensors, list] = [/\.safetensors$/i, /\.(edges|csv|tsv)$/i].map(
  dropped,
);
const { x, edge_index, y, train_mask } = tensors
  ? await labelled(tensors)
  : list
    ? await edgeList(list)
    : communities(play.bySize({ tiny: 40, small: 400, large: 1200 }), 4);
const classes = (await y.max().item()) + 1;
console.log(`${x.size(0)} nodes, ${edge_index.size(1)} edges`);

// ---- The model ----

class Net extends nn.Module {
  conv1 = new GCNConv(x.size(1), 32);
  // Two channels, so that each node is a point in the plane.
  conv2 = new GCNConv(32, 2);
  classifier = new nn.Linear(2, classes);

  forward(x: Tensor, edge_index: Tensor): Tensor[] {
    // Each layer gathers along the edges, scales and scatters, all in
    // one kernel: the messages never reach memory.
    const h = this.conv1(x, edge_index).relu();
    const points = this.conv2(F.dropout(h, 0.5, this.training), edge_index);
    return [this.classifier(points), points];
  }
}

// ---- Drawing, on the device ----

const side = play.bySize({ tiny: 48, small: 320, large: 400 });
// Hues evenly around the colour wheel.
const hues = torch.arange(classes).div(classes).unsqueeze(1);
const turns = hues.add(torch.tensor([0, 2 / 3, 1 / 3])).mul(2 * Math.PI);
const palette = turns.cos().mul(0.4).add(0.55);
const dot = torch.cartesian_prod(torch.arange(3), torch.arange(3)).sub(1);

function draw(points: Tensor, labels: Tensor): Tensor {
  const spread = points.sub(points.mean(0)).div(points.std(0).add(1e-6));
  const at = spread
    .mul(0.4)
    .tanh()
    .add(1)
    .mul((side - 4) / 2)
    .add(2);
  const [from, to] = at.get(edge_index).unbind();
  const lines = from.lerp(to, torch.linspace(0, 1, 48).view(-1, 1, 1));
  const canvas = torch.full([side, side, 3], 0.08);
  canvas.set(lines.long().unbind(-1), 0.2);
  canvas.set(at.long().add(dot.unsqueeze(1)).unbind(-1), palette.get(labels));
  return canvas.permute(2, 0, 1);
}

// ---- Training ----

const model = new Net();
const optimizer = new torch.optim.Adam(model.parameters(), {
  lr: 0.01,
  weight_decay: 5e-4,
});
// cross_entropy skips the label -100, so no shape depends on the mask.
const labels = y.masked_fill(train_mask.logical_not(), -100);
const unseen = y.ge(0).logical_and(train_mask.logical_not());
const unseenCount = await unseen.sum().item();
const lossOf = torch.compile(() =>
  F.cross_entropy(model(x, edge_index)[0], labels),
);

const steps = play.bySize({ tiny: 4, small: 200, large: 200 });
for (let step = 0; step < steps; step++) {
  model.train();
  const loss = lossOf();
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  play.plot(
    "Training",
    step,
    { loss: await loss.item() },
    { xLabel: "step" },
  );
  play.progress(step + 1, steps, `step ${step + 1}`);

  model.eval();
  torch.no_grad(() => {
    const [logits, points] = model(x, edge_index);
    const guess = logits.argmax(1);
    // A node has its true colour if that is known, or else the model's.
    play.image(
      "Node embeddings",
      draw(points, torch.where(y.ge(0), y, guess)),
    );
    if (unseenCount === 0) return;
    const right = guess.eq(y).logical_and(unseen).sum().div(unseenCount);
    play.plot("Training", step, { "accuracy on unlabelled nodes": right });
  });
}
