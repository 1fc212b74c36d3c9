# A Hessian
#
# Newton's method finds the floor of Rosenbrock's valley in a few dozen
# steps, with second derivatives from torch.func.hessian.
import torch
from brazier import playground as play
from torch import Tensor
from torch.func import grad_and_value, hessian, vmap

torch.set_default_device(play.current_device())
dimensions, steps = play.by_size(tiny=(2, 2), small=(8, 24), large=(8, 24))


def rosenbrock(x: Tensor) -> Tensor:
    """A narrow, curved valley. Its lowest point is 0, where all x are 1."""
    head, tail = x[:-1], x[1:]
    return (100 * (tail - head**2) ** 2 + (head - 1) ** 2).sum()


# hessian is jacfwd(jacrev(f)): forward mode over reverse mode. Compiled,
# the function and its derivatives are one graph.
@torch.compile
def derivatives(x: Tensor) -> tuple[Tensor, ...]:
    return *grad_and_value(rosenbrock)(x), hessian(rosenbrock)(x)


x = torch.zeros(dimensions)
lengths = torch.tensor([[1], [0.5], [0.25], [0.1], [0.01]])

for step in range(steps):
    slope, height, curvature = derivatives(x)
    # A whole Newton step can overshoot, so vmap tries several lengths.
    tries = x - lengths * torch.linalg.solve(curvature, slope)
    x = tries[vmap(rosenbrock)(tries).argmin()]

    play.heatmap("Hessian", curvature)
    play.plot("Height", step, height + 1e-12, x_label="step", log_y=True)
print("The lowest point found:", x)
