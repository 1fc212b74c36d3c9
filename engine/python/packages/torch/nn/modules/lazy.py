"""Layers that learn the size of their input from their first call."""

from __future__ import annotations

from typing import Any

from ..._tensor import Tensor
from ..parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from . import batchnorm, conv, linear
from .layer import Layer


class LazyModuleMixin:
    """Its `initialize_parameters` gets the arguments of the first call, and then it becomes `cls_to_become`."""

    cls_to_become: type[Any] | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._first_call = self.register_forward_pre_hook(LazyModuleMixin._infer_parameters, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"initialize_parameters is not implemented for {type(self).__name__}")

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))

    def _infer_parameters(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.initialize_parameters(*args, **kwargs)
        if self.has_uninitialized_params():
            raise RuntimeError(f"module {type(self).__name__} has not been fully initialized")
        self._first_call.remove()
        del self._first_call
        if self.cls_to_become:
            self.__class__ = self.cls_to_become


class _Lazy(LazyModuleMixin, Layer):
    """It is made with no input features."""

    cls_to_become: type[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name, param in self._parameters.items():
            if param is not None:
                self._parameters[name] = UninitializedParameter(device=param.device, dtype=param.dtype)
        for name in ("running_mean", "running_var"):
            if (buffer := self._buffers.get(name)) is not None:
                self._buffers[name] = UninitializedBuffer(device=buffer.device, dtype=buffer.dtype)
        self._arguments = (args, kwargs)

    def reset_parameters(self) -> None:
        """There is nothing to fill yet."""

    def initialize_parameters(self, input: Tensor, *rest: Any, **options: Any) -> None:
        (args, kwargs), plain = vars(self).pop("_arguments"), self.cls_to_become
        axis = -1 if plain is linear.Linear else 1 if issubclass(plain, batchnorm._NormBase) else -self._rank - 1
        size = input.shape[axis]
        setattr(
            self, next(name for name in ("in_features", "in_channels", "num_features") if hasattr(self, name)), size
        )
        if not self.has_uninitialized_params():
            return
        for name, made in plain(size, *args, **kwargs).state_dict().items():
            if is_lazy(own := getattr(self, name)):
                own.materialize(made.shape)
                own.data.copy_(made)


def _lazy(plain: type[Layer]) -> Any:
    return type(f"Lazy{plain.__name__}", (_Lazy, plain), {"cls_to_become": plain, "__module__": __name__})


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
