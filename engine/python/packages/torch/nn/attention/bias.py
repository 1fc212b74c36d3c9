"""Causal masks for queries and keys of different lengths, to pass as `attn_mask`."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from ..._functions import ones
from ..._tensor import Tensor
from ..._types import bool_
from ..functional import scaled_dot_product_attention


class CausalVariant(IntEnum):
    UPPER_LEFT = 1
    LOWER_RIGHT = 2


class CausalBias:
    """The corner of the variant's name is on the mask's diagonal."""

    def __init__(self, variant: CausalVariant, seq_len_q: int, seq_len_kv: int) -> None:
        self.variant, self.seq_len_q, self.seq_len_kv = variant, seq_len_q, seq_len_kv
        self._shift = seq_len_kv - seq_len_q if variant is CausalVariant.LOWER_RIGHT else 0

    def _materialize(self, device: Any = None) -> Tensor:
        return ones(self.seq_len_q, self.seq_len_kv, dtype=bool_, device=device).tril(self._shift)

    @staticmethod
    def _attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: CausalBias,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        if is_causal:
            raise ValueError("CausalBias should not be used with causal=True")
        mask = attn_mask._materialize(query.device) if attn_mask._shift else None
        return scaled_dot_product_attention(query, key, value, mask, dropout_p, mask is None, **options)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return cls._attend(*args, **kwargs or {}) if func is scaled_dot_product_attention else NotImplemented

    def __repr__(self) -> str:
        return repr(self._materialize())


def causal_upper_left(seq_len_q: int, seq_len_kv: int, /) -> CausalBias:
    return CausalBias(CausalVariant.UPPER_LEFT, seq_len_q, seq_len_kv)


def causal_lower_right(seq_len_q: int, seq_len_kv: int, /) -> CausalBias:
    return CausalBias(CausalVariant.LOWER_RIGHT, seq_len_q, seq_len_kv)
