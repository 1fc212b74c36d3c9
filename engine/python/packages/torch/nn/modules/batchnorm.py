"""Normalization over a batch, or over each instance, with running statistics."""

from __future__ import annotations

from typing import Any

from ..._from_data import tensor
from ..._functions import empty
from ..._tensor import Tensor
from ..._types import int64
from ...generated import layers
from .. import functional as F
from .layer import Layer, check_rank
from .module import Module
from .normalization import reset_affine


class _NormBase(Layer):
    # What `affine` and `track_running_stats` are unless they are given.
    _usually = True

    def _build(self, given: dict[str, Any]) -> None:
        for name in ("affine", "track_running_stats"):
            setattr(self, name, self._usually if given[name] is None else given[name])
        self._add_parameter("weight", given, self.num_features, wanted=self.affine)
        self._add_parameter("bias", given, self.num_features, wanted=self.affine and given["bias"])
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            self.register_buffer(name, None)
        if self.track_running_stats:
            self.running_mean = empty(self.num_features, device=given["device"], dtype=given["dtype"])
            self.running_var = self.running_mean.new_empty(self.num_features)
            self.num_batches_tracked = tensor(0, int64, given["device"])
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_affine(self)


class _BatchNorm(_NormBase, layers._BatchNorm):
    def _check_input_dim(self, input: Tensor) -> None:
        if self._rank:
            check_rank(self, input, (2, 3) if self._rank == 1 else (self._rank + 2,))

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum = self.momentum
        if self.training and self.track_running_stats and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            momentum = 1 / float(self.num_batches_tracked) if momentum is None else momentum
        mean, var = (
            (self.running_mean, self.running_var) if self.track_running_stats or not self.training else (None, None)
        )
        uses_batch = self.training or mean is None
        return F.batch_norm(input, mean, var, self.weight, self.bias, uses_batch, momentum or 0.0, self.eps)


class _InstanceNorm(_NormBase, layers._InstanceNorm):
    _usually = False

    def forward(self, input: Tensor) -> Tensor:
        check_rank(self, input, (self._rank + 1, self._rank + 2))
        if input.ndim == self._rank + 1:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        uses_input = self.training or not self.track_running_stats
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        return F.instance_norm(input, *state, uses_input, self.momentum or 0.0, self.eps)


class SyncBatchNorm(_BatchNorm):
    """With one process, it is a batch norm of any rank."""

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        return module


class BatchNorm1d(_BatchNorm):
    _rank = 1


class BatchNorm2d(_BatchNorm):
    _rank = 2


class BatchNorm3d(_BatchNorm):
    _rank = 3


class InstanceNorm1d(_InstanceNorm):
    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    _rank = 3
