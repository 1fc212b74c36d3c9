"""From a constraint to a transform onto its set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _engine
from .constraints import Constraint


def _kind(constraint: Any) -> Any:
    """The engine's constraints share one class here, and so go by the name that they print."""
    if isinstance(constraint, Constraint):
        return repr(constraint).partition("(")[0] if "_path" in vars(constraint) else type(constraint)
    if isinstance(constraint, type) and issubclass(constraint, Constraint):
        return constraint
    raise TypeError(f"expected a Constraint or a subclass of it, but got {constraint}")


class ConstraintRegistry:
    def __init__(self, built_in: Callable[[Constraint], Any] | None = None) -> None:
        self._built_in = built_in
        self._factories: dict[Any, Callable[[Constraint], Any]] = {}

    def register(self, constraint: Any, factory: Any = None) -> Any:
        """For every constraint of that kind. Without `factory` it is a decorator."""
        if factory is None:
            return lambda given: self.register(constraint, given)
        self._factories[_kind(constraint)] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Any:
        factory = self._factories.get(_kind(constraint), self._built_in)
        if factory is None:
            raise NotImplementedError(f"Cannot transform {constraint} constraints")
        return factory(constraint)


biject_to, transform_to = (ConstraintRegistry(_engine.function(name)) for name in ("biject_to", "transform_to"))
