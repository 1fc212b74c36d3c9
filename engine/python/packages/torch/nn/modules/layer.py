"""What the built-in layers share. Their arguments and printed forms are generated from the TypeScript classes."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

from ..._functions import empty
from ..._tensor import Tensor
from ..parameter import Parameter
from .module import Module

# Arguments that share their name with a parameter or a buffer, and so do not become attributes.
_HIDDEN = frozenset(("bias", "weight", "pos_weight", "_weight", "_freeze", "device", "dtype"))
_QUOTED = frozenset(("approximate", "mode"))


def per_axis(value: Any, count: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def check_rank(module: Module, input: Tensor, ranks: Iterable[int]) -> None:
    if input.ndim not in ranks:
        expected = " or ".join(f"{rank}D" for rank in ranks)
        raise ValueError(f"{module._get_name()}: expected {expected} input (got {input.ndim}D input)")


class Layer(Module):
    # `name=value` for each. `name?` is left out while it has its default, and `=name` is the value alone.
    _printed = ""
    # The generated class, whose `__init__` has the defaults.
    _defined_by: type
    # How many spatial dimensions it works on.
    _rank = 0

    def _take_arguments(self, given: dict[str, Any]) -> None:
        self.__dict__.update((name, value) for name, value in given.items() if name not in _HIDDEN)
        self._build(given)

    def _build(self, given: dict[str, Any]) -> None:
        """Makes the parameters and buffers."""

    def _add_parameter(self, name: str, given: dict[str, Any], *sizes: int, wanted: Any = True) -> None:
        """One that `reset_parameters` is yet to fill."""
        made = Parameter(empty(sizes, device=given["device"], dtype=given["dtype"])) if wanted else None
        self.register_parameter(name, made)

    def extra_repr(self) -> str:
        usual = inspect.signature(self._defined_by).parameters if "?" in self._printed else {}
        parts = []
        for entry in self._printed.split():
            name = entry.strip("=?")
            value = getattr(self, name)
            value = value is not None and value is not False if name == "bias" else value
            values = value if isinstance(value, tuple) else (value,)
            if entry.startswith("="):
                parts.append(str(value))
            elif not entry.endswith("?") or any(each != usual[name].default for each in values):
                parts.append(f"{name}={value!r}" if name in _QUOTED else f"{name}={value}")
        return ", ".join(parts)


class _Loss(Layer):
    # The old settings are turned into `reduction`.
    size_average = reduce = None

    def __init__(self, size_average: Any = None, reduce: Any = None, reduction: str = "mean") -> None:
        super().__init__()
        self._take_arguments({"size_average": size_average, "reduce": reduce, "reduction": reduction})

    def _take_arguments(self, given: dict[str, Any]) -> None:
        super()._take_arguments(given)
        average, reduce = given.get("size_average"), given.get("reduce")
        if average is not None or reduce is not None:
            self.reduction = "none" if reduce is False else "sum" if average is False else "mean"
        self.size_average = self.reduce = None
        for name in ("weight", "pos_weight"):
            if name in given:
                self.register_buffer(name, given[name])


class _WeightedLoss(_Loss):
    def __init__(
        self, weight: Any = None, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)
