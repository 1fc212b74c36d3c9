"""Times the kernels of a block. Where PyTorch lists ATen's operators, this lists the kernels that they became."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self

from ._absent import absent
from ._link import has_gpu, request, state

__path__: list[str] = []
__getattr__ = absent(__name__)

ProfilerActivity = Enum("ProfilerActivity", "CPU CUDA XPU")
ProfilerAction = Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE")


@dataclass
class FunctionEvent:
    """A launch or a region, or the sum of several of one name. Times are in microseconds."""

    key: str
    start: float = 0
    count: int = 1
    self_cpu_time_total: float = 0
    cpu_time_total: float = 0
    self_device_time_total: float = 0
    device_time_total: float = 0

    name = property(lambda self: self.key)
    cpu_time = property(lambda self: self.cpu_time_total / self.count)
    device_time = property(lambda self: self.device_time_total / self.count)


_TIMES = ("self_cpu_time_total", "cpu_time_total", "self_device_time_total", "device_time_total")


class EventList(list[FunctionEvent]):
    self_cpu_time_total = property(lambda self: sum(event.self_cpu_time_total for event in self))

    def key_averages(self, *args: Any, **grouping: Any) -> EventList:
        """One event for each name."""
        sums: dict[str, FunctionEvent] = {}
        for event in self:
            total = sums.setdefault(event.key, FunctionEvent(event.key, event.start, 0))
            for field in ("count", *_TIMES):
                setattr(total, field, getattr(total, field) + getattr(event, field))
        return EventList(sums.values())

    def total_average(self) -> FunctionEvent:
        renamed = EventList(replace(event, key="Total") for event in self)
        return next(iter(renamed.key_averages()), FunctionEvent("Total", count=0))

    def table(self, sort_by: str | None = None, row_limit: int = 100, **layout: Any) -> str:
        field = (sort_by or "start").replace("cuda", "device")
        if not hasattr(FunctionEvent(""), field):
            raise AttributeError(f"Brazier's profiler has times and counts, and cannot sort by {sort_by}")
        events = sorted(self, key=lambda event: getattr(event, field), reverse=True) if sort_by else self
        rows = [["Name", "Self CPU", "CPU total", "Self CUDA", "CUDA total", "# of Calls"]]
        for event in events[: row_limit if row_limit > 0 else None]:
            rows.append([event.key, *(f"{getattr(event, each) / 1000:.3f}ms" for each in _TIMES), str(event.count)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rule = ["-" * width for width in widths]
        return "".join("  ".join(map(str.rjust, row, widths)) + "\n" for row in (rule, rows[0], rule, *rows[1:], rule))


def schedule(*, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0) -> Callable[[int], Any]:
    """What to do at each step: cycles that wait, warm up and record."""

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place + 1 < wait + warmup + active else ProfilerAction.RECORD_AND_SAVE

    return action


class profile:
    """Records the kernels of both devices. The options for shapes, memory, stacks and FLOPs add nothing."""

    _recording: profile | None = None

    def __init__(
        self,
        enabled: bool = True,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        **options: Any,
    ) -> None:
        self.schedule = schedule or (lambda _: ProfilerAction.RECORD if enabled else ProfilerAction.NONE)
        self.on_trace_ready, self.step_num, self._events = on_trace_ready, 0, EventList()

    def _collect(self, goes_on: bool = True) -> None:
        devices = (["cpu", "webgpu"] if has_gpu() else ["cpu"]) if goes_on else []
        for name, device, start, duration in request("helper", "kernelTimes", [devices], False):
            host, gpu = (1000 * duration, 0) if device == "cpu" else (0, 1000 * duration)
            self._events.append(FunctionEvent(name, 1000 * start, 1, host, host, gpu, gpu))

    def start(self) -> None:
        if self.schedule(self.step_num) in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            if profile._recording:
                raise RuntimeError("a profiler is already recording")
            profile._recording, self._events = self, EventList()
            self._collect()

    def stop(self) -> None:
        if profile._recording is self:
            profile._recording = None
            self._collect(False)
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def step(self) -> None:
        if self.schedule(self.step_num) is ProfilerAction.RECORD_AND_SAVE:
            self.stop()
        self.step_num += 1
        if profile._recording is not self:
            self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def events(self) -> EventList:
        return self._events

    def key_averages(self, *args: Any, **grouping: Any) -> EventList:
        return self._events.key_averages()

    def total_average(self) -> FunctionEvent:
        return self._events.total_average()

    self_cpu_time_total = property(lambda self: self._events.self_cpu_time_total)

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self._events.table(*args, **kwargs)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """The launches, on a track for each device, each by that device's own clock."""
        launches = [
            {"name": event.key, "ph": "X", "pid": 0, "tid": track, "ts": event.start, "dur": duration}
            for event in self._events
            for track, duration in (("CPU", event.self_cpu_time_total), ("GPU", event.self_device_time_total))
            if duration
        ]
        with open(path, "w") as file:
            json.dump({"traceEvents": launches}, file)


def tensorboard_trace_handler(dir_name: str, worker_name: str | None = None) -> Callable[[profile], None]:
    """For `on_trace_ready`: writes each trace into a new file of that folder."""

    def write(profiler: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json"
        profiler.export_chrome_trace(os.path.join(dir_name, name))

    return write


@contextmanager
def record_function(name: str, args: Any = None) -> Iterator[None]:
    """Under a profiler, adds a row with the block's own time and that of its kernels. A compiled graph has no such rows."""
    profiler = profile._recording
    if profiler is None or state.is_capturing:
        yield
        return
    profiler._collect()
    region, started = FunctionEvent(name), time.perf_counter()
    events, first = profiler._events, len(profiler._events)
    events.append(region)
    try:
        yield
    finally:
        request("catchUp")
        region.cpu_time_total = 1e6 * (time.perf_counter() - started)
        if profile._recording is profiler:
            profiler._collect()
        region.device_time_total = sum(event.self_device_time_total for event in events[first:])
