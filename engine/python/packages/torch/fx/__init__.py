"""The graphs that a back end of `torch.compile` gets."""

from typing import Any

from .._absent import absent
from .graph import Graph
from .graph_module import GraphModule
from .interpreter import Interpreter
from .node import Node, map_arg

__all__ = ["Graph", "GraphModule", "Interpreter", "Node", "map_arg", "wrap"]
__getattr__ = absent(__name__)


def wrap(function: Any) -> Any:
    """Nothing is traced symbolically, so there is nothing to keep a function from."""
    return function
