"""Tells which modules are running, in the forward and in the backward pass."""

from __future__ import annotations

from functools import partial
from typing import Any, Self
from weakref import WeakKeyDictionary

from .._link import state
from .._tensor import Tensor
from ..autograd.graph import passes, register_multi_grad_hook
from ..nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from ._pytree import tree_leaves
from .hooks import RemovableHandle


class ModuleTracker:
    """`parents` has "Global", and each running module's path from the class name of the outermost one."""

    def __init__(self) -> None:
        self._running = {"Global"}
        # The modules that a backward pass has entered count only while it lasts.
        self._backward: tuple[object, set[str]] = (None, set())
        self._names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._handles: list[RemovableHandle] = []

    @property
    def is_bw(self) -> bool:
        return bool(passes)

    @property
    def parents(self) -> set[str]:
        return self._running | self._entered() if passes else self._running

    def _entered(self) -> set[str]:
        if self._backward[0] is not passes[-1]:
            self._backward = passes[-1], set()
        return self._backward[1]

    def _name_of(self, module: Any) -> str:
        if module not in self._names:
            for name, each in module.named_modules(prefix=type(module).__name__):
                self._names[each] = name
        return self._names[module]

    def _cross(self, name: str, enters: bool, grad: Any) -> None:
        (self._entered().add if enters else self._entered().discard)(name)

    def _watch(self, values: Any, name: str, enters: bool) -> None:
        tensors = [each for each in tree_leaves(values) if isinstance(each, Tensor) and each.requires_grad]
        if tensors and state.mode.settings.grad:
            self._handles.append(register_multi_grad_hook(tensors, partial(self._cross, name, enters), mode="any"))

    def _before(self, module: Any, args: Any) -> None:
        self._running.add(name := self._name_of(module))
        self._watch(args, name, False)

    def _after(self, module: Any, args: Any, output: Any) -> None:
        self._running.discard(name := self._name_of(module))
        self._watch(output, name, True)

    def __enter__(self) -> Self:
        self._handles += register_module_forward_pre_hook(self._before), register_module_forward_hook(self._after)
        return self

    def __exit__(self, *_: object) -> None:
        while self._handles:
            self._handles.pop().remove()
