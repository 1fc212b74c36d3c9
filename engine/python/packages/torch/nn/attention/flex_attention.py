"""Attention whose scores pass through a function, in one kernel that skips what a mask hides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from inspect import signature
from typing import Any, NamedTuple

from ..._absent import absent
from ..._calls import operator
from ..._formulas import Formula, trace
from ..._from_data import as_tensor
from ..._functions import arange, zeros
from ..._modes import get_default_device
from ..._tensor import Tensor
from ..._types import bool_, float32, float64, int32
from ..._types import device as Device
from ...func import vmap

__getattr__ = absent(__name__)

_mask_mod_signature = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
_score_mod_signature = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
_DEFAULT_SPARSE_BLOCK_SIZE = 128

_flex, _block_states, _block_table = map(operator, ("_flex_attention", "_block_states", "_block_table"))
_INDICES = [int32] * 4
_PARTIAL, _FULL = 1, 2


def _identity(score: Tensor, b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return score


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    return batch.new_ones((), dtype=bool_)


def and_masks(*mask_mods: _mask_mod_signature) -> _mask_mod_signature:
    return lambda b, h, q, kv: reduce(
        lambda so_far, each: so_far & each(b, h, q, kv), mask_mods, noop_mask(b, h, q, kv)
    )


def or_masks(*mask_mods: _mask_mod_signature) -> _mask_mod_signature:
    return lambda b, h, q, kv: reduce(
        lambda so_far, each: so_far | each(b, h, q, kv), mask_mods, ~noop_mask(b, h, q, kv)
    )


def _unset_mask(*at: Tensor) -> Tensor:
    raise RuntimeError("a BlockMask that was indexed has no mask_mod: assign one that adds the offset of its queries")


def _pair(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def _traced_mask(mask_mod: _mask_mod_signature, device: Device) -> Formula:
    return trace("mask_mod", lambda *at: [mask_mod(*at)], _INDICES, device)


def _counts(state: int, is_transposed: bool) -> Any:
    return property(lambda self: ((self._states.mT if is_transposed else self._states) == state).sum(-1).int())


def _indices(state: int, is_transposed: bool) -> Any:
    def indices(self: BlockMask) -> Tensor:
        states = self._states.mT if is_transposed else self._states
        return (states != state).int().argsort(dim=-1, stable=True).int()

    return property(indices)


class BlockMask:
    """Which blocks of the score matrix are hidden, partly visible or full."""

    kv_num_blocks, kv_indices = _counts(_PARTIAL, False), _indices(_PARTIAL, False)
    full_kv_num_blocks, full_kv_indices = _counts(_FULL, False), _indices(_FULL, False)
    q_num_blocks, q_indices = _counts(_PARTIAL, True), _indices(_PARTIAL, True)
    full_q_num_blocks, full_q_indices = _counts(_FULL, True), _indices(_FULL, True)

    def __init__(
        self, states: Tensor, seq_lengths: tuple[int, int], BLOCK_SIZE: tuple[int, int], mask_mod: _mask_mod_signature
    ) -> None:
        self._states, self.seq_lengths, self.BLOCK_SIZE, self.mask_mod = states, seq_lengths, BLOCK_SIZE, mask_mod
        self._tables = [_block_table(states), _block_table(states.mT)]

    @classmethod
    def from_kv_blocks(
        cls,
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None = None,
        full_kv_indices: Tensor | None = None,
        BLOCK_SIZE: int | Sequence[int] = _DEFAULT_SPARSE_BLOCK_SIZE,
        mask_mod: _mask_mod_signature | None = None,
        seq_lengths: Sequence[int] | None = None,
        compute_q_blocks: bool = True,
    ) -> BlockMask:
        """From the number of blocks that each row of blocks sees, and their positions."""
        sizes = _pair(BLOCK_SIZE)
        lengths = _pair(seq_lengths or (kv_indices.size(-2) * sizes[0], kv_indices.size(-1) * sizes[1]))

        def listed(counts: Tensor, indices: Tensor) -> Tensor:
            is_listed = arange(indices.size(-1), device=indices.device) < counts.unsqueeze(-1)
            none = zeros(*indices.shape[:-1], math.ceil(lengths[1] / sizes[1]), dtype=int32, device=indices.device)
            return none.scatter_add(-1, indices.long() * is_listed, is_listed.int()).clamp(max=1)

        states = listed(kv_num_blocks, kv_indices)
        if full_kv_num_blocks is not None and full_kv_indices is not None:
            states = states.maximum(listed(full_kv_num_blocks, full_kv_indices) * _FULL)
        return cls(states.reshape((1, 1, *states.shape)[-4:]), lengths, sizes, mask_mod or noop_mask)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._states.shape[:2], *self.seq_lengths)

    def __getitem__(self, index: Any) -> BlockMask:
        """Some of its batch, its heads and its rows of blocks. Positions then shift, so it needs a new `mask_mod`."""
        given, states = index if isinstance(index, tuple) else (index,), self._states
        if len(given) > 3:
            raise IndexError("BlockMask indexing supports batch, head, and Q-block dimensions")
        for dim, each in enumerate(given):
            chosen = each if isinstance(each, slice) else as_tensor(each, device=states.device).reshape(-1)
            states = states[(*[slice(None)] * dim, chosen)]
        rows, (length, keys) = states.size(2), self.seq_lengths
        last = given[2] if len(given) == 3 else slice(None)
        if isinstance(last, Tensor):
            length = rows * self.BLOCK_SIZE[0]
        else:
            starts = range(0, length, self.BLOCK_SIZE[0])
            kept = starts[last] if isinstance(last, slice) else [starts[last]]
            length = sum(min(self.BLOCK_SIZE[0], length - start) for start in kept)
        return BlockMask(states, (length, keys), self.BLOCK_SIZE, _unset_mask)

    def _adjust(self, new_q_len: int, new_kv_len: int) -> BlockMask:
        """Its upper left corner."""
        rows, columns = (
            -(-length // size) for length, size in zip((new_q_len, new_kv_len), self.BLOCK_SIZE, strict=True)
        )
        return BlockMask(self._states[:, :, :rows, :columns], (new_q_len, new_kv_len), self.BLOCK_SIZE, self.mask_mod)

    def numel(self) -> int:
        return math.prod(self.shape)

    def to_dense(self) -> Tensor:
        """For each block, 1 unless it is hidden."""
        return self._states.clamp(max=1)

    def sparsity(self) -> float:
        """The percentage of the blocks that are hidden."""
        return 100 * (1 - self.to_dense().sum().item() / self._states.numel())

    def to(self, device: Any) -> BlockMask:
        return BlockMask(self._states.to(device), self.seq_lengths, self.BLOCK_SIZE, self.mask_mod)

    def to_string(self, grid_size: int | Sequence[int] = (20, 20), limit: int = 4) -> str:
        """The first head's blocks, at most `grid_size` of them each way."""
        states = self._states[0, 0]
        down, across = (math.ceil(size / most) for size, most in zip(states.shape, _pair(grid_size), strict=True))
        return "\n".join("".join(" ░█"[state] * 2 for state in row) for row in states[::down, ::across].tolist())

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, sparsity={self.sparsity():.2f}%,\n{self.to_string()}\n)"


