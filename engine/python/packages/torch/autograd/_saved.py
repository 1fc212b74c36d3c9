"""Hooks on the tensors that autograd saves for the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from .._link import Function, Remote, request
from .._modes import no_grad
from .._sharing import before_use
from .._tensor import Tensor
from .._types import TensorType
from ..overrides import TorchFunctionMode

_open: list[_Watcher] = []
_refusals: list[str] = []


class _Watcher(TorchFunctionMode):
    """Sees to what each operator has saved, before the next one runs."""

    _list: Remote
    _is_busy = False

    def handle(self) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        if self._is_busy:
            return
        self._is_busy = True
        try:
            with no_grad():
                self.handle()
        finally:
            self._is_busy = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.settle()
        result = func(*args, **kwargs or {})
        self.settle()
        return result

    def __enter__(self) -> Self:
        self._list = request("beginSaving")
        _open.append(self)
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        try:
            _open.pop().settle()
        finally:
            request("endSaving", self._list)


def settle_saved() -> None:
    """For what saves tensors and is no operator."""
    if _open:
        _open[-1].settle()


class saved_tensors_hooks(_Watcher):
    """Autograd keeps what `pack_hook` gives for each tensor, and `unpack_hook` turns that back when it is needed."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> Self:
        if _refusals:
            raise RuntimeError(_refusals[-1])
        return super().__enter__()

    def handle(self) -> None:
        for group, tensor in request("takeSaved", self._list):
            unpack = partial(self._unpack, group, self.pack_hook(tensor), tensor._type)
            request("evictSaved", group, Function(unpack).keep())

    def _unpack(self, group: Remote, packed: Any, kind: TensorType, _node: Remote) -> None:
        with no_grad():
            tensor = self.unpack_hook(packed)
            if not isinstance(tensor, Tensor):
                raise TypeError(f"unpack_hook must give a Tensor, but gave {type(tensor).__name__}")
            if tensor.shape != kind.shape:
                raise RuntimeError(f"unpack_hook gave the shape {tensor.shape} for a tensor of {kind.shape}")
            before_use([tensor])
            request("restoreSaved", group, tensor.to(kind.device, kind.dtype))


class save_on_cpu(saved_tensors_hooks):
    """Keeps the saved tensors on the CPU between the passes."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(Tensor.cpu, lambda packed: packed)


class allow_mutation_on_saved_tensors(_Watcher):
    """Inside it, a saved tensor may be written to: it is copied first."""

    def handle(self) -> None:
        request("protectSaved", self._list)


@contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Inside it, `saved_tensors_hooks` raise this message."""
    if any(isinstance(each, saved_tensors_hooks) for each in _open):
        raise RuntimeError(error_message)
    _refusals.append(error_message)
    try:
        yield
    finally:
        _refusals.pop()
