"""Choosing the implementation of `scaled_dot_product_attention`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum

from ..._absent import absent
from ..._link import change_mode
from ._registry import activate_flash_attention_impl as activate_flash_attention_impl
from ._registry import current_flash_attention_impl as current_flash_attention_impl
from ._registry import list_flash_attention_impls as list_flash_attention_impls
from ._registry import register_flash_attention_impl as register_flash_attention_impl
from ._registry import restore_flash_attention_impl as restore_flash_attention_impl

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
