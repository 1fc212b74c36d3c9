"""Functions of `torch` that few scripts use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from . import _types
from ._functions import arange
from ._link import has_gpu
from ._tensor import Tensor
from .generated import linalg


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return linalg.cholesky(input, upper=upper)


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """Reads the condition, which breaks a compiled graph."""
    return (true_fn if pred else false_fn)(*operands)


def get_device_module(device: Any = None) -> ModuleType:
    return importlib.import_module(f"torch.{_types.device(device or ('cuda' if has_gpu() else 'cpu')).type}")


def range(start: float, end: float, step: float = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    """The old `arange`, which includes its end."""
    return (start + step * arange(int((end - start) / step) + 1, **options)).to(dtype or _types.defaults.dtype)
