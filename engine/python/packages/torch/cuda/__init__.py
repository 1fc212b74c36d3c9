"""The GPU, which is WebGPU's."""

from __future__ import annotations

import os
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from .._absent import absent, also_at
from .._convert import LEGACY_TYPES
from .._link import AcceleratorError as AcceleratorError
from .._link import OutOfMemoryError as OutOfMemoryError
from .._link import engine_device, has_gpu, post, request
from .._tensor import Tensor
from ..random import initial_seed as initial_seed
from ..random import the_generator


def __getattr__(name: str) -> Any:
    return LEGACY_TYPES.get(f"torch.cuda.{name}") or absent(__name__)(name)


def _gpu(device: Any = None) -> str:
    return engine_device(0 if device is None else device)


def is_available() -> bool:
    return has_gpu()


is_initialized = is_available


def init() -> None:
    _gpu()


def device_count() -> int:
    return int(has_gpu())


def current_device() -> int:
    _gpu()
    return 0


def set_device(device: Any) -> None:
    if device != -1:
        _gpu(device)


def device(device: Any) -> AbstractContextManager[None]:
    """There is one GPU, so there is nothing to switch to."""
    return nullcontext()


def synchronize(device: Any = None) -> None:
    """Waits until the GPU has done all the work that it was given."""
    request("synchronize", _gpu(device))


def get_device_name(device: Any = None) -> str:
    return str(request("describeDevice", _gpu(device)))


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """That of a card with float16 and fused attention, but no bfloat16 or TF32 in hardware."""
    _gpu(device)
    return 7, 5


def get_device_properties(device: Any = None) -> SimpleNamespace:
    """WebGPU does not tell the size of the memory, so `total_memory` is the 4 GiB that one buffer may have."""
    major, minor = get_device_capability(device)
    return SimpleNamespace(
        name=get_device_name(device), total_memory=2**32, major=major, minor=minor, multi_processor_count=1
    )


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """False, so that a script that asks picks float16, which GPUs have. Tensors of bfloat16 work all the same."""
    return False


def _bytes(name: str) -> int:
    return int(request("deviceStats", "webgpu")[name]) if has_gpu() else 0


def memory_allocated(device: Any = None) -> int:
    return _bytes("bytes_allocated")


def max_memory_allocated(device: Any = None) -> int:
    return _bytes("peak_bytes_allocated")


# The pool's spare buffers are not counted.
memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated
memory_cached, max_memory_cached = memory_allocated, max_memory_allocated


def reset_peak_memory_stats(device: Any = None) -> None:
    if has_gpu():
        post("resetPeakMemory", "webgpu")


reset_max_memory_allocated = reset_peak_memory_stats


def mem_get_info(device: Any = None) -> tuple[int, int]:
    total = get_device_properties(device).total_memory
    return max(total - memory_reserved(), 0), total


def memory_stats(device: Any = None) -> dict[str, int]:
    figures = {
        "allocated": (memory_allocated, max_memory_allocated),
        "reserved": (memory_reserved, max_memory_reserved),
    }
    return {
        f"{name}_bytes.all.{when}": figure()
        for name, pair in figures.items()
        for when, figure in zip(("current", "peak"), pair, strict=True)
    }


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name}: {count / 2**20:.1f} MiB" for name, count in memory_stats().items())


def empty_cache() -> None:
    """Gives pooled memory that no tensor uses back to the system."""
    if has_gpu():
        post("emptyCache", "webgpu")


ipc_collect = empty_cache


def is_current_stream_capturing() -> bool:
    return False


def manual_seed(seed: int) -> None:
    """Seeds the GPU's numbers, and leaves the CPU's as they are."""
    post("seed", the_generator(), int(seed) % 2**64, False)


manual_seed_all = manual_seed


def seed() -> None:
    manual_seed(int.from_bytes(os.urandom(8)))


seed_all = seed


def get_rng_state(device: Any = "cuda") -> Tensor:
    return the_generator().get_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    the_generator()._restore(bytes(new_state._read("a generator's state was set")), with_cpu=False)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state()] * device_count()


def set_rng_state_all(new_states: list[Tensor]) -> None:
    for each in new_states:
        set_rng_state(each)


class Event:
    """A point in time. Recording one that is for timing waits for the GPU."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._is_timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Any = None) -> None:
        if self._is_timed:
            synchronize()
            self._time = time.perf_counter()

    def wait(self, stream: Any = None) -> None:
        """There is one queue, which is in order already."""

    def synchronize(self) -> None:
        synchronize()

    def query(self) -> bool:
        synchronize()
        return True

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be created with enable_timing=True, and recorded.")
        return 1000 * (end_event._time - self._time)


class Stream(nullcontext[None]):
    """Every stream is the GPU's one queue."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        super().__init__()

    def wait_stream(self, stream: Any) -> None:
        """There is one queue, which is in order already."""

    wait_event = wait_stream
    synchronize, query = Event.synchronize, Event.query

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


current_stream = default_stream = stream = Stream


def set_stream(stream: Stream) -> None:
    """There is only one queue to choose."""


also_at(__name__, "memory")
memory = sys.modules[__name__]
