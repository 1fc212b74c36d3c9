"""The older place of the profiler."""

from contextlib import nullcontext
from typing import Any

from ..profiler import profile as profile
from ..profiler import record_function as record_function


class emit_nvtx(nullcontext[None]):
    """Marks for NVIDIA's and Intel's profilers have nobody to go to."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()


emit_itt = emit_nvtx
