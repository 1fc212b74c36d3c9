"""Compares gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._modes import enable_grad
from .._tensor import Tensor
from ..generated.functions import cat, rand_like, stack
from . import grad
from .function import as_tuple


class GradcheckError(RuntimeError):
    pass


def _wanted(values: Any) -> list[Tensor]:
    return [each for each in as_tuple(values) if isinstance(each, Tensor) and each.requires_grad]


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    **options: Any,
) -> bool:
    """Whether autograd's Jacobian is that of central differences. The inputs should be float64."""
    args = tuple(inputs) if isinstance(inputs, list) else as_tuple(inputs)
    if not _wanted(args):
        raise ValueError("gradcheck expects at least one input tensor to require gradient")

    def flat() -> Tensor:
        return cat([y.reshape(-1) for y in as_tuple(func(*args)) if isinstance(y, Tensor) and y.is_floating_point()])

    def slope(x: Tensor, at: int) -> Tensor:
        old, nudge = x.data.clone(), x.new_zeros(x.numel())
        nudge[at] = eps
        ends = []
        for sign in (1, -1):
            x.data.copy_(old + sign * nudge.view(x.shape))
            ends.append(flat().detach())
        x.data.copy_(old)
        return (ends[0] - ends[1]) / (2 * eps)

    for number, x in enumerate(_wanted(args)):
        numerical = stack([slope(x, at) for at in range(x.numel())])
        outputs = flat()
        analytical = numerical.new_zeros(numerical.shape)
        if outputs.requires_grad:
            analytical = stack(
                [grad(y, x, retain_graph=True, materialize_grads=True)[0].reshape(-1) for y in outputs], 1
            )
        if not analytical.to(numerical).allclose(numerical, rtol, atol):
            if raise_exception:
                raise GradcheckError(
                    f"Jacobian mismatch for input {number},\nnumerical:{numerical}\nanalytical:{analytical}"
                )
            return False
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """The same for the backward pass of `func`."""
    args = tuple(inputs) if isinstance(inputs, list) else as_tuple(inputs)
    seeds = (
        [rand_like(y).requires_grad_() for y in _wanted(func(*args))]
        if grad_outputs is None
        else as_tuple(grad_outputs)
    )

    def backward(*given: Any) -> Any:
        own = given[: len(args)]
        return grad(_wanted(func(*own)), _wanted(own), given[len(args) :], create_graph=True, materialize_grads=True)

    return gradcheck(backward, (*args, *seeds), **options)
