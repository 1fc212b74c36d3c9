"""The nodes of the autograd graph, and hooks on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from .._absent import absent
from .._link import Function, Remote, post, request
from .._tensor import Tensor
from ..generated.functions import view_as_complex, view_as_real
from ..utils.hooks import RemovableHandle

__getattr__ = absent(__name__)

# PyTorch names a node after the last operator that a function is made of.
_NAMES = {"Linear": "Addmm", "Matmul": "Mm", "CrossEntropy": "NllLoss", "Type": "ToCopy", "Reshape": "View"}
_NAMES |= {f"Conv{rank}d": "Convolution" for rank in (1, 2, 3)}
_NAMES |= {"LayerNorm": "NativeLayerNorm", "BatchNorm": "NativeBatchNorm", "Square": "Pow"}

function_names: set[str] = set()


class Node:
    """A step of the backward pass."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._label, self._sequence = request("describeNode", remote)
        self.__class__ = _class_named(self.name())

    def name(self) -> str:
        stem = self._label.removesuffix("Backward")
        if stem == self._label or stem in function_names or stem == "CompiledFunction":
            return str(self._label)
        return f"{_NAMES.get(stem, stem)}Backward0"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((node and Node(node), output) for node, output in request("nextNodes", self._remote))

    @property
    def variable(self) -> Tensor:
        if self._label != "AccumulateGrad":
            raise AttributeError(f"'{self.name()}' object has no attribute 'variable'")
        leaf: Tensor = request("variableOf", self._remote)
        return leaf

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other._sequence == self._sequence

    def __hash__(self) -> int:
        return hash(self._sequence)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@cache
def _class_named(name: str) -> type[Node]:
    return type(name, (Node,), {})


class _TensorHook(RemovableHandle):
    def __init__(self, remote: Remote, hooks: dict[int, Function], function: Function) -> None:
        super().__init__(hooks)
        hooks[self.id] = function
        self._remote = remote

    def remove(self) -> None:
        super().remove()
        post("removeHook", self._remote)


def add_hook(tensor: Tensor, hook: Callable[[Tensor], Any], is_after: bool) -> RemovableHandle:
    if not tensor.requires_grad:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
    leaf, is_complex = weakref.ref(tensor), tensor.is_complex()

    def on_gradient(grad: Tensor) -> Tensor | None:
        replacement = hook(view_as_complex(grad) if is_complex else grad)
        if replacement is not None and not isinstance(replacement, Tensor):
            raise TypeError(f"expected Variable, but hook returned '{type(replacement).__name__}'")
        return view_as_real(replacement) if is_complex and replacement is not None else replacement

    def on_accumulated(alias: Tensor) -> None:
        own = leaf()
        hook(alias if own is None else own)

    function = Function(on_accumulated if is_after else on_gradient)
    remote = request("addHook", tensor, function, is_after)
    # A leaf has its hooks. Those of any other tensor last as long as its node.
    if tensor.is_leaf:
        return _TensorHook(remote, tensor.__dict__.setdefault("_leaf_hooks", {}), function)
    return _TensorHook(remote, {}, function.keep())
