"""Attention within each of several sequences that lie one after the other."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._functions import arange
from ..._tensor import Tensor
from ...generated.functions import searchsorted
from .flex_attention import create_block_mask, flex_attention


class AuxRequest(NamedTuple):
    lse: bool = False


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor,
    max_q: int,
    max_k: int,
    *,
    return_aux: AuxRequest | None = None,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    enable_gqa: bool = False,
) -> Any:
    """The tensors are [tokens, heads, features]. A window counts keys before and after a query, and -1 is all."""
    queries, keys = (arange(len(each), device=each.device) for each in (query, key))
    of_query = searchsorted(cu_seq_q.long(), queries, right=True)
    of_key = searchsorted(cu_seq_k.long(), keys, right=True)
    # A sequence's last query is level with its last key.
    level = queries + (cu_seq_k - cu_seq_q)[of_query.clamp_max(len(cu_seq_q) - 1)]
    before, after = (max_q + max_k if size < 0 else size for size in window_size)

    def is_shown(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (of_query[i] == of_key[j]) & (j >= level[i] - before) & (j <= level[i] + after)

    mask = create_block_mask(is_shown, None, None, len(query), len(key), query.device)
    q, k, v = (each.transpose(0, 1)[None] for each in (query, key, value))
    out, lse = flex_attention(q, k, v, block_mask=mask, scale=scale, enable_gqa=enable_gqa, return_lse=True)
    return (out[0].transpose(0, 1), lse[0]) if return_aux and return_aux.lse else out[0].transpose(0, 1)


def varlen_attn_out(out: Tensor, *args: Any, **kwargs: Any) -> Any:
    found = varlen_attn(*args, **kwargs)
    return (out.copy_(found[0]), found[1]) if isinstance(found, tuple) else out.copy_(found)
