from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any

from torch._calls import _describe
from torch._link import state

from ..compiler.interpreter import Call, Source
from ..compiler.trace import is_tracing
from .compiled import CompiledKernel, describe
from .shortcut import Shortcut

# Options of a launch that concern only NVIDIA's or AMD's hardware.
HINTS = frozenset(
    """num_stages num_ctas maxnreg enable_fp_fusion launch_cooperative_grid launch_pdl debug extern_libs waves_per_eu
    matrix_instr_nonkdim kpack allow_flush_denorm num_consumer_groups num_buffers_warp_spec sanitize_overflow""".split()
)

MOST_SHORTCUTS = 1024
_MISSING: Any = inspect.Parameter.empty


class KernelInterface:
    arg_names: list[str]
    is_checked: bool

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> Any:
        """Traces the kernel, and launches nothing."""
        return self.run(*args, grid=grid, warmup=True, **kwargs)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _own(default: Any) -> Any:
    """A shortcut tells floats apart by identity, and Python makes one object of a module's equal literals."""
    return default * 1.0 if type(default) is float else default


class JITFunction(KernelInterface):
    def __init__(
        self, fn: Callable[..., Any], do_not_specialize: Iterable[int | str] | None = None, **hints: Any
    ) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn
        self.signature = inspect.signature(fn)
        self.arg_names = list(self.signature.parameters)
        self._names = frozenset(self.arg_names)
        self._source = Source(fn)
        general = set(do_not_specialize or ())
        self._parameters = [
            (name, _own(each.default), "constexpr" in str(each.annotation), general.isdisjoint((at, name)))
            for at, (name, each) in enumerate(self.signature.parameters.items())
        ]
        self._compiled: dict[tuple[Any, ...], CompiledKernel] = {}
        self._shortcuts: dict[tuple[Any, ...], tuple[Shortcut, CompiledKernel]] = {}
        self.is_checked = os.environ.get("TRITON_INTERPRET") == "1"

    @property
    def src(self) -> str:
        return self._source.text[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            raise RuntimeError(f"{self.fn.__name__} is a kernel: launch it on a grid, as {self.fn.__name__}[grid](...)")
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Call(self._source).run(bound.arguments)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        values, kwargs = list(args), dict(kwargs)
        if len(values) > len(self._parameters):
            raise TypeError(f"{self.fn.__name__} takes {len(self._parameters)} arguments, but got {len(args)}")
        for name, default, _, _ in self._parameters[len(args) :]:
            if (value := kwargs.pop(name, default)) is _MISSING:
                raise TypeError(f"{self.fn.__name__} is missing the argument {name}")
            values.append(value)
        for name in kwargs.keys() - HINTS - {"num_warps"} if kwargs else ():
            fault = "got two values for" if name in self.arg_names else "has no parameter"
            raise TypeError(f"{self.fn.__name__} {fault} {name}")
        return values

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self.arg_names, args), **kwargs)
        if named.keys() >= self._names:
            return named
        return dict(zip(self.arg_names, self._bind(args, kwargs), strict=True))

    def _specialize(self, values: list[Any], num_warps: int, slots: list[Any]) -> CompiledKernel:
        key = tuple(
            ("constant", type(value), _hashable(value)) if is_constant else describe(value, slots, specializes)
            for value, (_, _, is_constant, specializes) in zip(values, self._parameters, strict=True)
        )
        compiled = self._compiled.get((key, num_warps))
        if compiled is None:
            if num_warps & (num_warps - 1):
                raise ValueError(f"num_warps must be a power of two, but is {num_warps}")
            compiled = CompiledKernel(self._source, dict(zip(self.arg_names, key, strict=True)), num_warps)
            self._compiled[key, num_warps], compiled.run = compiled, self.run
        return compiled

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
        if warmup:
            return self._specialize(self._bind(args, kwargs), kwargs.get("num_warps") or 4, [])
        if callable(grid):
            grid = grid(self._named(args, kwargs))
        key: list[Any] = [state.mode, len(args), len(kwargs), *kwargs]
        tensors: list[Any] = []
        floats: list[float] = []
        _describe((*args, *kwargs.values(), *grid), key, tensors, floats)
        known = self._shortcuts.get(frozen := tuple(key))
        if known and known[0].take(tensors, floats):
            return known[1]
        slots: list[Any] = []
        compiled = self._specialize(self._bind(args, kwargs), kwargs.get("num_warps") or 4, slots)
        call = compiled.launch(grid, slots, self.is_checked)
        repeats = not state.is_capturing and all(type(count) is int for count in grid)
        if call and repeats and (shortcut := Shortcut.between(key, tensors, floats, call)):
            if len(self._shortcuts) >= MOST_SHORTCUTS:
                self._shortcuts.clear()
            self._shortcuts[frozen] = shortcut, compiled
        return compiled


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Makes a kernel, or a function that kernels call."""
    return JITFunction(fn, **options) if fn else functools.partial(JITFunction, **options)


def constexpr_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Any Python function of constants can be called in a kernel here."""
    return fn


def cdiv(x: Any, y: Any) -> Any:
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


def set_allocator(allocator: Callable[..., Any]) -> None:
    """Tensor descriptors need no memory of their own here."""
