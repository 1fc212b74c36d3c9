"""Attention whose scores and mask are functions of the user's, in one kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from ..._absent import absent
from ..._functions import arange
from ..._link import engine_device, has_gpu, request
from ..._programs import Source
from ..._sharing import before_use
from ..._tensor import Tensor
from ..._types import bool_, int32
from ...func import vmap

__getattr__ = absent(__name__)

Mod = Callable[..., Any]
_score_mod_signature = _mask_mod_signature = Mod


def _source(function: Mod, count: int) -> Source:
    source = Source(function, (None,) * count, {})
    source.leaves = [Tensor] * count
    return source


def _device(given: Any) -> str:
    return engine_device(given or ("cuda" if has_gpu() else "cpu"))


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    return batch.new_ones((), dtype=bool_)


def and_masks(*mask_mods: Mod) -> Mod:
    return lambda *at: reduce(Tensor.logical_and, (each(*at) for each in mask_mods), noop_mask(*at))


def or_masks(*mask_mods: Mod) -> Mod:
    return lambda *at: reduce(Tensor.logical_or, (each(*at) for each in mask_mods), ~noop_mask(*at))


class BlockMask:
    """Which blocks of the score matrix are hidden, partly visible or full. `create_block_mask` makes one."""

    def __init__(self, mask_mod: Mod, shape: tuple[int, ...], device: Any, block: Any) -> None:
        self.mask_mod, self.shape, self.seq_lengths = mask_mod, shape, shape[2:]
        self.BLOCK_SIZE = (block, block) if isinstance(block, int) else tuple(block)
        self._source = _source(mask_mod, 4)
        self._remote = request("blockMask", self._source.remote, shape, _device(device), block)

    def to(self, device: Any) -> BlockMask:
        return BlockMask(self.mask_mod, self.shape, device, self.BLOCK_SIZE)

    def sparsity(self) -> float:
        """The percentage of blocks that are skipped."""
        return float(request("sparsityOf", self._remote))


def create_block_mask(
    mask_mod: Mod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: Any = 128,
    _compile: bool = False,
) -> BlockMask:
    """A batch size or a count of heads that is None means the same mask for all."""
    return BlockMask(mask_mod, (B or 1, H or 1, Q_LEN, KV_LEN), device, BLOCK_SIZE)


def create_mask(mod_fn: Mod, B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: Any = None) -> Any:
    """The dense mask, as `scaled_dot_product_attention` takes it."""
    for axis in (3, 2, 1, 0):
        mod_fn = vmap(mod_fn, tuple(0 if other == axis else None for other in range(4)))
    return mod_fn(*(arange(size or 1, dtype=int32, device=_device(device)) for size in (B, H, Q_LEN, KV_LEN)))


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
) -> Any:
    """`score_mod(score, b, h, q_idx, kv_idx)` gives each score. The blocks that `block_mask` hides are skipped."""
    before_use([query, key, value])
    scores, options = (
        score_mod and _source(score_mod, 5),
        {"scale": scale, "enable_gqa": enable_gqa, "return_lse": return_lse},
    )
    found = request(
        "flexAttention", [query, key, value], scores and scores.remote, block_mask and block_mask._remote, options
    )
    return tuple(found) if return_lse else found
