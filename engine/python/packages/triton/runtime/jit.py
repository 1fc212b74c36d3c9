from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from ..compiler.interpreter import Call, Source
from ..compiler.trace import is_tracing
from .compiled import CompiledKernel, describe

# Options of a launch that concern only NVIDIA's or AMD's hardware.
HINTS = frozenset(
    """num_stages num_ctas maxnreg enable_fp_fusion launch_cooperative_grid launch_pdl debug extern_libs waves_per_eu
    matrix_instr_nonkdim kpack allow_flush_denorm num_consumer_groups num_buffers_warp_spec sanitize_overflow""".split()
)

_MISSING: Any = inspect.Parameter.empty


class KernelInterface:
    arg_names: list[str]

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> Any:
        """Traces the kernel, and launches nothing."""
        return self.run(*args, grid=grid, warmup=True, **kwargs)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


class JITFunction(KernelInterface):
    def __init__(
        self, fn: Callable[..., Any], do_not_specialize: Iterable[int | str] | None = None, **hints: Any
    ) -> None:
        functools.update_wrapper(self, fn)
        self.fn = fn
        self.signature = inspect.signature(fn)
        self.arg_names = list(self.signature.parameters)
        self._source = Source(fn)
        general = set(do_not_specialize or ())
        self._parameters = [
            (name, each.default, "constexpr" in str(each.annotation), general.isdisjoint((at, name)))
            for at, (name, each) in enumerate(self.signature.parameters.items())
        ]
        self._compiled: dict[tuple[Any, ...], CompiledKernel] = {}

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
        values = list(args)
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

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
        num_warps = kwargs.get("num_warps") or 4
        values = self._bind(args, kwargs)
        slots: list[Any] = []
        key = tuple(
            [
                ("constant", type(value), _hashable(value)) if is_constant else describe(value, slots, specializes)
                for value, (_, _, is_constant, specializes) in zip(values, self._parameters, strict=True)
            ]
        )
        compiled = self._compiled.get((key, num_warps))
        if compiled is None:
            if num_warps & (num_warps - 1):
                raise ValueError(f"num_warps must be a power of two, but is {num_warps}")
            compiled = CompiledKernel(self._source, dict(zip(self.arg_names, key, strict=True)), num_warps)
            self._compiled[key, num_warps], compiled.run = compiled, self.run
        if not warmup:
            compiled.launch(grid(dict(zip(self.arg_names, values, strict=True))) if callable(grid) else grid, slots)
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
