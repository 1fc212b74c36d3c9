"""The records that a profile is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._absent import absent
from ..profiler import EventList as EventList
from ..profiler import FunctionEvent as FunctionEvent

__getattr__ = absent(__name__)


@dataclass(eq=False)
class Interval:
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class Kernel(NamedTuple):
    name: str
    device: Any
    duration: float


class MemRecordsAcc:
    """Finds records by time. The first item of each has a method `start_ns`."""

    def __init__(self, mem_records: Sequence[Any]) -> None:
        self._records = sorted(mem_records, key=lambda record: record[0].start_ns())

    def in_interval(self, start_ns: int, end_ns: int) -> Iterator[Any]:
        return (record for record in self._records if start_ns <= record[0].start_ns() <= end_ns)
