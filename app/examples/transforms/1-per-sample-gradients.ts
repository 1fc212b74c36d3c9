// Per-sample gradients
//
// One gradient for each example of a batch, with vmap over grad. Their
// sizes give away which examples have a wrong label.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

const F = nn.functional;
const { functional_call, grad, vmap } = torch.func;
torch.manual_seed(0);

const count = play.bySize({ tiny: 16, small: 128, large: 256 });
const steps = play.bySize({ tiny: 2, small: 60, large: 60 });
const wrong = count / 16;

// Two clouds of points. The first few get the other cloud's label.
const truth = torch.randint(2, [count]);
const points = torch.randn(count, 2).add(truth.unsqueeze(1).mul(4).sub(2));
const flipped = torch.arange(count).lt(wrong);
const labels = torch.where(flipped, truth.neg().add(1), truth);

const model = new nn.Sequential(
  new nn.Linear(2, 32),
  new nn.Tanh(),
  new nn.Linear(32, 2),
);
const optimizer = new torch.optim.Adam(model.parameters(), { lr: 0.01 });
for (let step = 0; step < steps; step++) {
  optimizer.zero_grad();
  F.cross_entropy(model(points), labels).backward();
  optimizer.step();
}

// The loss of one example, as a pure function of the parameters.
type Params = Record<string, Tensor>;
function loss_of(params: Params, point: Tensor, label: Tensor): Tensor {
  return F.cross_entropy(functional_call(model, params, [point]), label);
}

// grad differentiates in the first argument. vmap shares that one
// (null), and maps over dimension 0 of the other two.
const per_sample = vmap(grad(loss_of), { in_dims: [null, 0, 0] });
const params: Params = model.state_dict();

const sizes = (grads: Params): Tensor =>
  torch
    .cat(
      Object.values(grads).map((g) => g.flatten(1)),
      1,
    )
    .norm(2, 1);

const norms = sizes(per_sample(params, points, labels));
play.plot("Gradient norm", torch.arange(count), norms, {
  xLabel: "example",
  scatter: true,
});
console.log(`The first ${wrong} labels are wrong. The largest gradients:`);
console.log(norms.topk(wrong).indices);

// vmap is no loop: each operator runs once, for the whole batch. And
// compile fuses the forward and the backward pass into one graph.
const compiled = torch.compile(per_sample);
const ways = {
  loop: (): unknown =>
    [...points].map((point, i) =>
      grad(loss_of)(params, point, labels.get(i)),
    ),
  vmap: (): unknown => per_sample(params, points, labels),
  "compiled vmap": (): unknown => compiled(params, points, labels),
};
for (const [name, run] of Object.entries(ways)) {
  const before = torch.stats(points.device).dispatches;
  run();
  const kernels = torch.stats(points.device).dispatches - before;
  console.log(`${name}: ${kernels} kernel launches`);
}
