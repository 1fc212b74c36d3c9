"""Runs a graph node by node, with a method to override for each step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .graph_module import GraphModule, last_uses, perform
from .node import Node, Target, map_arg

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Interpreter:
    def __init__(self, module: GraphModule, garbage_collect_values: bool = True) -> None:
        self.module, self.graph = module, module.graph
        self.garbage_collect_values = garbage_collect_values
        self.env: dict[Node, Any] = {}

    def run(self, *args: Any) -> Any:
        self.env = {}
        self.args_iter: Iterator[Any] = iter(args)
        for node, freed in last_uses(self.graph.nodes).items():
            self.env[node] = self.run_node(node)
            if node.op == "output":
                return self.env[node]
            for each in freed if self.garbage_collect_values else ():
                del self.env[each]
        return None

    def run_node(self, n: Node) -> Any:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return map_arg(n.args, self.env.__getitem__), map_arg(n.kwargs, self.env.__getitem__)

    def placeholder(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        for value in self.args_iter:
            return value
        raise RuntimeError(f"run() got no argument for {target}")

    def get_attr(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return perform(self.module, "get_attr", target, args, kwargs)

    def call_function(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return perform(self.module, "call_function", target, args, kwargs)

    def call_method(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return perform(self.module, "call_method", target, args, kwargs)

    def call_module(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return perform(self.module, "call_module", target, args, kwargs)

    def output(self, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return args[0]
