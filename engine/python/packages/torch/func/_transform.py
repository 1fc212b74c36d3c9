"""What all transforms share: running the user's function at a level of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._link import change_mode, request, state
from .._sharing import before_use
from .._tensor import Tensor
from ..utils._pytree import TreeSpec, tree_flatten, tree_map

_running: list[Level] = []


class Level:
    def __init__(self, options: dict[str, Any]) -> None:
        self.kind = options["kind"]
        self.remote = request("beginTransform", options)

    def wrap(self, sources: Sequence[Tensor], tangents: Sequence[Tensor] | None = None) -> list[Tensor]:
        before_use([*sources, *(tangents or ())])
        return list(request("wrap", self.remote, sources, tangents))

    def has(self, tensor: Tensor) -> bool:
        return bool(request("hasTensor", self.remote, tensor))

    def take(self, how: str, tensors: Sequence[Tensor]) -> list[Any]:
        """`how` is "unwrap", "unbatch" or "tangentOf"."""
        return list(request("fromTransform", self.remote, how, tensors))

    def unwrap(self, tree: Any) -> Any:
        """The tree as the code outside sees it."""
        return tree_map(lambda leaf: self.take("unwrap", [leaf])[0] if isinstance(leaf, Tensor) else leaf, tree)


@contextmanager
def level(name: str, kind: str, **options: Any) -> Iterator[Level]:
    running = Level({"name": name, "kind": kind, **options})
    outer = change_mode(transforms=True, grad=kind == "reverse" or state.mode.settings.grad)
    succeeded = False
    _running.append(running)
    try:
        yield running
        succeeded = True
    finally:
        _running.remove(running)
        try:
            request("endTransform", running.remote, succeeded)
        finally:
            change_mode(transforms=outer.transforms, grad=outer.grad)


def float_leaves(name: str, role: str, tree: Any) -> tuple[list[Tensor], TreeSpec]:
    leaves, spec = tree_flatten(tree)
    for leaf in leaves or [None]:
        if not isinstance(leaf, Tensor) or not leaf.is_floating_point():
            found = leaf.dtype if isinstance(leaf, Tensor) else type(leaf)
            raise RuntimeError(f"{name}: expected {role} to be floating point tensors, got {found}")
    return leaves, spec


def split_aux(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"{name}: output of function f should be a tuple: (output, aux) if has_aux is True")
    return result if has_aux else (result, None)


def debug_unwrap(tensor: Tensor, *, recurse: bool = True) -> Tensor:
    """The tensor that the code outside the transforms has, to print it. A batch is its first dimension."""
    for running in reversed(_running):
        if running.has(tensor):
            tensor = running.take("unbatch" if running.kind == "batch" else "unwrap", [tensor])[0]
            if not recurse:
                break
    return tensor
