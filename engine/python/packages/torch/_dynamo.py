"""The private names of PyTorch's compiler that scripts use."""

# ruff: noqa: F401
from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from ._absent import absent
from ._link import post, request
from .compiler import (
    OptimizedModule,
    _Switches,
    allow_in_graph,
    assume_constant_result,
    compile_function,
    disable,
    is_compiling,
    list_backends,
    mark_dynamic,
    outside_graph,
    register_backend,
    reset,
)

__path__: list[str] = []
__getattr__ = absent(__name__)

maybe_mark_dynamic = mark_dynamic


class _Config(ModuleType):
    """Any setting can be made. Those for recompiles and for dynamic sizes have an effect."""

    suppress_errors = verbose = False
    cache_size_limit = recompile_limit = 8
    accumulated_recompile_limit = 256
    assume_static_by_default = automatic_dynamic_shapes = True
    fail_on_recompile_limit_hit = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("cache_size_limit", "recompile_limit"):
            vars(self).update(cache_size_limit=value, recompile_limit=value)
            post("setCompileLimits", {"recompile_limit": value})
        elif name == "accumulated_recompile_limit":
            post("setCompileLimits", {name: value})
        elif name in ("assume_static_by_default", "automatic_dynamic_shapes", "fail_on_recompile_limit_hit"):
            setattr(_Switches, name, value)


config = sys.modules[f"{__name__}.config"] = _Config(f"{__name__}.config")


def graph_break(msg: str = "graph_break() was called") -> None:
    with outside_graph(msg):
        pass


class ExplainOutput(NamedTuple):
    graph_count: int
    graph_break_count: int
    break_reasons: list[str]

    def __str__(self) -> str:
        reasons = "".join(f"\n  {reason}" for reason in self.break_reasons)
        return f"Graph Count: {self.graph_count}\nGraph Break Count: {self.graph_break_count}\nBreak Reasons:{reasons}"


def explain(f: Any) -> Callable[..., ExplainOutput]:
    """Gives a function that calls `f` once, compiled, and tells its graphs and why they break."""

    def call(*args: Any, **kwargs: Any) -> ExplainOutput:
        compiled: Any = compile_function(f.__call__, getattr(f, "__name__", type(f).__name__))
        result = compiled(*args, **kwargs)
        count, notices = request("describeGraphs", compiled._graphs.cache)
        del result
        reasons = [reason for kind, reason in notices if kind == "graph-break"]
        return ExplainOutput(count, len(reasons), reasons)

    return call
