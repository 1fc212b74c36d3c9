"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F
from .layer import Layer, per_axis


class _Pool(Layer):
    def _function(self, name: str) -> Any:
        return getattr(F, f"{name}{self._rank}d")


class _Strided(_Pool):
    stride: Any

    def _build(self, given: dict[str, Any]) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def _spell_out(self) -> None:
        for name in ("kernel_size", "stride", "padding"):
            setattr(self, name, per_axis(getattr(self, name), self._rank))


class _MaxPoolNd(_Strided):
    def forward(self, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return self._function("max_pool")(input, *window, self.ceil_mode, self.return_indices)


class _MaxUnpoolNd(_Strided):
    def _build(self, given: dict[str, Any]) -> None:
        super()._build(given)
        self._spell_out()

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Any:
        return self._function("max_unpool")(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _AvgPoolNd(_Strided):
    def _build(self, given: dict[str, Any]) -> None:
        super()._build(given)
        if self._rank == 1:
            self._spell_out()

    def forward(self, input: Tensor) -> Any:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)
        return self._function("avg_pool")(input, *window, *([self.divisor_override] if self._rank > 1 else []))


class _LPPoolNd(_Pool):
    def forward(self, input: Tensor) -> Any:
        return self._function("lp_pool")(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class _AdaptiveAvgPoolNd(_Pool):
    def forward(self, input: Tensor) -> Any:
        return self._function("adaptive_avg_pool")(input, self.output_size)


class _AdaptiveMaxPoolNd(_Pool):
    def forward(self, input: Tensor) -> Any:
        return self._function("adaptive_max_pool")(input, self.output_size, self.return_indices)


class MaxPool1d(_MaxPoolNd, layers.MaxPool1d):
    pass


class MaxPool2d(_MaxPoolNd, layers.MaxPool2d):
    pass


class MaxPool3d(_MaxPoolNd, layers.MaxPool3d):
    pass


class MaxUnpool1d(_MaxUnpoolNd, layers.MaxUnpool1d):
    pass


class MaxUnpool2d(_MaxUnpoolNd, layers.MaxUnpool2d):
    pass


class MaxUnpool3d(_MaxUnpoolNd, layers.MaxUnpool3d):
    pass


class AvgPool1d(_AvgPoolNd, layers.AvgPool1d):
    pass


class AvgPool2d(_AvgPoolNd, layers.AvgPool2d):
    pass


class AvgPool3d(_AvgPoolNd, layers.AvgPool3d):
    pass


class LPPool1d(_LPPoolNd, layers.LPPool1d):
    pass


class LPPool2d(_LPPoolNd, layers.LPPool2d):
    pass


class LPPool3d(_LPPoolNd, layers.LPPool3d):
    pass


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, layers.AdaptiveAvgPool1d):
    pass


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, layers.AdaptiveAvgPool2d):
    pass


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, layers.AdaptiveAvgPool3d):
    pass


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, layers.AdaptiveMaxPool1d):
    pass


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, layers.AdaptiveMaxPool2d):
    pass


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, layers.AdaptiveMaxPool3d):
    pass
