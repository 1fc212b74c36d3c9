"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F
from .layer import Layer, per_axis
from .linear import reset_like_linear

_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_TRANSPOSED = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)


class _ConvNd(Layer):
    transposed = False

    def _build(self, given: dict[str, Any]) -> None:
        for name in ("kernel_size", "stride", "padding", "dilation", "output_padding"):
            value = given.get(name, 0)
            setattr(self, name, value if isinstance(value, str) else per_axis(value, self._rank))
        for name in ("in_channels", "out_channels"):
            if self.groups <= 0 or given[name] % self.groups:
                raise ValueError(f"{name} must be divisible by groups")
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"Invalid padding string {self.padding!r}, should be 'same' or 'valid'")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError("padding='same' is not supported for strided convolutions")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if self.padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, but got padding_mode='{self.padding_mode}'")
        rows, columns = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        self._add_parameter("weight", given, rows, columns // self.groups, *self.kernel_size)
        self._add_parameter("bias", given, self.out_channels, wanted=given["bias"])
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_like_linear(self.weight, self.bias)

    def _pads(self) -> list[int]:
        """As `F.pad` takes them."""
        if not isinstance(self.padding, str):
            return [pad for pad in reversed(self.padding) for _ in range(2)]
        reaches = [(size - 1) * step for size, step in zip(self.kernel_size, self.dilation, strict=True)]
        totals = reversed(reaches) if self.padding == "same" else [0] * self._rank
        return [pad for total in totals for pad in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._pads(), self.padding_mode), 0
        return _CONVOLUTIONS[self._rank - 1](input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        extras = []
        for axis in range(-self._rank, 0):
            reach = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            least = (input.shape[axis] - 1) * self.stride[axis] - 2 * self.padding[axis] + reach
            if not 0 <= output_size[axis] - least < self.stride[axis]:
                most = least + self.stride[axis] - 1
                raise ValueError(f"requested an output size of {output_size[axis]}, but {least} to {most} are valid")
            extras.append(output_size[axis] - least)
        return extras

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        convolve = _TRANSPOSED[self._rank - 1]
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class Conv1d(_ConvNd, layers.Conv1d):
    pass


class Conv2d(_ConvNd, layers.Conv2d):
    pass


class Conv3d(_ConvNd, layers.Conv3d):
    pass


class ConvTranspose1d(_ConvTransposeNd, layers.ConvTranspose1d):
    pass


class ConvTranspose2d(_ConvTransposeNd, layers.ConvTranspose2d):
    pass


class ConvTranspose3d(_ConvTransposeNd, layers.ConvTranspose3d):
    pass
