"""The nodes of the autograd graph, and hooks on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from .._absent import absent
from .._link import Function, Remote, post, request
from .._tensor import Tensor
from ..generated.functions import view_as_complex, view_as_real
from ..utils.hooks import RemovableHandle
from ..utils.hooks import add_hook as add_to
from ._saved import allow_mutation_on_saved_tensors as allow_mutation_on_saved_tensors
from ._saved import disable_saved_tensors_hooks as disable_saved_tensors_hooks
from ._saved import save_on_cpu as save_on_cpu
from ._saved import saved_tensors_hooks as saved_tensors_hooks
from ._saved import settle_saved

__getattr__ = absent(__name__)

# PyTorch names a node after the last operator that a function is made of.
_NAMES = {"Linear": "Addmm", "Matmul": "Mm", "CrossEntropy": "NllLoss", "Type": "ToCopy", "Reshape": "View"}
_NAMES |= {f"Conv{rank}d": "Convolution" for rank in (1, 2, 3)}
_NAMES |= {"LayerNorm": "NativeLayerNorm", "BatchNorm": "NativeBatchNorm", "Square": "Pow"}

function_names: set[str] = set()


class _NodeState:
    """What a user has put on a node. The engine keeps it for as long as the node."""

    def __init__(self) -> None:
        self.metadata: dict[Any, Any] = {}
        self.before: dict[int, Callable[..., Any]] = {}
        self.after: dict[int, Callable[..., Any]] = {}

    def __call__(self, outputs: Sequence[Any], inputs: Sequence[Any] | None) -> tuple[Any, ...]:
        grads, rest = (tuple(outputs), ()) if inputs is None else (tuple(inputs), (tuple(outputs),))
        for hook in list((self.before if inputs is None else self.after).values()):
            if (replaced := hook(grads, *rest)) is None:
                continue
            if len(replaced) != len(grads) or not all(map(_may_replace, replaced, grads)):
                raise RuntimeError("a node's hook has changed the number of its gradients, or the type of one")
            grads = tuple(replaced)
        return grads


def _may_replace(new: Any, old: Tensor | None) -> bool:
    if new is None or old is None:
        return new is None
    return isinstance(new, Tensor) and (new.shape, new.dtype, new.device) == (old.shape, old.dtype, old.device)


_states: weakref.WeakValueDictionary[int, _NodeState] = weakref.WeakValueDictionary()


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

    def _state(self) -> _NodeState:
        own = _states.get(self._sequence)
        if own is None:
            own = _states[self._sequence] = _NodeState()
            request("hookNode", self._remote, Function(own).keep())
        return own

    @property
    def metadata(self) -> dict[Any, Any]:
        return self._state().metadata

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Calls `fn` with the gradients of the node's outputs. What it returns replaces them."""
        if self._label == "AccumulateGrad":
            return _hook_leaf(self, lambda grad: (fn((grad,)) or (None,))[0], False)
        return add_to(self._state().before, fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Calls `fn` with the gradients of the node's inputs, which it may replace, and with those of its outputs."""
        if self._label != "AccumulateGrad":
            return add_to(self._state().after, fn)
        arrived: list[Tensor] = []
        hooks = {
            False: lambda grad: arrived.__setitem__(slice(None), [grad.clone()]),
            True: lambda _: fn((), (arrived.pop(),)),
        }
        return _MultiHandle([_hook_leaf(self, hook, is_after) for is_after, hook in hooks.items()])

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


def _hook_leaf(node: Node, hook: Callable[[Tensor], Any], is_after: bool) -> RemovableHandle:
    function = Function(hook)
    kept = node._state().after
    return _TensorHook(request("addHook", node.variable, function, is_after), kept, function)  # type: ignore[arg-type]


class GradientEdge:
    """Stands for a tensor among the outputs or the inputs of `grad` and `backward`."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._version = tensor, tensor._version
        self.node = tensor.grad_fn or tensor.view_as(tensor).grad_fn.next_functions[0][0]  # type: ignore[union-attr]

    def _target(self) -> Tensor:
        if not self._tensor.is_leaf and self._tensor._version != self._version:
            raise RuntimeError("the tensor of this edge has been changed in place, which Brazier cannot look past")
        return self._tensor


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    if not tensor.requires_grad:
        raise RuntimeError("It is not possible to get the gradient edge for a Tensor that does not require gradients")
    return GradientEdge(tensor)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tells autograd of a write that it has not seen."""
    for each in [tensor] if isinstance(tensor, Tensor) else tensor:
        each.detach().copy_(each.detach().clone())


# The backward passes that are running. Each has the functions to call at its end, by their owners.
passes: list[dict[object, Callable[[], Any]]] = []


@contextmanager
def backward_pass() -> Iterator[None]:
    settle_saved()
    passes.append({})
    try:
        yield
        for ending in passes[-1].values():
            ending()
    finally:
        passes.pop()


class _Gathering:
    """The gradients that one pass has given to some tensors."""

    def __init__(self, fn: Callable[[Any], Any], count: int) -> None:
        self.fn: Callable[[Any], Any] | None = fn
        self.grads: list[Tensor | None] = [None] * count

    def __call__(self, given: Tensor | None = None) -> None:
        fn, self.fn = self.fn, None
        if fn:
            fn(self.grads if given is None else given)


class _MultiHandle(RemovableHandle):
    def __init__(self, handles: list[RemovableHandle]) -> None:
        super().__init__({})
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], Any], *, mode: str = "all"
) -> RemovableHandle:
    """Calls `fn` once in a pass: with the first gradient, or with all. If one never comes, that is at the pass's end."""
    if mode not in ("all", "any"):
        raise ValueError(f"Expects mode to be one of ('all', 'any') but got {mode}")
    owner, count = object(), len(tensors)

    def note(place: int, grad: Tensor) -> None:
        gathering: Any = passes[-1].setdefault(owner, _Gathering(fn, count))
        gathering.grads[place] = grad
        if mode == "any":
            gathering(grad)
        elif all(each is not None for each in gathering.grads):
            gathering()

    return _MultiHandle([each.register_hook(partial(note, place)) for place, each in enumerate(tensors)])
