"""Layers that learn the size of their input from their first call."""

from __future__ import annotations

from typing import Any

from ..._tensor import Tensor
from ..parameter import UninitializedParameter
from . import batchnorm, conv, linear
from .layer import Layer


class _Lazy(Layer):
    """It is made with no input features, and becomes its plain class at its first call."""

    _plain: type[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._plain.__init__(self, 0, *args, **kwargs)
        for name, param in self._parameters.items():
            if param is not None:
                self._parameters[name] = UninitializedParameter(device=param.device, dtype=param.dtype)
        self._arguments = (args, kwargs)
        self._first_call = self.register_forward_pre_hook(_Lazy._materialize)

    def reset_parameters(self) -> None:
        """There is nothing to fill yet."""

    def _materialize(self, inputs: tuple[Tensor, ...]) -> None:
        (args, kwargs), plain = self._arguments, self._plain
        axis = -1 if plain is linear.Linear else 1 if issubclass(plain, batchnorm._NormBase) else -self._rank - 1
        size = inputs[0].shape[axis]
        setattr(
            self, next(name for name in ("in_features", "in_channels", "num_features") if hasattr(self, name)), size
        )
        self._first_call.remove()
        del self._arguments, self._first_call
        self.__class__ = plain
        if self._parameters["weight"] is not None and not isinstance(self.weight, UninitializedParameter):
            return
        for name, made in plain(size, *args, **kwargs).state_dict().items():
            own = getattr(self, name)
            own.data = made.to(own)
            if isinstance(own, UninitializedParameter):
                own._become(type(own).__bases__[0])


def _lazy(plain: type[Layer]) -> Any:
    return type(f"Lazy{plain.__name__}", (_Lazy, plain), {"_plain": plain, "__module__": __name__})


LazyLinear = _lazy(linear.Linear)
LazyConv1d, LazyConv2d, LazyConv3d = map(_lazy, (conv.Conv1d, conv.Conv2d, conv.Conv3d))
LazyConvTranspose1d, LazyConvTranspose2d = map(_lazy, (conv.ConvTranspose1d, conv.ConvTranspose2d))
LazyConvTranspose3d = _lazy(conv.ConvTranspose3d)
LazyBatchNorm1d, LazyBatchNorm2d = map(_lazy, (batchnorm.BatchNorm1d, batchnorm.BatchNorm2d))
LazyBatchNorm3d = _lazy(batchnorm.BatchNorm3d)


def _lazy_instance_norm(plain: type[Layer]) -> Any:
    """Unlike the plain class, it is affine and tracks statistics unless told otherwise."""

    def init(
        self: Any,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        **kwargs: Any,
    ) -> None:
        _Lazy.__init__(self, eps, momentum, affine, track_running_stats, **kwargs)

    made = _lazy(plain)
    made.__init__ = init
    return made


LazyInstanceNorm1d, LazyInstanceNorm2d = map(_lazy_instance_norm, (batchnorm.InstanceNorm1d, batchnorm.InstanceNorm2d))
LazyInstanceNorm3d = _lazy_instance_norm(batchnorm.InstanceNorm3d)
