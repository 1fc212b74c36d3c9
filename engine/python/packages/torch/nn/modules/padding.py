"""Padding."""

from __future__ import annotations

from typing import Any

from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F
from .layer import Layer, per_axis


class _PadNd(Layer):
    _mode = "constant"
    padding: Any

    def _build(self, given: dict[str, Any]) -> None:
        self.padding = per_axis(self.padding, 2 * self._rank)
        self.value = given.get("value")

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ReflectionPadNd(_PadNd):
    _mode = "reflect"


class _ReplicationPadNd(_PadNd):
    _mode = "replicate"


class _CircularPadNd(_PadNd):
    _mode = "circular"


class ConstantPad1d(_PadNd, layers.ConstantPad1d):
    pass


class ConstantPad2d(_PadNd, layers.ConstantPad2d):
    pass


class ConstantPad3d(_PadNd, layers.ConstantPad3d):
    pass


class ZeroPad1d(_PadNd, layers.ZeroPad1d):
    pass


class ZeroPad2d(_PadNd, layers.ZeroPad2d):
    pass


class ZeroPad3d(_PadNd, layers.ZeroPad3d):
    pass


class ReflectionPad1d(_ReflectionPadNd, layers.ReflectionPad1d):
    pass


class ReflectionPad2d(_ReflectionPadNd, layers.ReflectionPad2d):
    pass


class ReflectionPad3d(_ReflectionPadNd, layers.ReflectionPad3d):
    pass


class ReplicationPad1d(_ReplicationPadNd, layers.ReplicationPad1d):
    pass


class ReplicationPad2d(_ReplicationPadNd, layers.ReplicationPad2d):
    pass


class ReplicationPad3d(_ReplicationPadNd, layers.ReplicationPad3d):
    pass


class CircularPad1d(_CircularPadNd, layers.CircularPad1d):
    pass


class CircularPad2d(_CircularPadNd, layers.CircularPad2d):
    pass


class CircularPad3d(_CircularPadNd, layers.CircularPad3d):
    pass
