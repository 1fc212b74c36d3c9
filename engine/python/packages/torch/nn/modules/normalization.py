"""Normalization over the last dimensions, or over groups of channels."""

from __future__ import annotations

from typing import Any

from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F
from .. import init
from .layer import Layer, per_axis


def reset_affine(layer: Layer) -> None:
    if layer.weight is not None:
        init.ones_(layer.weight)
    if getattr(layer, "bias", None) is not None:
        init.zeros_(layer.bias)


class LayerNorm(layers.LayerNorm):
    def _build(self, given: dict[str, Any]) -> None:
        shape = self.normalized_shape = per_axis(given["normalized_shape"], 1)
        self._add_parameter("weight", given, *shape, wanted=self.elementwise_affine)
        self._add_parameter("bias", given, *shape, wanted=self.elementwise_affine and given["bias"])
        self.reset_parameters()

    reset_parameters = reset_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(layers.RMSNorm):
    def _build(self, given: dict[str, Any]) -> None:
        self.normalized_shape = per_axis(given["normalized_shape"], 1)
        self._add_parameter("weight", given, *self.normalized_shape, wanted=self.elementwise_affine)
        self.reset_parameters()

    reset_parameters = reset_affine

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(layers.GroupNorm):
    def _build(self, given: dict[str, Any]) -> None:
        if self.num_channels % self.num_groups:
            raise ValueError(f"num_channels ({self.num_channels}) must be divisible by num_groups ({self.num_groups})")
        self._add_parameter("weight", given, self.num_channels, wanted=self.affine)
        self._add_parameter("bias", given, self.num_channels, wanted=self.affine and given["bias"])
        self.reset_parameters()

    reset_parameters = reset_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
