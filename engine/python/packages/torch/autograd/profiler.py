"""The older place of the profiler."""

from contextlib import nullcontext
from typing import Any, ClassVar

from ..profiler import profile as profile
from ..profiler import record_function as record_function


class emit_nvtx(nullcontext[None]):
    """Marks for NVIDIA's and Intel's profilers have nobody to go to."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()


emit_itt = emit_nvtx


class EnforceUnique:
    def __init__(self) -> None:
        self.seen: set[tuple[Any, ...]] = set()

    def see(self, *key: Any) -> None:
        if key in self.seen:
            raise RuntimeError(f"duplicate key: {key}")
        self.seen.add(key)


class KinetoStepTracker:
    """One count of steps for several callers: it follows the one that is furthest ahead."""

    _step = 0
    _counts: ClassVar[dict[str, int]] = {}

    @classmethod
    def init_step_count(cls, requester: str) -> None:
        cls._counts[requester] = cls._step

    @classmethod
    def erase_step_count(cls, requester: str) -> bool:
        return cls._counts.pop(requester, None) is not None

    @classmethod
    def increment_step(cls, requester: str) -> int:
        cls._counts[requester] = cls._counts.get(requester, cls._step) + 1
        cls._step = max(cls._step, cls._counts[requester])
        return cls._step

    @classmethod
    def current_step(cls) -> int:
        return cls._step
