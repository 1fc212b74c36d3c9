"""Sobol's sequence, from SciPy. Scrambled, it has other points than PyTorch's for the same seed."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Self
from warnings import catch_warnings

from ._from_data import tensor
from ._tensor import Tensor
from ._types import defaults
from .generated.functions import randint


class SobolEngine:
    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        chosen = int(randint(2**31, (), device="cpu")) if scramble and seed is None else seed
        self._points = import_module("scipy.stats.qmc").Sobol(dimension, scramble=scramble, seed=chosen)

    num_generated = property(lambda self: self._points.num_generated)

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: Any = None) -> Tensor:
        # SciPy advises a power of two.
        with catch_warnings(action="ignore", category=UserWarning):
            points = tensor(self._points.random(n), dtype or defaults.dtype)
        return points if out is None else out.resize_as_(points).copy_(points)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: Any = None) -> Tensor:
        if (total := self.num_generated + 2**m) & (total - 1):
            raise ValueError(f"Sobol points are balanced in powers of 2, but these would make {total}")
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        self._points.reset()
        return self

    def fast_forward(self, n: int) -> Self:
        self._points.fast_forward(n)
        return self
