"""The CPU, with the members that every device's module has."""

from typing import Any

from .._absent import absent
from .._link import request
from ..cuda import Stream as Stream
from ..cuda import set_stream as set_stream

__getattr__ = absent(__name__)


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def synchronize(device: Any = None) -> None:
    request("synchronize", "cpu")
