"""`__torch_function__`, by which a subclass of `Tensor`, any other type or a mode takes over the calls that it meets."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import isfunction
from typing import Any, Self

from ._absent import absent
from ._link import TensorBase, change_mode, state, tensor_classes

__getattr__ = absent(__name__)

Function = Callable[..., Any]

_modes: list[TorchFunctionMode] = []


def _overrides(value: Any) -> bool:
    kind = type(value)
    if kind in tensor_classes or not hasattr(kind, "__torch_function__"):
        return False
    return state.mode.settings.subclasses or not isinstance(value, TensorBase)


def _overriding(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if _overrides(value):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _overriding(value)


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return state.mode.settings.intercepts or any(True for _ in _overriding(relevant_args))


def has_torch_function_variadic(*args: Any) -> bool:
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic


def is_tensor_like(inp: Any) -> bool:
    return hasattr(type(inp), "__torch_function__")


def handle_torch_function(public_api: Function, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    """Asks the innermost mode, and then one argument of each type: from the left, but a subclass before its base."""
    takers: list[Any] = []
    for value in _overriding(relevant_args):
        if not any(type(each) is type(value) for each in takers):
            bases = (place for place, each in enumerate(takers) if isinstance(value, type(each)))
            takers.insert(next(bases, len(takers)), value)
    types = tuple(map(type, takers))
    if state.mode.settings.intercepts:
        mode = _modes[-1]
        TorchFunctionMode.__exit__(mode)
        try:
            if (result := mode.__torch_function__(public_api, types, args, kwargs)) is not NotImplemented:
                return result
        finally:
            TorchFunctionMode.__enter__(mode)
    for taker in takers:
        if (result := taker.__torch_function__(public_api, types, args, kwargs)) is not NotImplemented:
            return result
    raise TypeError(
        f"no implementation found for '{public_api.__module__}.{public_api.__name__}' on types that implement "
        f"__torch_function__: {list(types)}"
    )


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Function], Function]:
    """Lets the arguments that `dispatcher` picks take over a function of your own."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(call, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return call

    return decorate


@contextmanager
def plain_subclasses() -> Iterator[None]:
    """Inside it, a tensor of any subclass is a plain one."""
    outer = change_mode(subclasses=False).subclasses
    try:
        yield
    finally:
        change_mode(subclasses=outer)


def _as_class(value: Any, cls: type) -> Any:
    if isinstance(value, state.tensor_class) and not isinstance(value, cls):
        return value.as_subclass(cls)
    if not isinstance(value, (list, tuple)):
        return value
    entries = [_as_class(each, cls) for each in value]
    return type(value)(*entries) if hasattr(value, "_fields") else type(value)(entries)


def keep_class(cls: type, func: Function, types: Iterable[type], args: Any = (), kwargs: Any = None) -> Any:
    """What a subclass does unless it says otherwise: the call itself, with results of that class."""
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    with plain_subclasses():
        return _as_class(func(*args, **kwargs or {}), cls)


class TorchFunctionMode:
    """Inside its block, its `__torch_function__` gets every operator call."""

    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Self:
        _modes.append(self)
        change_mode(intercepts=True)
        return self

    def __exit__(self, *_: object) -> None:
        _modes.pop()
        change_mode(intercepts=bool(_modes))


def is_tensor_method_or_property(func: Function) -> bool:
    return getattr(state.tensor_class, getattr(func, "__name__", ""), None) is func


def resolve_name(f: Function) -> str | None:
    """The public name of a function that `__torch_function__` was given."""
    if is_tensor_method_or_property(f):
        return f"torch.Tensor.{f.__name__}"
    module = getattr(f, "__module__", None) or ""
    return f"{module.partition('._')[0]}.{f.__name__}" if module.partition(".")[0] == "torch" else None


def get_overridable_functions() -> dict[Any, list[Function]]:
    """By namespace, the operators, which are what `__torch_function__` gets."""
    from ._calls import operator

    code = operator("add").__code__
    return {
        space: [each for each in members if getattr(each, "__code__", None) is code]
        for space, members in _public_functions().items()
    }


def _public_functions() -> dict[Any, list[Function]]:
    paths = ("torch", "torch.Tensor", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special")
    return {
        space: [each for name in dir(space) if name[0] != "_" and isfunction(each := getattr(space, name))]
        for space in map(pkgutil.resolve_name, paths)
    }


def get_testing_overrides() -> dict[Function, Function]:
    """For each function that can be overridden, one that takes its arguments and gives -1."""
    return {each: lambda *args, **kwargs: -1 for own in get_overridable_functions().values() for each in own}


def get_ignored_functions() -> set[Function]:
    """The public functions that `__torch_function__` never gets."""
    return {each for own in _public_functions().values() for each in own} - get_testing_overrides().keys()
