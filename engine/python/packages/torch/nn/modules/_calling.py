"""What happens around `forward` when a module is called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from ..._link import MODULE, post, queue, request, state
from ..._tensor import Tensor
from ...autograd.function import Function, as_tuple

if TYPE_CHECKING:
    from .module import Module

Hook = Callable[..., Any]

# Those that hold for every module.
global_forward_pre_hooks: dict[int, Hook] = {}
global_forward_hooks: dict[int, Hook] = {}
global_backward_pre_hooks: dict[int, Hook] = {}
global_backward_hooks: dict[int, Hook] = {}


class _Watch(Function):
    """Passes tensors on, and shows their gradients to a function that may replace them."""

    @staticmethod
    def forward(ctx: Any, see: Hook, *tensors: Tensor) -> Any:
        ctx.see = see
        ctx.set_materialize_grads(False)
        return tuple(each.view_as(each) for each in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.see(grads)


def _watched(values: tuple[Any, ...], see: Hook) -> tuple[Any, ...] | None:
    """`see` gets and gives one gradient for each value. None if no value has one."""
    places = [place for place, each in enumerate(values) if isinstance(each, Tensor) and each.requires_grad]
    if not places:
        return None
    count = len(values)

    def see_tensors(grads: Sequence[Any]) -> list[Any]:
        given = dict(zip(places, grads, strict=True))
        seen = see(tuple(given.get(place) for place in range(count)))
        if len(seen) != count:
            raise RuntimeError(f"Backward hook returned an invalid number of gradients, got {len(seen)}, not {count}")
        return [seen[place] for place in places]

    passed = dict(zip(places, _Watch.apply(see_tensors, *(values[place] for place in places)), strict=True))
    return tuple(passed.get(place, each) for place, each in enumerate(values))


def _with_backward_hooks(module: Module, args: tuple[Any, ...], run: Hook) -> Any:
    before = [*global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
    after = [*global_backward_hooks.values(), *module._backward_hooks.values()]
    arrived: list[Any] = []
    count = len(args)

    def see_inputs(grads: Any) -> Any:
        outputs = arrived.pop() if arrived else ()
        for hook in after:
            replaced = hook(module, grads, outputs)
            grads = grads if replaced is None else replaced
        return grads

    inputs = _watched(args, see_inputs) if after else None
    has_inputs = inputs is not None

    def see_outputs(grads: Any) -> Any:
        for hook in before:
            replaced = hook(module, grads)
            grads = grads if replaced is None else replaced
        arrived[:] = [grads]
        if not has_inputs:
            see_inputs((None,) * count)
        return grads

    result = run(args if inputs is None else inputs)
    outputs = _watched(as_tuple(result), see_outputs)
    if outputs is None or not isinstance(result, tuple):
        return result if outputs is None else outputs[0]
    return type(result)(*outputs) if hasattr(result, "_fields") else outputs


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for key, hook in [*global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
        if key in module._hooks_with_kwargs:
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        elif (replaced := hook(module, args)) is not None:
            args = as_tuple(replaced)

    def show(hooks: list[tuple[int, Hook]], inputs: tuple[Any, ...], result: Any) -> Any:
        for key, hook in hooks:
            named = (kwargs,) if key in module._hooks_with_kwargs else ()
            replaced = hook(module, inputs, *named, result)
            result = result if replaced is None else replaced
        return result

    def run(inputs: tuple[Any, ...]) -> Any:
        try:
            result = module.forward(*inputs, **kwargs)
        except Exception:
            show(
                [each for each in module._forward_hooks.items() if each[0] in module._hooks_always_called], inputs, None
            )
            raise
        return show([*global_forward_hooks.items(), *module._forward_hooks.items()], inputs, result)

    tables = module._backward_hooks, module._backward_pre_hooks, global_backward_hooks, global_backward_pre_hooks
    if state.mode.settings.grad and any(tables):
        return _with_backward_hooks(module, args, run)
    return run(args)


class Paths:
    """Tells the engine which module is running, by its path from the outermost one."""

    def __init__(self) -> None:
        # Until the engine has been asked whether anything shows them.
        self.are_wanted = True
        self._numbers = {"": 0}
        # By the ids of the modules beneath the outermost.
        self._running: dict[int, int] = {}
        self._current = 0

    def _add(self, module: Module, path: str) -> None:
        if path not in self._numbers:
            self._numbers[path] = len(self._numbers)
            post("defineModule", path)
        self._running[id(module)] = self._numbers[path]
        for name, child in module._modules.items():
            if child is not None and id(child) not in self._running:
                self._add(child, f"{path}.{name}" if path else name)

    def enter(self, module: Module) -> int:
        """Gives what `leave` takes."""
        if not self._running:
            self.are_wanted = _is_observed()
            self._add(module, "")
            return -1
        outer = self._current
        self._current = self._running.get(id(module), outer)
        queue.extend((MODULE, self._current))
        return outer

    def leave(self, outer: int) -> None:
        if outer < 0:
            self._running.clear()
        else:
            self._current = outer
            queue.extend((MODULE, outer))


_is_observed = cache(lambda: bool(request("isObserved")))
paths = Paths()
