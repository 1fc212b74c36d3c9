"""Max pooling over windows that start at pseudo-random places."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._functions import arange, rand
from .._tensor import Tensor


def _each(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * rank


def fractional_max_pool(rank: int, gives_indices: bool) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        if output_size is None and output_ratio is None:
            raise ValueError(f"fractional_max_pool{rank}d requires specifying either an output_size or an output_ratio")
        sizes, planes = input.shape[-rank:], input.shape[:-rank]
        if output_size is None:
            output_size = [int(size * ratio) for size, ratio in zip(sizes, _each(output_ratio, rank), strict=True)]
        counts, kernels = _each(output_size, rank), _each(kernel_size, rank)
        drawn = (
            rand(*planes, rank, dtype=input.dtype, device=input.device) if _random_samples is None else _random_samples
        )
        # With two axes, PyTorch's first sample is for the width.
        samples = drawn.reshape(-1, rank).unbind(1)[:: -1 if rank == 2 else 1]
        # For each plane, the flat positions of each window's elements.
        places = arange(1, device=input.device).view(1, 1, 1)
        for size, count, kernel, sample in zip(sizes, counts, kernels, samples, strict=True):
            if count + kernel - 1 > size:
                raise RuntimeError(f"a kernel of {kernel} and an output of {count} do not fit a size of {size}")
            pitch = (size - kernel) / max(count - 1, 1)
            starts = ((arange(count, device=input.device) + sample[:, None]) * pitch).long() - (
                sample[:, None] * pitch
            ).long()
            starts[:, -1] = size - kernel
            along = starts[:, None, :, None, None] + arange(kernel, device=input.device)
            places = (places[:, :, None, :, None] * size + along).flatten(1, 2).flatten(2)
        values, best = input.reshape(len(places), -1).gather(1, places.flatten(1)).view(places.shape).max(2)
        results = [each.reshape(*planes, *counts) for each in (values, places.gather(2, best[..., None]))]
        return tuple(results) if gives_indices or return_indices else results[0]

    return pool
