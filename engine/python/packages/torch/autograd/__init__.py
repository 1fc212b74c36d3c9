"""Backward passes, and a user's own derivatives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import zip_longest
from typing import Any

from .. import _sharing
from .._absent import absent, also_at
from .._link import request, state
from .._modes import Block, enable_grad, inference_mode, no_grad, set_grad_enabled
from .._tensor import Tensor
from .function import Function
from .graph import GradientEdge, backward_pass

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def _listed(value: Any) -> list[Any]:
    given = [] if value is None else [value] if isinstance(value, (Tensor, GradientEdge)) else value
    return [each._target() if isinstance(each, GradientEdge) else each for each in given]


def _run(
    roots: Tensors, grads: Gradients, retain_graph: bool | None, create_graph: bool, inputs: Any, accumulate: bool
) -> list[Tensor | None]:
    given: dict[str, Any] = {
        "roots": _listed(roots),
        "grads": _listed(grads),
        "retainGraph": bool(create_graph if retain_graph is None else retain_graph),
        "createGraph": bool(create_graph),
        "inputs": inputs,
        "accumulate": accumulate,
    }
    if any(
        root.is_complex() and grad is None
        for root, grad in zip_longest(given["roots"], given["grads"])
        if isinstance(root, Tensor)
    ):
        raise RuntimeError("grad can be implicitly created only for real scalar outputs")
    if inputs == []:
        raise RuntimeError("`inputs` cannot be empty")
    shared = []
    if state.mode.settings.shares:
        _sharing.before_use(each for each in _listed(grads) if isinstance(each, Tensor))
        shared = _sharing.before_backward()
    with backward_pass():
        found: list[Tensor | None] = request("backward", given)
    _sharing.after_call(shared)
    return found


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Gradients = None,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of every leaf that they depend on."""
    grads = grad_variables if grad_tensors is None else grad_tensors
    _run(tensors, grads, retain_graph, create_graph, None if inputs is None else _listed(inputs), True)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Returns the gradients of `outputs` with respect to `inputs`, and changes no `grad`."""
    roots, targets = _listed(outputs), _listed(inputs)
    if is_grads_batched:
        from ..generated.functions import stack

        rows = [
            grad(roots, targets, row, True, create_graph, allow_unused=allow_unused)
            for row in zip(*_listed(grad_outputs), strict=True)
        ]
        return tuple(None if column[0] is None else stack(column) for column in zip(*rows, strict=True))
    found = _run(roots, grad_outputs, retain_graph, create_graph, targets, False)
    if materialize_grads:
        return tuple(x.new_zeros(x.shape) if g is None else g for g, x in zip(found, targets, strict=True))
    unused = [place for place, each in enumerate(found) if each is None]
    if unused and not allow_unused:
        raise RuntimeError(
            f"The differentiated Tensor at index {unused[0]} appears to not have been used in the graph. "
            "Set allow_unused=True if this is the desired behavior."
        )
    return tuple(found)


class _VariableType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        return data.detach().requires_grad_() if requires_grad else data.detach()


class Variable(metaclass=_VariableType):
    """The old name for a tensor that starts a graph of its own."""


class set_detect_anomaly(Block):
    """A backward pass raises an error at the first NaN, and names the forward call that led to it."""

    current = (False, True)

    def __init__(self, mode: bool = True, check_nan: bool = True) -> None:
        self.wanted, self.before = (bool(mode), bool(check_nan)), self.current
        self._set(self.wanted)

    @staticmethod
    def _set(settings: tuple[bool, bool]) -> None:
        request("detectAnomalies", *settings)
        set_detect_anomaly.current = settings

    def __enter__(self) -> None:
        self._set(self.wanted)

    def __exit__(self, *_: object) -> None:
        self._set(self.before)


class detect_anomaly(set_detect_anomaly):
    def __init__(self, check_nan: bool = True) -> None:
        self.wanted, self.before = (True, check_nan), self.current


class set_multithreading_enabled(nullcontext[None]):
    """A backward pass is always led by one thread here."""

    def __init__(self, mode: bool) -> None:
        super().__init__()


def is_anomaly_enabled() -> bool:
    return set_detect_anomaly.current[0]


# They call `grad`.
from .gradcheck import gradcheck, gradgradcheck

__getattr__ = absent(__name__)

also_at(__name__, "grad_mode", "variable")
