"""The version, and the switches that scripts set in passing."""

from __future__ import annotations

import re
from typing import Any

from ._link import request


def _parts(version: Any) -> tuple[int, ...]:
    if isinstance(version, tuple):
        return version
    return tuple(map(int, re.findall(r"\d+", str(version).split("+")[0])[:3]))


class TorchVersion(str):
    """Compares as a version, with strings and with tuples."""

    __slots__ = ()

    def __lt__(self, other: Any) -> bool:
        return _parts(self) < _parts(other)

    def __le__(self, other: Any) -> bool:
        return _parts(self) <= _parts(other)

    def __gt__(self, other: Any) -> bool:
        return _parts(self) > _parts(other)

    def __ge__(self, other: Any) -> bool:
        return _parts(self) >= _parts(other)


# The release whose behaviour is followed.
__version__ = TorchVersion("2.14.0+brazier")

_switches: dict[str, Any] = {"precision": "highest", "deterministic": False, "warn_only": False, "interop": 1}


def set_float32_matmul_precision(precision: str) -> None:
    """Has no effect: float32 products are always computed in float32."""
    _switches["precision"] = precision


def get_float32_matmul_precision() -> str:
    return str(_switches["precision"])


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    _switches.update(deterministic=mode, warn_only=warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    return bool(_switches["deterministic"])


def set_flush_denormal(mode: bool) -> bool:
    """False: there is no such switch."""
    return False


def get_num_threads() -> int:
    return int(request("threads"))


def set_num_threads(count: int) -> None:
    request("setThreads", count)


def get_num_interop_threads() -> int:
    return int(_switches["interop"])


def set_num_interop_threads(count: int) -> None:
    _switches["interop"] = count
