"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..._from_data import tensor
from ..._tensor import Tensor
from ...generated.functions import cat, stack
from .. import functional as F


class PackedSequence(NamedTuple):
    """The rows of each step in turn, longest sequence first, and how many each step has."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        data = self.data.to(*args, **kwargs)
        order, places = (None if each is None else each.to(data.device) for each in self[2:])
        return PackedSequence(data, self.batch_sizes, order, places)

    def cuda(self) -> PackedSequence:
        return self.to("cuda")

    def cpu(self) -> PackedSequence:
        return self.to("cpu")


def _padded(rows: Tensor, length: int, value: float, side: str = "right") -> Tensor:
    extra = length - len(rows)
    return F.pad(rows, [0, 0] * (rows.ndim - 1) + ([0, extra] if side == "right" else [extra, 0]), value=value)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    listed = list(sequences)
    if not listed:
        raise RuntimeError("received an empty list of sequences")
    longest = max(map(len, listed))
    return stack([_padded(each, longest, padding_value, padding_side) for each in listed], 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    sizes = [int(each) for each in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]
    steps = input.transpose(0, 1) if batch_first else input
    if len(sizes) != steps.shape[1]:
        raise RuntimeError(f"Expected `len(lengths)` to be equal to batch_size, but got {len(sizes)}")
    if min(sizes) <= 0 or max(sizes) > len(steps):
        raise RuntimeError(f"Length of all samples has to be greater than 0, and at most {len(steps)}")
    order = places = None
    if not enforce_sorted:
        order = tensor(sorted(range(len(sizes)), key=lambda at: -sizes[at]), device=input.device)
        steps, places = steps.index_select(1, order), order.argsort()
    elif sizes != sorted(sizes, reverse=True):
        raise RuntimeError("`lengths` array must be sorted in decreasing order when `enforce_sorted` is True.")
    counts = [sum(size > step for size in sizes) for step in range(max(sizes))]
    rows = cat([step[:count] for step, count in zip(steps.unbind(0), counts, strict=False)])
    return PackedSequence(rows, tensor(counts, device="cpu"), order, places)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    counts = sequence.batch_sizes.tolist()
    if total_length is not None and total_length < len(counts):
        raise ValueError(f"Expected total_length to be at least the length of the longest sequence, {len(counts)}")
    steps = stack([_padded(step, counts[0], padding_value) for step in sequence.data.split(counts)])
    steps = _padded(steps, total_length or len(counts), padding_value)
    lengths = tensor([sum(count > at for count in counts) for at in range(counts[0])], device="cpu")
    if sequence.unsorted_indices is not None:
        steps, lengths = steps.index_select(1, sequence.unsorted_indices), lengths[sequence.unsorted_indices.cpu()]
    return steps.transpose(0, 1) if batch_first else steps, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), map(len, sequences), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()
