from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, _link

from ..errors import CompilationError, OutOfResources
from ..testing import do_bench
from ..tools.tensor_descriptor import TensorDescriptor
from .compiled import MOST_THREADS
from .jit import HINTS, KernelInterface

# With more elements of one block than this, a GPU's thread runs out of registers, and its code takes long to build.
MOST_ELEMENTS = 64 * MOST_THREADS


@dataclass(eq=False)
class Config:
    kwargs: dict[str, Any]
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[[dict[str, Any]], None] | None = None

    def all_kwargs(self) -> dict[str, Any]:
        return {"num_warps": self.num_warps, "num_ctas": self.num_ctas, "num_stages": self.num_stages} | self.kwargs

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in (self.kwargs | self.all_kwargs()).items())


class _Wrapper(KernelInterface):
    def __init__(self, fn: Any) -> None:
        self.fn = fn
        self.arg_names = fn.arg_names
        self.is_checked = fn.is_checked
        self.__name__ = fn.__name__

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args, strict=False)) | dict(kwargs)


class Heuristics(_Wrapper):
    def __init__(self, fn: Any, values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        for name, compute in self.values.items():
            kwargs[name] = compute(self._named(args, kwargs))
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs)


class Autotuner(_Wrapper):
    """Times each config at the first launch for a key. The tensors are put back afterwards, so `restore_value` is implied."""

    def __init__(
        self,
        fn: Any,
        configs: Sequence[Config],
        key: Sequence[str],
        prune_configs_by: Mapping[str, Any] | None = None,
        reset_to_zero: Sequence[str] | None = None,
        **hints: Any,
    ) -> None:
        super().__init__(fn)
        self.configs = list(configs) or [Config({})]
        self.keys = key
        self.early_config_prune = (prune_configs_by or {}).get("early_config_prune")
        self.reset_to_zero = reset_to_zero or ()
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.best_config: Config | None = None
        self.configs_timings: dict[Config, float] = {}

    def _run(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any], grid: Any, warmup: bool) -> Any:
        if clashes := kwargs.keys() & config.kwargs.keys():
            raise ValueError(f"{self.__name__}: the configs set {', '.join(sorted(clashes))}, so the launch cannot")
        given = kwargs | config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(self._named(args, given))
        return self.fn.run(*args, grid=grid, warmup=warmup, **given)

    def _candidates(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> list[Config]:
        """Those that make different code and fit, the one with the smallest blocks first."""
        configs = (
            self.early_config_prune(self.configs, self._named(args, {}), **kwargs)
            if self.early_config_prune
            else self.configs
        )
        sizes: dict[Config, int] = {}
        seen = set()
        failure: Exception = OutOfResources(f"{self.__name__} has no config left to try")
        for config in configs:
            settings = repr(
                [item for item in config.all_kwargs().items() if item[0] in self.arg_names or item[0] not in HINTS]
            )
            if settings in seen:
                continue
            seen.add(settings)
            try:
                sizes[config] = self._run(config, args, kwargs, grid, True).largest_block
            except CompilationError as error:
                if "static assertion" not in str(error) and "has more than" not in str(error):
                    raise
                failure = error
        if not sizes:
            raise failure
        ordered = sorted(sizes, key=sizes.__getitem__)
        return ordered[:1] + [config for config in ordered[1:] if sizes[config] <= MOST_ELEMENTS]

    def _tune(
        self, candidates: list[Config], args: Sequence[Any], kwargs: dict[str, Any], grid: Any, tensors: list[Tensor]
    ) -> Config:
        with torch.no_grad():
            originals = [(tensor, tensor.clone(), tensor._version) for tensor in tensors]

        def restore() -> None:
            with torch.no_grad():
                for tensor, original, version in originals:
                    if tensor._version != version:
                        tensor.copy_(original)

        # Nothing waits between these launches, so a GPU builds their code side by side.
        for config in candidates:
            with suppress(OutOfResources):
                self._run(config, args, kwargs, grid, False)
            restore()
        self.configs_timings = {}
        for config in candidates:
            try:
                time = do_bench(partial(self._run, config, args, kwargs, grid, False), 5, 25, return_mode="median")
            except OutOfResources:
                time = math.inf
            self.configs_timings[config] = time
            restore()
        return min(candidates, key=self.configs_timings.__getitem__)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        named = self._named(args, kwargs)
        given = (value.base if isinstance(value, TensorDescriptor) else value for value in named.values())
        tensors = [value for value in given if isinstance(value, Tensor)]
        key = (*(named.get(name) for name in self.keys), *((tensor.dtype, tensor.device) for tensor in tensors))
        config = self.cache.get(key)
        if config is None:
            candidates = self._candidates(args, kwargs, grid)
            config = candidates[0]
            # A graph that is being recorded cannot be timed, and an emulated GPU or a checked run says nothing of speed.
            if not warmup and not _link.state.is_capturing:
                is_emulated = any(tensor.is_cuda for tensor in tensors) and _link.request("isSoftwareGpu")
                if len(candidates) > 1 and not is_emulated and not self.is_checked:
                    config = self._tune(candidates, args, kwargs, grid, tensors)
                self.cache[key] = config
                if os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
                    print(f"Triton autotuning for function {self.__name__}: best config selected: {config};")
            for name in () if warmup else self.reset_to_zero:
                named[name].detach().zero_()
        self.best_config = config
        return self._run(config, args, kwargs, grid, warmup)


def autotune(configs: Sequence[Config], key: Sequence[str], **options: Any) -> Callable[[Any], Autotuner]:
    return lambda fn: Autotuner(fn, configs, key, **options)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, values)
