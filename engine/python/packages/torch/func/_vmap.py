"""`vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._tensor import Tensor
from ..generated.functions import cat
from ..random import fork_rng
from ..utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from ._transform import level


def _dims_of_leaves(name: str, dims: Any, tree: Any) -> list[int | None]:
    """One entry may stand for a whole subtree."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in _dims_of_leaves(name, dims[key], tree[key])]
    if isinstance(dims, (tuple, list)) and isinstance(tree, (tuple, list)) and len(dims) == len(tree):
        return [dim for pair in zip(dims, tree, strict=True) for dim in _dims_of_leaves(name, *pair)]
    raise ValueError(f"vmap: {name} is {dims}, which is not compatible with the structure of the values")


def _batch_first(leaf: Any, dim: int) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: got in_dim={dim} for an input of type {type(leaf)}: please use None as its in_dim")
    if not -leaf.ndim <= dim < leaf.ndim:
        raise ValueError(
            f"vmap: got in_dim={dim} for some input, but that input is a Tensor of dimensionality {leaf.ndim}"
        )
    return leaf.movedim(dim, 0) if dim else leaf


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Turns a function of one example into a function of a batch. Each operator runs once, for all examples."""
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"Only allowed values for randomness are 'error', 'different', or 'same'. Got {randomness}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size should be None or greater than 0. (got {chunk_size})")

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        dims = _dims_of_leaves("in_dims", in_dims, args)
        batches = {at: _batch_first(leaves[at], dim) for at, dim in enumerate(dims) if dim is not None}
        sizes = sorted(set(map(len, batches.values())))
        if len(sizes) != 1:
            raise ValueError(f"vmap: Expected one or more mapped tensors, all of the same size, got sizes {sizes}")

        def run(parts: list[Tensor]) -> tuple[list[Any], Any, list[int | None]]:
            with level("vmap", "batch", size=len(parts[0]), randomness=randomness) as batch:
                examples = dict(zip(batches, batch.wrap(parts), strict=True))
                output = func(
                    *tree_unflatten((examples.get(at, leaf) for at, leaf in enumerate(leaves)), spec), **kwargs
                )
                is_single = isinstance(output, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
                places = _dims_of_leaves("out_dims", out_dims[0] if is_single else out_dims, output)
                results, outline = tree_flatten(output)
                for at, (result, dim) in enumerate(zip(results, places, strict=True)):
                    if dim is not None and not isinstance(result, Tensor):
                        raise ValueError(f"vmap: the function must only return Tensors, got type {type(result)}")
                    if dim is None and isinstance(result, Tensor) and batch.has(result):
                        raise ValueError("vmap: a result with the out_dim None must be the same for all examples")
                    results[at] = batch.unwrap(result) if dim is None else batch.take("unbatch", [result])[0]
            return (
                [each.movedim(0, dim) if dim else each for each, dim in zip(results, places, strict=True)],
                outline,
                places,
            )

        if chunk_size is None or chunk_size >= sizes[0]:
            return tree_unflatten(*run(list(batches.values()))[:2])
        chunks = []
        for start in range(0, sizes[0], chunk_size):
            with fork_rng(enabled=randomness == "same" and start + chunk_size < sizes[0]):
                results, outline, places = run([each[start : start + chunk_size] for each in batches.values()])
            chunks.append(results)
        columns = zip(zip(*chunks, strict=True), places, strict=True)
        return tree_unflatten((column[0] if dim is None else cat(column, dim) for column, dim in columns), outline)

    return functools.wraps(func, updated=())(call)
