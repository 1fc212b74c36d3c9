"""Timing a statement, with the device's work included."""

from __future__ import annotations

import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from textwrap import dedent
from types import SimpleNamespace
from typing import Any

from .._absent import absent
from .._link import request

__getattr__ = absent(__name__)


def timer() -> float:
    request("synchronizeAll")
    return time.perf_counter()


def _unit(seconds: float) -> tuple[str, float]:
    return next((pair for pair in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9))


@dataclass
class Measurement:
    number_per_run: int
    raw_times: list[float]
    task_spec: SimpleNamespace

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("task_spec"), name)

    @property
    def times(self) -> list[float]:
        return [each / self.number_per_run for each in self.raw_times]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def iqr(self) -> float:
        low, _, high = statistics.quantiles(self.times * 2, method="inclusive")
        return high - low

    def __repr__(self) -> str:
        (unit, scale), count = _unit(self.median), len(self.raw_times)
        title = ": ".join(filter(None, (self.label or self.stmt, self.sub_label)))
        lines = [
            title,
            *filter(None, [self.description]),
            f"  {'Median: ' * (count > 1)}{self.median / scale:.2f} {unit}",
        ]
        lines += [f"  IQR:    {self.iqr / scale:.2f} {unit}"] * (count > 3)
        return "\n".join([*lines, f"  {count} measurement{'s' * (count > 1)}, {self.number_per_run} runs each"])


class Timer:
    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        global_setup: str = "",
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
    ) -> None:
        names = {"torch": sys.modules["torch"], **(globals or {})}
        self._timer = timeit.Timer(dedent(stmt).strip(), dedent(setup).strip(), timer, names)
        self._spec = SimpleNamespace(
            stmt=stmt, label=label, sub_label=sub_label, description=description, env=env, num_threads=num_threads
        )

    def _time(self, number: int) -> float:
        threads = request("threads")
        request("setThreads", self._spec.num_threads)
        try:
            return self._timer.timeit(number)
        finally:
            request("setThreads", threads)

    def timeit(self, number: int = 1_000_000) -> Measurement:
        """One measurement of `number` runs, after a warm-up."""
        self._time(max(number // 100, 2))
        return Measurement(number, [self._time(number)], self._spec)

    def blocked_autorange(self, callback: Any = None, min_run_time: float = 0.2, **options: Any) -> Measurement:
        """Measures blocks of runs, each long enough to hide the timer's own cost, for `min_run_time` seconds."""
        number, times = 1, list[float]()
        self._time(2)
        while self._time(number) < min_run_time / 50:
            number *= 4
        while sum(times) < min_run_time:
            times.append(self._time(number))
            if callback:
                callback(number, times[-1])
        return Measurement(number, times, self._spec)

    adaptive_autorange = blocked_autorange


class Compare:
    """A table for each label, with a row for each sub-label and a column for each description."""

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results = list(results)

    def colorize(self, rowwise: bool = False) -> None:
        """The tables are plain text."""

    trim_significant_figures = highlight_warnings = colorize

    def _table(self, label: str | None) -> str:
        own = [each for each in self._results if each.label == label]
        unit, scale = _unit(min(each.median for each in own))
        columns = list(dict.fromkeys(each.description or "" for each in own))
        cells: dict[str, dict[str, str]] = {}
        for each in own:
            row = f"{each.sub_label or each.stmt} ({each.num_threads} threads)"
            cells.setdefault(row, {})[each.description or ""] = f"{each.median / scale:.1f}"
        rows = [["", *columns], *([row, *(found.get(name, "") for name in columns)] for row, found in cells.items())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  |  ".join(map(str.rjust, row, widths)) for row in rows)
        return "\n".join([f"[ {label or ''} ]", *lines, f"Times are in {unit}.", ""])

    def __str__(self) -> str:
        return "\n".join(map(self._table, dict.fromkeys(each.label for each in self._results)))

    def print(self) -> None:
        print(self)
