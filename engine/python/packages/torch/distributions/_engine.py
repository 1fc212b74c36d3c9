"""Objects whose mathematics is the engine's. Each is the path that leads to it from the engine's namespace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _sharing
from .._link import request
from .._tensor import Tensor

Path = tuple[Any, ...]

# For each kind that the engine names, the class that stands for it.
classes: dict[str, type[Bound]] = {}


class Bound:
    _path: Path

    def _ask(self, *steps: Any) -> Any:
        return follow((*self._path, *steps))

    def __getattr__(self, name: str) -> Any:
        found = _ABSENT if name.startswith("_") or "_path" not in vars(self) else self._ask(name)
        if found is _ABSENT:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return found


_ABSENT = object()


def arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """A call, as a step of a path."""
    return [*args, kwargs] if kwargs else list(args)


def _sent(value: Any) -> Any:
    if isinstance(value, Tensor):
        _sharing.before_use([value])
    elif isinstance(value, (list, tuple)):
        return [_sent(each) for each in value]
    elif isinstance(value, dict):
        return {name: _sent(each) for name, each in value.items()}
    elif isinstance(value, Bound):
        if "_path" not in vars(value):
            raise NotImplementedError(f"{type(value).__name__} is written in Python, and Brazier cannot use it here")
        return {"path": _sent(value._path)}
    return value


def function(*path: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: follow((*path, arguments(args, kwargs)))


def _received(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_received(each, (*path, str(at))) for at, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "kind" not in value:
        return {name: _received(each, (*path, name)) for name, each in value.items()}
    kind = value.pop("kind")
    if kind not in classes:
        return function(*path) if kind == "function" else _ABSENT
    made = object.__new__(classes[kind])
    vars(made).update(value, _path=path)
    return made


def follow(path: Path) -> Any:
    return _received(request("distribution", _sent(path)), path)


def member(name: str) -> Any:
    return property(lambda self: self._ask(name))


def method(name: str) -> Any:
    return lambda self, *args, **kwargs: self._ask(name, [*args, *kwargs.values()])
