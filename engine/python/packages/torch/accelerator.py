"""The GPU, whatever its maker."""

# ruff: noqa: F401
from __future__ import annotations

import sys

from . import _types, cuda
from ._absent import absent, also_at
from .cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    synchronize,
)

current_device_index, set_device_index = cuda.current_device, cuda.set_device
current_device_idx, set_device_idx, get_memory_info = current_device_index, set_device_index, cuda.mem_get_info
__getattr__ = absent(__name__)
also_at(__name__, "memory")
memory = sys.modules[__name__]


def current_accelerator(check_available: bool = False) -> _types.device | None:
    return _types.device("cuda") if is_available() else None
