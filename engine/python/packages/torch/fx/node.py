"""One step of a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._absent import absent

if TYPE_CHECKING:
    from .graph import Graph

__getattr__ = absent(__name__)

Argument = Any
Target = Callable[..., Any] | str


def map_arg(a: Argument, fn: Callable[[Node], Argument]) -> Argument:
    """Applies `fn` to each node in nested arguments."""
    if isinstance(a, Node):
        return fn(a)
    if isinstance(a, (tuple, list)):
        return (tuple if isinstance(a, tuple) else list)(map_arg(each, fn) for each in a)
    if isinstance(a, slice):
        return slice(*map_arg((a.start, a.stop, a.step), fn))
    return {key: map_arg(each, fn) for key, each in a.items()} if isinstance(a, dict) else a


def name_of(target: Target) -> str:
    if isinstance(target, str):
        return target
    module = (getattr(target, "__module__", None) or "").removeprefix("_")
    return f"{module}.{getattr(target, '__name__', type(target).__name__)}".lstrip(".")


class Node:
    def __init__(
        self, graph: Graph, name: str, op: str, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.graph, self.name, self.op, self.target = graph, name, op, target
        self.meta: dict[str, Any] = {}
        self.users: dict[Node, None] = {}
        self.all_input_nodes: list[Node] = []
        self._take(args, kwargs)

    def _take(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for node in self.all_input_nodes:
            del node.users[self]
        self._args, self._kwargs = tuple(args), dict(kwargs)
        found: dict[Node, None] = {}
        map_arg((args, kwargs), found.setdefault)
        self.all_input_nodes = list(found)
        for node in found:
            node.users[self] = None

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        self._take(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(self._kwargs)

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Any]) -> None:
        self._take(self._args, kwargs)

    def update_arg(self, idx: int, arg: Argument) -> None:
        args = list(self._args)
        args[idx] = arg
        self.args = tuple(args)

    def update_kwarg(self, key: str, arg: Argument) -> None:
        self.kwargs = {**self._kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Node) -> None:
        self._take(*map_arg((self._args, self._kwargs), lambda node: new_input if node is old_input else node))

    def replace_all_uses_with(
        self, replace_with: Node, delete_user_cb: Callable[[Node], bool] = lambda user: True
    ) -> list[Node]:
        changed = [user for user in self.users if delete_user_cb(user)]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self) -> bool:
        """Whether it must run even if nothing uses its result."""
        name = name_of(self.target)
        writes = (name.endswith("_") and not name.endswith("__")) or self._kwargs.get("inplace") is True
        return self.op in ("placeholder", "output") or writes or bool(self.meta.get("has_effect"))

    def format_node(self) -> str:
        if self.op == "output":
            return f"return {self._args[0]}"
        head = f"%{self.name} : [num_users={len(self.users)}] = {self.op}[target={name_of(self.target)}]"
        if self.op in ("placeholder", "get_attr"):
            return head
        args, kwargs = map_arg((self._args, self._kwargs), lambda node: _Text(f"%{node}"))
        return f"{head}(args = {args}, kwargs = {{{', '.join(f'{key}: {each!r}' for key, each in kwargs.items())}}})"

    def __repr__(self) -> str:
        return self.name


class _Text(str):
    __slots__ = ()
    __repr__ = str.__str__
