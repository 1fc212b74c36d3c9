"""Python's own `multiprocessing`. Tensors belong to the first process, so `spawn` runs one worker in that."""

from collections.abc import Callable
from multiprocessing import *
from typing import Any

from ._absent import absent

__getattr__ = absent(__name__)


def spawn(
    fn: Callable[..., Any], args: tuple[Any, ...] = (), nprocs: int = 1, join: bool = True, **options: Any
) -> None:
    if nprocs != 1:
        raise RuntimeError(f"Brazier's Python has one process, so it cannot spawn {nprocs}")
    fn(0, *args)


def set_sharing_strategy(new_strategy: str) -> None:
    """No tensor is shared between processes."""
