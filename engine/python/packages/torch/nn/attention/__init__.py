"""Choosing the implementation of `scaled_dot_product_attention`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum

from ..._absent import absent
from ..._link import change_mode

__getattr__ = absent(__name__)


class SDPBackend(Enum):
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    # Another fused kernel in PyTorch. Here it is the same as FLASH_ATTENTION.
    CUDNN_ATTENTION = 3


@contextmanager
def sdpa_kernel(backends: SDPBackend | Iterable[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Lets `scaled_dot_product_attention` use only these implementations."""
    names = {
        each.name.replace("CUDNN", "FLASH") for each in ([backends] if isinstance(backends, SDPBackend) else backends)
    }
    allowed = tuple(name for name in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH") if name in names)
    outer = change_mode(attention=allowed).attention
    try:
        yield
    finally:
        change_mode(attention=outer)
