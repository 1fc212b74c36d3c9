"""Layers that few programs use."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ..._tensor import Tensor
from ...generated.functions import cat
from .. import functional as F
from .container import ModuleList, Sequential
from .linear import Linear
from .module import Module


class FractionalMaxPool2d(Module):
    _pool = staticmethod(F.fractional_max_pool2d)

    def __init__(
        self,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{type(self).__name__} takes either output_size or output_ratio")
        self.kernel_size, self.output_size, self.output_ratio = kernel_size, output_size, output_ratio
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        return self._pool(
            input, self.kernel_size, self.output_size, self.output_ratio, self.return_indices, self._random_samples
        )


class FractionalMaxPool3d(FractionalMaxPool2d):
    _pool = staticmethod(F.fractional_max_pool3d)


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax whose rarer classes lie in clusters, each behind a narrower projection."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, [*cutoffs, n_classes]
        if not cutoffs or any(low >= high for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError("cutoffs must rise, and lie between 1 and n_classes - 1")
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head = Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**depth)
            self.tail.append(
                Sequential(
                    *(Linear(*sizes, False, device, dtype) for sizes in ((in_features, width), (width, high - low)))
                )
            )

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if target_.min() < 0 or target_.max() >= self.n_classes:
            raise RuntimeError(f"Target values should be in [0, {self.n_classes - 1}]")
        inputs, targets = input_.reshape(-1, self.in_features), target_.reshape(-1)
        output, heads = inputs.new_zeros(len(targets)), targets.clone()
        for cluster, (low, high) in enumerate(pairwise(self.cutoffs)):
            (rows,) = ((targets >= low) & (targets < high)).nonzero(as_tuple=True)
            if len(rows):
                heads[rows] = self.shortlist_size + cluster
                within = self.tail[cluster](inputs[rows]).log_softmax(1).gather(1, targets[rows, None] - low)
                output = output.index_copy(0, rows, within[:, 0])
        output = output + self.head(inputs).log_softmax(1).gather(1, heads[:, None])[:, 0]
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        own, *clusters = self.head(input).log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        return cat(
            [own, *(tail(input).log_softmax(1) + each for tail, each in zip(self.tail, clusters, strict=True))], 1
        )

    def predict(self, input: Tensor) -> Tensor:
        return self.log_prob(input).argmax(1)
