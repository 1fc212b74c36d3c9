"""Layers that multiply by a matrix, or look up its rows."""

from __future__ import annotations

import math
from typing import Any

from ..._tensor import Tensor
from ...generated import layers
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .layer import Layer
from .module import Module


def reset_like_linear(weight: Tensor, bias: Tensor | None) -> None:
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in, _ = init._calculate_fan_in_and_fan_out(weight)
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        init.uniform_(bias, -bound, bound)


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(layers.Linear):
    """`input @ weight.T + bias`."""

    def _build(self, given: dict[str, Any]) -> None:
        self._add_parameter("weight", given, self.out_features, self.in_features)
        self._add_parameter("bias", given, self.out_features, wanted=given["bias"])
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_like_linear(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class NonDynamicallyQuantizableLinear(Linear):
    """A Linear whose weights its owner reads directly."""


class Bilinear(layers.Bilinear):
    def _build(self, given: dict[str, Any]) -> None:
        self._add_parameter("weight", given, self.out_features, self.in1_features, self.in2_features)
        self._add_parameter("bias", given, self.out_features, wanted=given["bias"])
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in1_features)
        for param in self.parameters():
            init.uniform_(param, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class _Table(Layer):
    weight: Parameter
    padding_idx: Any

    def _build(self, given: dict[str, Any]) -> None:
        shape = (self.num_embeddings, self.embedding_dim)
        if self.padding_idx is not None:
            if not -shape[0] <= self.padding_idx < shape[0]:
                raise AssertionError("Padding_idx must be within num_embeddings")
            self.padding_idx %= shape[0]
        if given["_weight"] is None:
            self._add_parameter("weight", given, *shape)
            self.reset_parameters()
        elif given["_weight"].shape != shape:
            raise AssertionError("Shape of weight does not match num_embeddings and embedding_dim")
        else:
            self.weight = Parameter(given["_weight"])
        self.weight.requires_grad_(not given.get("_freeze"))

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx].zero_()

    @classmethod
    def from_pretrained(cls: Any, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Any:
        return cls(*embeddings.shape, *args, _weight=embeddings, **kwargs).requires_grad_(not freeze)


class Embedding(_Table, layers.Embedding):
    """A table with one row for each index."""

    def forward(self, input: Tensor) -> Tensor:
        norm: tuple[Any, Any, Any] = (self.max_norm, self.norm_type, self.scale_grad_by_freq)
        return F.embedding(input, self.weight, self.padding_idx, *norm, self.sparse)


class EmbeddingBag(_Table, layers.EmbeddingBag):
    """Sums, averages or takes the maximum of each bag of rows."""

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        norm: tuple[Any, Any, Any] = (self.max_norm, self.norm_type, self.scale_grad_by_freq)
        rest: tuple[Any, ...] = (self.mode, self.sparse, per_sample_weights, self.include_last_offset, self.padding_idx)
        return F.embedding_bag(input, self.weight, offsets, *norm, *rest)
