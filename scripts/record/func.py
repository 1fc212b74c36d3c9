"""Records torch.func's results for the programs of engine/torch/func/func.test.ts.

Run it from the repository root. It writes engine/torch/func/fixtures/func.json.
"""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import functional
from torch.func import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.utils._pytree import tree_leaves


def wave(*shape: int) -> Tensor:
    """Inputs that the test can make too."""
    count = torch.Size(shape).numel()
    return (torch.arange(count) * 1.7 + count).sin().reshape(shape)


def network(params: dict[str, Tensor], x: Tensor) -> Tensor:
    return F.gelu(F.linear(x, params["w"], params["b"]))


def loss(params: dict[str, Tensor], x: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(network(params, x), label)


def writes(x: Tensor) -> Tensor:
    y = x * 2
    row = y[1]
    y.t()[0].mul_(x[:, 1])
    out = torch.zeros_like(x)
    out[0] = row.sin()
    return out + y


def attend(q: Tensor, k: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, k, is_causal=True).square().sum()


def convolve(w: Tensor, image: Tensor) -> Tensor:
    return F.max_pool2d(F.conv2d(image, w, padding=1).relu(), 2).square().sum()


def pair(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x.softmax(0) * y.sum(), (x[:2] * y).cumsum(0)


def energy(x: Tensor, y: Tensor) -> Tensor:
    return x.logsumexp(0) * y.norm() + x.prod()


def main() -> None:
    params, labels = {"w": wave(3, 4), "b": wave(3)}, torch.tensor([2, 0, 1, 1, 2])
    x, y = wave(3), wave(2)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        results = {
            "per-sample gradients": vmap(grad_and_value(loss), in_dims=(None, 0, 0))(
                params, wave(5, 4), labels
            ),
            "gradient of vmap": grad(
                lambda p: vmap(loss, in_dims=(None, 0, 0))(p, wave(5, 4), labels).mean()
            )(params),
            "nested vmap": vmap(vmap(torch.dot, (0, None)), (None, 1), 1)(
                wave(2, 3), wave(3, 4)
            ),
            "writes through views": vmap(jacrev(writes))(wave(2, 2, 3)),
            "writes in forward mode": jvp(writes, (wave(2, 3),), (wave(3, 2).t(),)),
            "attention": vmap(grad(attend, (0, 1)), (0, None))(
                wave(2, 1, 2, 3, 4), wave(1, 2, 3, 4)
            ),
            "attention in forward mode": jvp(
                attend, (wave(1, 2, 3, 4),) * 2, (wave(1, 2, 3, 4).cos(),) * 2
            ),
            "convolution": vmap(grad(convolve), (None, 0))(
                wave(2, 1, 3, 3), wave(3, 1, 4, 4)
            ),
            "vjp": vjp(pair, x, y)[1]((wave(3), wave(2))),
            "jacobian": jacrev(pair, (0, 1))(x, y),
            "hessian": hessian(energy, (0, 1))(x, y),
            "third derivative": grad(
                grad(grad(lambda t: (t.sigmoid() * t.erf()).sum()))
            )(torch.tensor(0.7)),
            "hvp": functional.hvp(energy, (x, y), (x.cos(), y.cos())),
            "jvp": functional.jvp(pair, (x, y), (x.cos(), y.cos())),
            "forward over forward": jacfwd(jacfwd(lambda t: t.tanh().cumprod(0)))(x),
        }
    recorded = {
        name: [
            {
                "shape": list(t.shape),
                "values": [round(v, 7) for v in t.flatten().tolist()],
            }
            for t in tree_leaves(tree)
        ]
        for name, tree in results.items()
    }
    Path("engine/torch/func/fixtures/func.json").write_text(
        json.dumps(recorded, separators=(",", ":")) + "\n"
    )


if __name__ == "__main__":
    main()
