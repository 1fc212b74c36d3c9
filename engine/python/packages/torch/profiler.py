"""Scripts mark regions in passing. Kernels are timed by the playground's Profile panel, or by `brazier.playground`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

from ._absent import absent

__getattr__ = absent(__name__)

ProfilerActivity = Enum("ProfilerActivity", "CPU CUDA XPU")


@contextmanager
def record_function(name: str, args: Any = None) -> Iterator[None]:
    yield


@contextmanager
def profile(enabled: bool = True, **options: Any) -> Iterator[None]:
    if enabled:
        raise RuntimeError("Brazier does not have torch.profiler.profile: use brazier.playground.profile(label, work)")
    yield
