"""Clipping, reparametrizing, and sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._absent import absent, also_at
from ..._tensor import Tensor
from ...generated.functions import cat
from ...random import fork_rng
from . import rnn
from ._norms import SpectralNorm, WeightNorm, remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from .clip_grad import clip_grad_norm, clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from .fusion import fuse_conv_bn_eval, fuse_conv_bn_weights, fuse_linear_bn_eval, fuse_linear_bn_weights

__all__ = [
    "SpectralNorm",
    "WeightNorm",
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "convert_conv2d_weight_memory_format",
    "convert_conv3d_weight_memory_format",
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
    "get_total_norm",
    "parameters_to_vector",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
__getattr__ = absent(__name__)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([param.reshape(-1) for param in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    start = 0
    for param in parameters:
        param.data = vec[start : start + param.numel()].view_as(param).data
        start += param.numel()


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Makes a module, and leaves the random numbers that follow as they were."""
    with fork_rng():
        return module_cls(*args, **kwargs)


def _converter(rank: int) -> Any:
    def convert(module: Any, memory_format: Any) -> Any:
        for layer in module.modules():
            if hasattr(layer, "out_channels") and getattr(layer, "_rank", None) == rank:
                layer.weight.data = layer.weight.data.contiguous(memory_format=memory_format)
        return module

    return convert


convert_conv2d_weight_memory_format, convert_conv3d_weight_memory_format = _converter(2), _converter(3)

also_at(__name__, "convert_parameters", "spectral_norm", "weight_norm")
