"""Nested tuples, lists and dicts, as a flat list of leaves and a structure."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class TreeSpec(NamedTuple):
    """`kind` is None for a leaf."""

    kind: type | None
    keys: tuple[Any, ...] | None = None
    children: tuple[TreeSpec, ...] = ()


def _visit(node: Any, leaves: list[Any]) -> TreeSpec:
    kind = type(node)
    if kind in (dict, OrderedDict):
        return TreeSpec(kind, tuple(node), tuple(_visit(child, leaves) for child in node.values()))
    if kind in (list, tuple) or (isinstance(node, tuple) and hasattr(node, "_fields")):
        return TreeSpec(kind, None, tuple(_visit(child, leaves) for child in node))
    leaves.append(node)
    return TreeSpec(None)


def tree_flatten(tree: Any) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves)


def _build(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    if spec.kind is None:
        return next(leaves)
    children = [_build(child, leaves) for child in spec.children]
    if spec.keys is not None:
        return spec.kind(zip(spec.keys, children, strict=True))
    return spec.kind(*children) if hasattr(spec.kind, "_fields") else spec.kind(children)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    return _build(treespec, iter(leaves))


def tree_leaves(tree: Any) -> list[Any]:
    return tree_flatten(tree)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    leaves, spec = tree_flatten(tree)
    return tree_unflatten(map(func, leaves, *map(tree_leaves, rests)), spec)