def create_block_mask(
    mask_mod: _mask_mod_signature,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | Sequence[int] = _DEFAULT_SPARSE_BLOCK_SIZE,
    _compile: bool = False,
) -> BlockMask:
    """A batch size or a count of heads that is None means the same mask for all. No dense mask is ever in memory."""
    place, sizes = _place(device), _pair(BLOCK_SIZE)
    number, tensors, numbers = _traced_mask(mask_mod, place)
    states = _block_states(number, [B or 1, H or 1, Q_LEN, KV_LEN, *sizes], tensors, numbers, place)
    return BlockMask(states, (Q_LEN, KV_LEN), sizes, mask_mod)


def _place(device: Any) -> Device:
    """As in PyTorch, a mask is on the accelerator unless it says otherwise."""
    from ...cuda import is_available

    return Device(device) if device is not None else Device("cuda") if is_available() else get_default_device()


def create_mask(
    mod_fn: Callable[..., Tensor], B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: Any = None
) -> Tensor:
    """The dense mask of a `mask_mod` or a `score_mod`, [B, H, Q_LEN, KV_LEN]."""
    required = [each for each in signature(mod_fn).parameters.values() if each.default is each.empty]
    mapped = mod_fn
    if len(required) == 5:
        mapped = lambda b, *rest: ~mod_fn(b.new_zeros((), dtype=float32), b, *rest).isneginf()
    for at in (3, 2, 1, 0):
        mapped = vmap(mapped, tuple(0 if other == at else None for other in range(4)))
    return mapped(*(arange(size, device=_place(device)) for size in (B or 1, H or 1, Q_LEN, KV_LEN)))


# They tune Inductor's kernels, and change nothing here.
FlexKernelOptions = dict[str, Any]


class AuxRequest(NamedTuple):
    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    lse: Tensor | None = None
    max_scores: Tensor | None = None


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: _score_mod_signature | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Each argument of `score_mod` is one element: the score, and the batch, the head, the query and the key."""
    if return_aux and return_aux.max_scores:
        raise NotImplementedError("Brazier's flex_attention gives no max_scores")
    dtypes = [float64 if query.dtype is float64 else float32, *_INDICES]
    scores = trace("score_mod", lambda *args: [(score_mod or _identity)(*args)], dtypes, query.device)
    masks, tables, sizes = Formula(-1, [], []), [], []
    if block_mask is not None:
        masks, tables = _traced_mask(block_mask.mask_mod, query.device), block_mask._tables
        sizes = [*block_mask.seq_lengths, *block_mask.BLOCK_SIZE]
    tensors, numbers = [*scores.tensors, *tables, *masks.tensors], [*scores.numbers, *masks.numbers]
    output, lse = _flex(query, key, value, scale, enable_gqa, scores.number, tensors, numbers, masks.number, sizes)
    if return_aux is not None:
        return output, AuxOutput(lse if return_aux.lse else None)
    return (output, lse) if return_lse else output
