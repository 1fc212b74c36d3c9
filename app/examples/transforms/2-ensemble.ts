// An ensemble
//
// Train several networks at once, with vmap over their stacked
// parameters. Where there is no data, they disagree.
import * as torch from "brazier";
import { nn, type Tensor } from "brazier";
import * as play from "brazier/playground";

const F = nn.functional;
const { functional_call, stack_module_state, vmap } = torch.func;
torch.manual_seed(0);

const members = play.bySize({ tiny: 2, small: 6, large: 8 });
const steps = play.bySize({ tiny: 3, small: 400, large: 400 });

// Noisy samples of a sine, on [-2, 2] only.
const x = torch.rand(64, 1).mul(4).sub(2);
const y = x.mul(2).sin().add(torch.randn_like(x).mul(0.1));

const models = Array.from(
  { length: members },
  () =>
    new nn.Sequential(
      new nn.Linear(1, 32),
      new nn.GELU(),
      new nn.Linear(32, 32),
      new nn.GELU(),
      new nn.Linear(32, 1),
    ),
);

// Each parameter gets a first dimension, with one entry for each model.
const [params] = stack_module_state(models);
console.log("0.weight:", params["0.weight"].shape);

// One model lends its code. Each Linear becomes one batched product.
const predict = vmap(
  (own: typeof params, input: Tensor): Tensor =>
    functional_call(models[0], own, [input]),
  { in_dims: [0, null] },
);

// No member sees another's error, so one sum trains them all.
const total_loss = torch.compile((): Tensor =>
  F.mse_loss(predict(params, x), y.expand(members, -1, -1)).mul(members),
);

const optimizer = new torch.optim.Adam(Object.values(params), { lr: 0.01 });
for (let step = 0; step < steps; step++) {
  const loss = total_loss();
  optimizer.zero_grad();
  loss.backward();
  optimizer.step();
  play.plot("Mean loss", step, (await loss.item()) / members, {
    xLabel: "step",
    logY: true,
  });
}

const grid = torch.linspace(-4, 4, 81);
const curves = torch.no_grad(() => predict(params, grid.unsqueeze(1)));
[...curves].forEach((curve, i) =>
  play.plot("Predictions", grid, { [`model ${i}`]: curve }),
);
const spread = curves.std(0).flatten();
play.plot("Disagreement", grid, spread);
console.log("Spread at x = 0 and at x = 4:", spread.get("40::40"));
