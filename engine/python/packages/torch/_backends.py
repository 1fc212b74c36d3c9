"""A function as the back end of `compile`. `engine/python/services/backends.ts` hands it each graph."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import getitem
from typing import Any

from ._calls import operator
from ._link import Function, Remote, change_mode, request, state
from ._tensor import Tensor
from ._types import device
from .fx import Graph, GraphModule, Node
from .nn.modules.module import Module

Backend = Callable[[GraphModule, list[Any]], Callable[..., Any]]
Numbers = list[list[str]]

MOST_GRAPHS = 256
_NUMBER_TYPES = {"bool": bool, "int": int, "float": float}


def set_modes(**modes: Any) -> None:
    """A node that changes the grad mode, autocast or the allowed kinds of attention for those after it."""
    change_mode(**modes)


def _modes_of(call: dict[str, Any]) -> dict[str, Any]:
    settings = call["settings"]
    autocast, attention = settings.get("autocast") or {}, settings.get("attention")
    return {"grad": call["grad"], "autocast": tuple(autocast.items()), "attention": attention and tuple(attention)}


def _number(kind: str, text: str) -> Any:
    return _NUMBER_TYPES[kind](text)


def _inner(name: str, remote: Remote) -> Callable[..., Any]:
    """A step of the engine's that no public function takes alone."""

    def call(**kwargs: Any) -> Any:
        return request("callInner", remote, kwargs)

    call.__name__ = name.rpartition(".")[2]
    return call


def _add_call(graph: Graph, call: dict[str, Any], args: list[Any], kwargs: dict[str, Any]) -> Node:
    if call["inner"]:
        return graph.call_function(_inner(call["target"], call["inner"]), (), kwargs)
    if kwargs.get("device"):
        kwargs["device"] = device("cuda" if kwargs["device"] == "webgpu" else kwargs["device"])
    if kwargs.get("dtype"):
        kwargs["dtype"] = getattr(sys.modules["torch"], kwargs["dtype"])
    name = call["target"]
    target = operator(f".{name}" if call["isMethod"] else name)
    # Where Python has a function of its own around the operator, that one takes other arguments.
    if call["isMethod"] and getattr(Tensor, name, None) is target and args:
        return graph.call_method(name, tuple(args), kwargs)
    return graph.call_function(target, tuple(args), kwargs)


def _module_of(description: dict[str, Any], numbers: Numbers, lifted: list[int]) -> GraphModule:
    """The numbers at the places `lifted` become arguments, after the tensors."""
    graph = Graph()
    values = {name: [graph.placeholder(name)] for name, _ in description["inputs"]}
    placeholders = {place: graph.placeholder("number") for place in lifted}

    def resolve(arg: Any) -> Any:
        if not isinstance(arg, dict):
            return [resolve(each) for each in arg] if isinstance(arg, list) else arg
        if "number" in arg:
            return placeholders.get(arg["number"]) or _number(*numbers[arg["number"]])
        return values[arg["node"]][arg["index"]]

    def change(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        if changed := {name: value for name, value in new.items() if old[name] != value}:
            graph.call_function(set_modes, (), changed).meta["has_effect"] = True
        return new

    first = modes = _modes_of(description["calls"][0])
    for call in description["calls"]:
        modes = change(modes, _modes_of(call))
        node = _add_call(
            graph, call, resolve(call["args"]), {key: resolve(each) for key, each in call["kwargs"].items()}
        )
        node.meta["has_effect"] = call["hasEffect"]
        count = call["listLength"]
        values[call["name"]] = (
            [node] if count is None else [graph.call_function(getitem, (node, i)) for i in range(count)]
        )
    change(modes, first)
    graph.output(tuple(resolve(description["outputs"])))
    return GraphModule(Module(), graph)


@contextmanager
def _outside_capture(modes: dict[str, Any]) -> Iterator[None]:
    outer = state.is_capturing, state.known_sites, state.sites
    state.is_capturing, state.known_sites = False, None
    change_mode(**modes)
    try:
        yield
    finally:
        state.is_capturing, state.known_sites, state.sites = outer


class _Compiled:
    """What the back end made of one graph. A number that has changed between calls is an argument from then on."""

    def __init__(self, description: dict[str, Any], numbers: Numbers) -> None:
        self.description, self.numbers = description, numbers
        self.modes = _modes_of(description["calls"][0])
        self.lifted: list[int] = []
        self.function: Callable[..., Any] | None = None

    def arguments(self, inputs: list[Tensor], numbers: Numbers) -> list[Any]:
        return [*inputs, *(_number(*numbers[place]) for place in self.lifted)]

    def prepare(self, backend: Backend, inputs: list[Tensor], numbers: Numbers) -> None:
        changed = {place for place, number in enumerate(numbers) if number != self.numbers[place]}
        if self.function and changed.issubset(self.lifted):
            return
        self.function, self.lifted = None, sorted(changed.union(self.lifted))
        # A back end may try the graph on its examples, which must not write to the real inputs.
        examples = [
            tensor.detach().clone().requires_grad_(tensor.requires_grad) if is_written else tensor
            for tensor, (_, is_written) in zip(inputs, self.description["inputs"], strict=True)
        ]
        with _outside_capture(self.modes):
            function = backend(_module_of(self.description, numbers, self.lifted), self.arguments(examples, numbers))
        if not callable(function):
            raise TypeError(f"A back end must return a function, but returned {type(function).__name__}")
        self.function = function

    def run(self, inputs: list[Tensor], numbers: Numbers) -> list[Any]:
        assert self.function
        with _outside_capture(self.modes):
            outputs = self.function(*self.arguments(inputs, numbers))
        if not isinstance(outputs, (tuple, list)):
            raise TypeError(
                f"A back end's function must return a tuple, as its graph does, not {type(outputs).__name__}"
            )
        return list(outputs)


def backend_cache(name: str, backend: Backend) -> Remote:
    graphs: dict[int, _Compiled] = {}

    def prepare(number: int, graph: Remote, inputs: list[Tensor], numbers: Numbers) -> None:
        # The one that was used last stands last.
        known = number in graphs
        graphs[number] = graphs.pop(number) if known else _Compiled(request("describeSegment", graph), numbers)
        if len(graphs) > MOST_GRAPHS:
            del graphs[next(iter(graphs))]
        graphs[number].prepare(backend, inputs, numbers)

    callees = Function(prepare), Function(lambda number, *given: graphs[number].run(*given))
    cache: Remote = request("backendCache", name, *callees)
    # The engine can call them as long as they exist.
    vars(cache)["callees"] = callees
    return cache
