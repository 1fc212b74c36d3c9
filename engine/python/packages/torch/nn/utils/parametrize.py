"""A module's tensor as a function of others."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._modes import no_grad
from ..._tensor import Tensor
from ..modules import Module, ModuleDict, ModuleList
from ..parameter import Parameter

# Inside `cached`: the values that have been computed.
_caches: list[dict[Module, Tensor]] = []


@contextmanager
def cached() -> Iterator[None]:
    _caches.append(_caches[-1] if _caches else {})
    try:
        yield
    finally:
        _caches.pop()


class ParametrizationList(ModuleList):
    """The functions, and the tensors that the first of them takes."""

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        originals = self._inverse(tensor)
        if isinstance(originals, Tensor):
            tensor.data = originals
        parts = (
            {"original": tensor}
            if isinstance(originals, Tensor)
            else {f"original{at}": x for at, x in enumerate(originals)}
        )
        for name, part in parts.items():
            if isinstance(tensor, Parameter):
                self.register_parameter(name, part if part is tensor else Parameter(part, tensor.requires_grad))
            else:
                self.register_buffer(name, part)

    def _originals(self) -> list[Tensor]:
        return [*self._parameters.values(), *self._buffers.values()]

    @no_grad()
    def _inverse(self, value: Any) -> Any:
        for module in reversed(list(self)):
            value = module.right_inverse(value) if hasattr(module, "right_inverse") else value
        return value

    def right_inverse(self, value: Tensor) -> None:
        found = self._inverse(value)
        for original, part in zip(self._originals(), [found] if isinstance(found, Tensor) else found, strict=True):
            original.data = part

    def forward(self) -> Any:
        values: Any = self._originals()
        for module in self:
            values = [module(*values)]
        return values[0]


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    names = module._modules.get("parametrizations") or ()
    return bool(names) if tensor_name is None else tensor_name in names


def register_parametrization(module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> Any:
    """From now on, reading the tensor calls `parametrization` on it."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
        return module
    functions = ParametrizationList(parametrization, getattr(module, tensor_name))
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = type(f"Parametrized{type(module).__name__}", (type(module),), {})
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions

    def read(self: Any) -> Any:
        own, known = self.parametrizations[tensor_name], _caches[-1] if _caches else {}
        if own not in known:
            known[own] = own()
        return known[own]

    setattr(
        type(module), tensor_name, property(read, lambda self, x: self.parametrizations[tensor_name].right_inverse(x))
    )
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"Module {module} does not have a parametrization on {tensor_name}")
    first, *others = module.parametrizations[tensor_name]._originals()
    if leave_parametrized:
        value = getattr(module, tensor_name).detach()
        first = Parameter(value, first.requires_grad) if others else first.set_(value)
    del module.parametrizations[tensor_name]
    # A copy of the module may have the same class.
    kind = type(module)
    kept = {name: kind.__dict__[name] for name in module.parametrizations}
    module.__class__ = type(kind.__name__, kind.__bases__, kept) if kept else kind.__base__
    if not kept:
        del module.parametrizations
    (module.register_parameter if isinstance(first, Parameter) else module.register_buffer)(tensor_name, first)
    return module


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def transfer_parametrizations_and_params(from_module: Any, to_module: Any, tensor_name: str | None = None) -> Any:
    """The second module gets the same functions, and shares the tensors that they take."""
    for name, functions in (from_module._modules.get("parametrizations") or {}).items():
        if tensor_name in (None, name):
            if not hasattr(to_module, name):
                setattr(to_module, name, Parameter(getattr(from_module, name)))
            for function in functions:
                register_parametrization(to_module, name, function)
            for original, tensor in (functions._parameters | functions._buffers).items():
                setattr(to_module.parametrizations[name], original, tensor)
    return to_module
