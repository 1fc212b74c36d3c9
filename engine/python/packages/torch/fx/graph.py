"""Nodes in the order in which they run."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from .._absent import absent
from .node import Argument, Node, Target, name_of

__getattr__ = absent(__name__)

OPS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
_RESERVED = frozenset((*keyword.kwlist, *dir(builtins), "self", "torch", "operator"))

Args = tuple[Argument, ...] | None
Kwargs = dict[str, Argument] | None


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._names = set(_RESERVED)
        self._repeats: Counter[str] = Counter()
        # Gives the index of the next new node.
        self._place: Callable[[], int] = self._nodes.__len__

    @property
    def nodes(self) -> list[Node]:
        """A copy, so that a loop over it may add and erase nodes."""
        return list(self._nodes)

    def find_nodes(self, *, op: str, target: Target | None = None) -> list[Node]:
        return [node for node in self._nodes if node.op == op and target in (None, node.target)]

    def _new_name(self, hint: str) -> str:
        name = base = re.sub(r"\W|^(?=\d)", "_", hint)
        while name in self._names:
            self._repeats[base] += 1
            name = f"{base}_{self._repeats[base]}"
        self._names.add(name)
        return name

    def create_node(
        self, op: str, target: Target, args: Args = None, kwargs: Kwargs = None, name: str | None = None
    ) -> Node:
        if op not in OPS:
            raise ValueError(f"A node's op is one of {', '.join(OPS)}, not {op!r}")
        hint = name or (target if isinstance(target, str) else name_of(target).rpartition(".")[2])
        node = Node(self, self._new_name(hint), op, target, args or (), kwargs or {})
        self._nodes.insert(self._place(), node)
        return node

    def placeholder(self, name: str) -> Node:
        return self.create_node("placeholder", name)

    def get_attr(self, qualified_name: str) -> Node:
        return self.create_node("get_attr", qualified_name)

    def call_function(self, the_function: Callable[..., Any], args: Args = None, kwargs: Kwargs = None) -> Node:
        return self.create_node("call_function", the_function, args, kwargs)

    def call_method(self, method_name: str, args: Args = None, kwargs: Kwargs = None) -> Node:
        return self.create_node("call_method", method_name, args, kwargs)

    def call_module(self, module_name: str, args: Args = None, kwargs: Kwargs = None) -> Node:
        return self.create_node("call_module", module_name, args, kwargs)

    def output(self, result: Argument) -> Node:
        return self.create_node("output", "output", (result,))

    def _insert_at(self, place: Callable[[], int]) -> AbstractContextManager[None]:
        """As in PyTorch, it takes effect at once, and `with` undoes it."""
        outer, self._place = self._place, place

        @contextmanager
        def undo() -> Iterator[None]:
            try:
                yield
            finally:
                self._place = outer

        return undo()

    def inserting_before(self, n: Node | None = None) -> AbstractContextManager[None]:
        return self._insert_at(lambda: self._nodes.index(n) if n else 0)

    def inserting_after(self, n: Node | None = None) -> AbstractContextManager[None]:
        return self._insert_at(lambda: self._nodes.index(n) + 1 if n else len(self._nodes))

    def erase_node(self, to_erase: Node) -> None:
        if to_erase.users:
            raise RuntimeError(f"The node {to_erase} cannot be erased, since {list(to_erase.users)} use it")
        self._nodes.remove(to_erase)
        to_erase.args, to_erase.kwargs = (), {}

    def eliminate_dead_code(self) -> bool:
        count = len(self._nodes)
        for node in reversed(self.nodes):
            if not node.users and not node.is_impure():
                self.erase_node(node)
        return len(self._nodes) < count

    def lint(self) -> None:
        seen: set[Node] = set()
        for node in self._nodes:
            if early := [each for each in node.all_input_nodes if each not in seen]:
                raise RuntimeError(f"The node {node} uses {early[0]} before it is defined")
            if callable(node.target) != (node.op == "call_function"):
                raise ValueError(f"The node {node} is a {node.op}, and cannot have the target {node.target!r}")
            seen.add(node)

    def print_tabular(self) -> None:
        rows = [("opcode", "name", "target", "args", "kwargs")]
        rows += [(n.op, n.name, name_of(n.target), str(n.args), str(n.kwargs)) for n in self._nodes]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self._nodes)])

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Brazier does not have torch.fx.Graph.{name}")
