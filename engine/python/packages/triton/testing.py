"""Timing kernels, and tables and plots of their speed."""

from __future__ import annotations

import csv
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from brazier import playground
from torch import _link

# Waiting for a GPU takes far longer than a small kernel, so one sample is the mean of a batch. It takes this
# many times as long as one call with its wait, within these milliseconds.
BATCH_WAITS = 20
SHORTEST_BATCH, LONGEST_BATCH = 5, 50
LEAST_SAMPLES = 3

# The samples of the last `do_bench`, which `perf_report` shows.
_latest_times: list[float] = []


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that one call takes, the device's work included. `warmup` and `rep` are times too."""
    summaries = {"min": min, "max": max, "mean": statistics.fmean, "median": statistics.median, "all": list}
    if return_mode not in summaries:
        raise ValueError(f"return_mode must be one of {', '.join(summaries)}")
    cleared = list(grad_to_none or ())

    def batch(count: int) -> float:
        _link.request("synchronizeAll")
        start = time.perf_counter()
        for _ in range(count):
            for tensor in cleared:
                tensor.grad = None
            fn()
        _link.request("synchronizeAll")
        return (time.perf_counter() - start) * 1000

    # The first call builds the kernels.
    batch(1)
    count, spent, wanted = 1, 0.0, max(SHORTEST_BATCH, min(BATCH_WAITS * batch(1), LONGEST_BATCH))
    while (last := batch(count)) < wanted or (spent := spent + last) < warmup:
        count *= 2 if last < wanted else 1
    times = sorted(batch(count) / count for _ in range(max(LEAST_SAMPLES, int(rep / last))))
    _latest_times[:] = times
    if quantiles is None:
        return summaries[return_mode](times)  # type: ignore[operator]
    found = []
    for quantile in quantiles:
        at, share = divmod(quantile * (len(times) - 1), 1)
        found.append(times[int(at)] + share * (times[min(int(at) + 1, len(times) - 1)] - times[int(at)]))
    return found[0] if len(found) == 1 else found


def do_bench_cudagraph(fn: Callable[[], Any], rep: float = 20, **options: Any) -> Any:
    return do_bench(fn, rep=rep, **options)


def assert_close(x: Any, y: Any, atol: float | None = None, rtol: float | None = None, err_msg: str = "") -> None:
    got, wanted = (torch.as_tensor(each).detach().cpu().double() for each in (x, y))
    torch.testing.assert_close(got, wanted, atol=1e-2 if atol is None else atol, rtol=rtol or 0, msg=err_msg or None)


@dataclass
class Benchmark:
    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


class Mark:
    def __init__(self, fn: Callable[..., Any], benchmarks: Benchmark | Sequence[Benchmark]) -> None:
        self.fn = fn
        self.benchmarks = benchmarks

    def _measure(self, bench: Benchmark, extra: dict[str, Any]) -> list[dict[str, Any]]:
        rows = []
        has_panels = sys.platform == "emscripten" and playground.has_helper("addTimes")
        label = bench.xlabel or bench.x_names[0]
        for x in bench.x_vals:
            point = dict(
                zip(bench.x_names, x if isinstance(x, (list, tuple)) else [x] * len(bench.x_names), strict=True)
            )
            size, figures = point[bench.x_names[0]], {}
            is_drawn = has_panels and isinstance(size, (int, float))
            for line, name in zip(bench.line_vals, bench.line_names, strict=True):
                _latest_times.clear()
                result = self.fn(**point, **{bench.line_arg: line}, **bench.args, **extra)
                # A result may come with its least and its greatest value.
                figures[name] = float(result[0] if isinstance(result, (list, tuple)) else result)
                if is_drawn and _latest_times:
                    playground.call_helper(
                        "addTimes", bench.plot_name, name, _latest_times, {"size": size, "sizeLabel": label}
                    )
            if is_drawn:
                playground.plot(
                    bench.plot_name,
                    size,
                    figures,
                    x_label=label,
                    y_label=bench.ylabel,
                    log_x=bench.x_log,
                    log_y=bench.y_log,
                )
            rows.append(point | figures)
        if has_panels:
            playground.table(f"{bench.plot_name}, {bench.ylabel}".removesuffix(", "), rows)
        return rows

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        **kwargs: Any,
    ) -> Any:
        """In the playground the times and the table go to Benchmarks, and the figures to Charts. `return_df` gives the rows, as dicts."""
        is_one = isinstance(self.benchmarks, Benchmark)
        tables = []
        for bench in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            tables.append(rows := self._measure(bench, kwargs))
            cells = [
                list(rows[0]),
                *([f"{v:.6g}" if isinstance(v, float) else str(v) for v in row.values()] for row in rows),
            ]
            if print_data:
                widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
                print(f"{bench.plot_name}:", *("  ".join(map(str.rjust, line, widths)) for line in cells), sep="\n")
            if save_path:
                os.makedirs(save_path, exist_ok=True)
                with open(os.path.join(save_path, f"{bench.plot_name}.csv"), "w", newline="") as file:
                    csv.writer(file).writerows(cells)
        return None if not return_df else tables[0] if is_one else tables


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    return lambda fn: Mark(fn, benchmarks)
