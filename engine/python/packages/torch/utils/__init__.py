"""Data loading, checkpointing and other tools."""

from typing import Any

from .._absent import absent

__getattr__ = absent(__name__)


def set_module(obj: Any, mod: str) -> None:
    obj.__module__ = mod


def swap_tensors(t1: Any, t2: Any) -> None:
    """Each object takes the other's elements, history, class and attributes."""
    for name in ("__class__", "__dict__"):
        first, second = getattr(t1, name), getattr(t2, name)
        setattr(t1, name, second)
        setattr(t2, name, first)
