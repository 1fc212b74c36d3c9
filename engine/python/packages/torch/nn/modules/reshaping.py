"""Layers that change a shape."""

from __future__ import annotations

from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F


class Flatten(layers.Flatten):
    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(layers.Unflatten):
    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class UpsamplingNearest2d(layers.UpsamplingNearest2d):
    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, "nearest")


class UpsamplingBilinear2d(layers.UpsamplingBilinear2d):
    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, "bilinear", True)
