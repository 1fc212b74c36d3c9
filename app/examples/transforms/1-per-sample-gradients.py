# Per-sample gradients
#
# One gradient for each example of a batch, with vmap over grad. Their
# sizes give away which examples have a wrong label.
import torch
import torch.nn.functional as F
from brazier import playground as play
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

torch.set_default_device(play.current_device())
torch.manual_seed(0)

count = play.by_size(tiny=16, small=128, large=256)
wrong = count // 16

# Two clouds of points. The first few get the other cloud's label.
truth = torch.randint(2, (count,))
points = torch.randn(count, 2) + 4 * truth[:, None] - 2
labels = torch.where(torch.arange(count) < wrong, 1 - truth, truth)

model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(play.by_size(tiny=2, small=60, large=60)):
    optimizer.zero_grad()
    F.cross_entropy(model(points), labels).backward()
    optimizer.step()

Params = dict[str, Tensor]


def loss_of(params: Params, point: Tensor, label: Tensor) -> Tensor:
    """One example's loss, as a pure function of the parameters."""
    return F.cross_entropy(functional_call(model, params, (point,)), label)


# grad differentiates in the first argument. vmap shares that one
# (None), and maps over dimension 0 of the other two.
per_sample = vmap(grad(loss_of), in_dims=(None, 0, 0))
params = model.state_dict()

grads = per_sample(params, points, labels)
norms = torch.cat([g.flatten(1) for g in grads.values()], 1).norm(dim=1)
play.plot("Gradient norm", range(count), norms, x_label="example", scatter=True)
print(f"The first {wrong} labels are wrong. The largest gradients:")
print(norms.topk(wrong).indices)

# vmap is no loop: each operator runs once, for the whole batch. And
# compile fuses the forward and the backward pass into one graph.
play.benchmark(
    "Per-sample gradients",
    {"vmap": per_sample, "compiled vmap": torch.compile(per_sample)},
    inputs=lambda _: [params, points, labels],
)
