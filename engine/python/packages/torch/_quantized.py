"""Tensors of integers that stand for floats. They can be made and looked at; quantized layers are `torch.ao`'s."""

from __future__ import annotations

from typing import Any

from . import _types
from ._tensor import Tensor
from .nn import functional
from .overrides import plain_subclasses

_STORED = {_types.qint8: _types.int8, _types.quint8: _types.uint8}


class QuantizedTensor(Tensor):
    is_quantized = True
    _dtype: Any
    _scale: Any
    _zero_point: Any
    _axis: int | None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{func.__name__} takes no quantized tensor in Brazier: dequantize() it first")

    @property
    def dtype(self) -> Any:
        return self._dtype

    def int_repr(self) -> Tensor:
        with plain_subclasses():
            return self.clone()

    def dequantize(self) -> Tensor:
        scale, zero_point = (_along(each, self._axis, self) for each in (self._scale, self._zero_point))
        return (self.int_repr().float() - zero_point) * scale

    def qscheme(self) -> Any:
        return _types.per_tensor_affine if self._axis is None else _types.per_channel_affine

    def _setting(self, value: Any, per_channel: bool) -> Any:
        if per_channel == (self._axis is None):
            raise RuntimeError(f"the tensor is quantized as {self.qscheme()}")
        return value

    def q_scale(self) -> float:
        return self._setting(self._scale, False)

    def q_zero_point(self) -> int:
        return self._setting(self._zero_point, False)

    def q_per_channel_scales(self) -> Tensor:
        return self._setting(self._scale, True)

    def q_per_channel_zero_points(self) -> Tensor:
        return self._setting(self._zero_point, True)

    def q_per_channel_axis(self) -> int:
        return self._setting(self._axis, True)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise NotImplementedError("a quantized tensor cannot be saved in Brazier: save its int_repr() and its scale")

    def __repr__(self) -> str:
        return f"{repr(self.dequantize())[:-1]}, dtype={self.dtype}, quantization_scheme={self.qscheme()})"


def _along(value: Any, axis: int | None, like: Tensor) -> Any:
    if axis is None:
        return value
    return value.to(like.device, _types.float32).view([-1 if dim == axis else 1 for dim in range(like.ndim)])


def _quantize(input: Tensor, scale: Any, zero_point: Any, axis: int | None, dtype: Any) -> Tensor:
    if dtype not in _STORED or input.dtype is not _types.float32:
        raise RuntimeError(f"Brazier quantizes float32 to qint8 or quint8, not {input.dtype} to {dtype}")
    limits = _types.iinfo(_STORED[dtype])
    levels = (input.detach() * (1 / _along(scale, axis, input))).round() + _along(zero_point, axis, input)
    made = levels.clamp(limits.min, limits.max).to(_STORED[dtype])._become(QuantizedTensor)
    made._dtype, made._scale, made._zero_point, made._axis = dtype, scale, zero_point, axis
    return made


def quantize_per_tensor(input: Tensor, scale: Any, zero_point: Any, dtype: Any) -> Tensor:
    return _quantize(input, float(scale), int(zero_point), None, dtype)


def quantize_per_channel(input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: Any) -> Tensor:
    if not scales.shape == zero_points.shape == (input.size(axis),):
        raise RuntimeError(f"there must be a scale and a zero point for each of the {input.size(axis)} channels")
    return _quantize(input, scales.cpu().double(), zero_points.long(), axis % input.ndim, dtype)


def _max_pool(pool: Any) -> Any:
    def quantized(
        input: Any, kernel_size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> Tensor:
        largest = pool(input.dequantize(), kernel_size, stride or kernel_size, padding, dilation, ceil_mode=ceil_mode)
        return quantize_per_tensor(largest, input.q_scale(), input.q_zero_point(), input.dtype)

    return quantized


quantized_max_pool1d, quantized_max_pool2d = _max_pool(functional.max_pool1d), _max_pool(functional.max_pool2d)


def quantized_batch_norm(
    input: Any,
    weight: Any,
    bias: Any,
    mean: Tensor,
    var: Tensor,
    eps: float,
    output_scale: float,
    output_zero_point: int,
) -> Tensor:
    normal = functional.batch_norm(input.dequantize(), mean, var, weight, bias, False, 0.0, eps)
    return quantize_per_tensor(normal, output_scale, output_zero_point, input.dtype)
