"""Exchanges tensors on the CPU with other libraries, by way of NumPy."""

from __future__ import annotations

from importlib import import_module
from types import SimpleNamespace
from typing import Any

from .._sharing import from_numpy
from .._tensor import Tensor

_CPU = (1, 0)


def to_dlpack(tensor: Tensor) -> Any:
    return tensor.detach().numpy().__dlpack__()


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Takes an object that has `__dlpack__`, or a capsule."""
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach().to(device=device, copy=bool(copy))
    source = ext_tensor
    if not hasattr(source, "__dlpack__"):
        source = SimpleNamespace(__dlpack__=lambda **_: ext_tensor, __dlpack_device__=lambda: _CPU)
    array = import_module("numpy").from_dlpack(source)
    return from_numpy(array if array.flags.writeable else array.copy()).to(device=device, copy=bool(copy))
