"""Layers that change a shape."""

from __future__ import annotations

from typing import Any

from ..._tensor import Tensor
from ...generated import layers


class Flatten(layers.Flatten):
    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(layers.Unflatten):
    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class Upsample(layers.Upsample):
    def _build(self, given: dict[str, Any]) -> None:
        factor = given["scale_factor"]
        self.scale_factor = tuple(map(float, factor)) if isinstance(factor, (tuple, list)) else factor and float(factor)


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
