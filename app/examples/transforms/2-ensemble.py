# An ensemble
#
# Train several networks at once, with vmap over their stacked
# parameters. Where there is no data, they disagree.
import torch
import torch.nn.functional as F
from brazier import playground as play
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

torch.set_default_device(play.current_device())
torch.manual_seed(0)

members, steps = play.by_size(tiny=(2, 3), small=(6, 400), large=(8, 400))

# Noisy samples of a sine, on [-2, 2] only.
x = torch.rand(64, 1) * 4 - 2
y = (2 * x).sin() + 0.1 * torch.randn_like(x)

models = [
    nn.Sequential(
        nn.Linear(1, 32),
        nn.GELU(),
        nn.Linear(32, 32),
        nn.GELU(),
        nn.Linear(32, 1),
    )
    for _ in range(members)
]

# Each parameter gets a first dimension, with one entry for each model.
params, _ = stack_module_state(models)
print("0.weight:", params["0.weight"].shape)


def predict(inputs: Tensor) -> Tensor:
    """One model lends its code. Each Linear is one batched product."""
    return vmap(lambda own: functional_call(models[0], own, inputs))(params)


# No member sees another's error, so one sum trains them all.
@torch.compile
def total_loss() -> Tensor:
    return F.mse_loss(predict(x), y.expand(members, -1, -1)) * members


optimizer = torch.optim.Adam(params.values(), lr=0.01)
for step in range(steps):
    loss = total_loss()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    play.plot("Mean loss", step, loss / members, x_label="step", log_y=True)

grid = torch.linspace(-4, 4, 81)
with torch.no_grad():
    curves = predict(grid[:, None])[..., 0]
play.plot("Predictions", grid, {f"model {i}": c for i, c in enumerate(curves)})
spread = curves.std(0)
play.plot("Disagreement", grid, spread)
print("Spread at x = 0 and at x = 4:", spread[40::40])
