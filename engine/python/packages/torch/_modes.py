"""The grad modes, and the default device and dtype."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from ._link import change_mode, engine_device, post, state
from ._types import DEVICES, defaults, device, dtype

F = TypeVar("F", bound=Callable[..., Any])


class Block:
    """A `with` block that is also a decorator, of generators too."""

    def __enter__(self) -> Any:
        raise NotImplementedError

    def __exit__(self, *_: object) -> None:
        raise NotImplementedError

    def clone(self) -> Self:
        """A block of the same kind, since a decorated function may call itself."""
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        return copy

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.clone():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps = function(*args, **kwargs)
            resume, sent = steps.send, None
            while True:
                try:
                    with self.clone():
                        value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = steps.send, (yield value)
                except BaseException as error:  # noqa: BLE001
                    resume, sent = steps.throw, error

        return cast(F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class _GradBlock(Block):
    mode = False

    @overload
    def __new__(cls, mode: bool = True) -> Self: ...

    @overload
    def __new__(cls, function: F, /) -> F: ...  # type: ignore[misc]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # As a decorator, it needs no parentheses.
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)

    def __enter__(self) -> None:
        self.prev = change_mode(grad=self.mode).grad

    def __exit__(self, *_: object) -> None:
        change_mode(grad=self.prev)


class no_grad(_GradBlock):
    """Operators inside it record no gradients."""


class enable_grad(_GradBlock):
    """Operators inside it record gradients, also within `no_grad`."""

    mode = True


class inference_mode(_GradBlock):
    """The same as `no_grad`."""

    depth = 0

    def __init__(self, mode: bool = True) -> None:
        self.mode = not mode

    def __enter__(self) -> None:
        super().__enter__()
        inference_mode.depth += not self.mode

    def __exit__(self, *_: object) -> None:
        inference_mode.depth -= not self.mode
        super().__exit__()


class set_grad_enabled(_GradBlock):
    """Sets the grad mode at once, and as a block or a decorator only for that."""

    def __init__(self, mode: bool) -> None:
        self.mode = bool(mode)
        self.prev = change_mode(grad=self.mode).grad

    def __enter__(self) -> None:
        change_mode(grad=self.mode)

    def __call__(self, function: F) -> F:
        change_mode(grad=self.prev)
        return (enable_grad if self.mode else no_grad)()(function)


def is_grad_enabled() -> bool:
    return state.mode.settings.grad


def is_inference_mode_enabled() -> bool:
    return inference_mode.depth > 0


_outer_devices: list[str] = []


def enter_device(place: device) -> None:
    _outer_devices.append(change_mode(device=engine_device(place)).device)


def leave_device() -> None:
    change_mode(device=_outer_devices.pop())


def set_default_device(device: device | str | int | None) -> None:
    change_mode(device="cpu" if device is None else engine_device(device))


def get_default_device() -> device:
    return DEVICES[state.mode.settings.device]


def set_default_dtype(d: dtype) -> None:
    if not d.is_floating_point:
        raise TypeError("only floating-point types are supported as the default type")
    defaults.dtype = d
    post("setDefaultDtype", d)
    change_mode(dtype=d._name)


def get_default_dtype() -> dtype:
    return defaults.dtype
