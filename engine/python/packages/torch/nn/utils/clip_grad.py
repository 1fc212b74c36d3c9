"""Clipping gradients. Each call is one operator over the whole list."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._link import Handles, request
from ..._sharing import after_call, before_backward
from ..._tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _run(service: str, tensors: Tensors, *args: Any) -> Any:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    shared = before_backward()
    result = request(service, Handles(listed), *args)
    after_call(shared)
    return result


def _checked(norm: Tensor, error_if_nonfinite: bool) -> Tensor:
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError("The total norm for gradients from `parameters` is non-finite, so it cannot be clipped.")
    return norm


def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the tensors' elements together."""
    return _checked(_run("totalNorm", tensors, float(norm_type)), error_if_nonfinite)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had."""
    params = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if error_if_nonfinite:
        get_total_norm([param.grad for param in params if param.grad is not None], norm_type, True)
    norm: Tensor = _run("clipNorm", params, float(max_norm), float(norm_type))
    return norm


clip_grad_norm = clip_grad_norm_


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamps each element of the gradients to within `clip_value` of zero."""
    _run("clipValues", parameters, float(clip_value))


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """The second half of `clip_grad_norm_`, for a norm that is known."""
    factor = (max_norm / (total_norm.detach() + 1e-6)).clamp(max=1.0)
    for param in [parameters] if isinstance(parameters, Tensor) else parameters:
        if param.grad is not None:
            param.grad.detach().mul_(factor)
