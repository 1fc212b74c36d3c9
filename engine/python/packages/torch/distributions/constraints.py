"""The sets that parameters and samples lie in."""

from __future__ import annotations

from typing import Any

from .._tensor import Tensor
from ._engine import _ABSENT, Bound, classes, follow


class Constraint(Bound):
    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """For each event, whether it is in the set."""
        return self._ask("check", [value])

    def __repr__(self) -> str:
        return self._ask("toString", []) if "_path" in vars(self) else f"{type(self).__name__}()"


classes["Constraint"] = Constraint
dependent = Constraint()


class MixtureSameFamilyConstraint(Constraint):
    """What lies in the set of every component. The components are the last dimension of the base's batch."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        inside = self.base_constraint.check(value.unsqueeze(-1 - self.event_dim))
        return inside.reshape(*inside.shape[: value.ndim - self.event_dim], -1).all(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_constraint})"


def is_dependent(constraint: Constraint) -> bool:
    return constraint is dependent


def dependent_property(fn: Any = None, **known: Any) -> Any:
    return property(fn) if fn else property


def __getattr__(name: str) -> Any:
    found = _ABSENT if name.startswith("_") else follow(("constraints", name))
    if found is _ABSENT:
        raise AttributeError(f"Brazier does not have {__name__}.{name}")
    globals()[name] = found
    return found
