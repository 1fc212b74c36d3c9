"""A graph as a module."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .._absent import absent
from ..nn.modules.module import Module
from .graph import Graph
from .node import Node, map_arg, name_of

__getattr__ = absent(__name__)


def _expression(node: Node) -> str:
    args = [*map(repr, node.args), *(f"{key}={each!r}" for key, each in node.kwargs.items())]
    if node.target is operator.getitem:
        return f"{args[0]}[{args[1]}]"
    if node.op == "call_method":
        return f"{args[0]}.{node.target}({', '.join(args[1:])})"
    if node.op == "get_attr":
        return f"self.{node.target}"
    return f"{'self.' if node.op == 'call_module' else ''}{name_of(node.target)}({', '.join(args)})"


def _code_of(nodes: list[Node]) -> str:
    names = ["self", *(node.name for node in nodes if node.op == "placeholder")]
    lines = [
        f"return {node.args[0]!r}" if node.op == "output" else f"{node} = {_expression(node)}"
        for node in nodes
        if node.op != "placeholder"
    ]
    return "\n    ".join([f"def forward({', '.join(names)}):", *lines]) + "\n"


def perform(root: Module, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op == "call_function":
        return target(*args, **kwargs)
    if op == "call_method":
        return getattr(args[0], target)(*args[1:], **kwargs)
    found = operator.attrgetter(target)(root)
    return found if op == "get_attr" else found(*args, **kwargs)


def last_uses(nodes: list[Node]) -> dict[Node, list[Node]]:
    """For each node, those whose values can be freed once it has run."""
    freed: dict[Node, list[Node]] = {node: [] for node in nodes}
    for value, user in {each: node for node in nodes for each in (node, *node.all_input_nodes)}.items():
        freed[user].append(value)
    return freed


class GraphModule(Module):
    """It runs its graph as that was at the last `recompile`."""

    def __init__(self, root: Module, graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        for table in ("_parameters", "_buffers", "_modules"):
            getattr(self, table).update(getattr(root, table))
        self.training = root.training
        self.meta: dict[str, Any] = {}
        self._class_name = class_name
        self.graph = graph

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        self._graph = graph
        self.recompile()

    def recompile(self) -> None:
        nodes = self._graph.nodes
        freed = last_uses(nodes)
        self.code = _code_of(nodes)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._steps = [(n, n.op, n.target, (n.args, n.kwargs), freed[n]) for n in nodes if n.op != "placeholder"]

    def forward(self, *args: Any) -> Any:
        if len(args) != len(self._inputs):
            raise TypeError(f"forward() takes {len(self._inputs)} arguments, but got {len(args)}")
        values = dict(zip(self._inputs, args, strict=True))
        value_of: Callable[[Node], Any] = values.__getitem__
        for node, op, target, arguments, freed in self._steps:
            if op == "output":
                return map_arg(arguments[0][0], value_of)
            values[node] = perform(self, op, target, *map_arg(arguments, value_of))
            for each in freed:
                del values[each]
        return None

    def print_readable(self, print_output: bool = True, **style: Any) -> str:
        text = "\n    ".join([f"class {self._class_name}(torch.nn.Module):", *self.code.splitlines()])
        if print_output:
            print(text)
        return text

    def __str__(self) -> str:
        return f"{self!r}\n\n{self.code}"
