"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

from .._from_data import tensor
from .._link import no_torch_function
from .._tensor import Tensor


class Parameter(Tensor):
    """A tensor that a module counts among its parameters. It shares the elements of `data`."""

    __torch_function__: Any = no_torch_function

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"a Parameter is made of a tensor, not of {type(data).__name__}")
        made: Self = Tensor._make_subclass(cls, tensor([]) if data is None else data, requires_grad)
        return made

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a module counts among its buffers."""

    __torch_function__: Any = no_torch_function
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        made: Self = Tensor._make_subclass(cls, tensor([]) if data is None else data)
        made.persistent = persistent
        return made


class UninitializedParameter(Parameter):
    """A lazy module's parameter, until its first call shows the shape."""

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return super().__new__(cls, tensor([], dtype, device), requires_grad)

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.data = self.new_empty(shape, dtype=dtype, device=device)
        self._become(Parameter)

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


class UninitializedBuffer(Buffer):
    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Self:
        return super().__new__(cls, tensor([], dtype, device), persistent=persistent)

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        self.data = self.new_empty(shape, dtype=dtype, device=device)
        self._become(Tensor)


def is_lazy(param: Any) -> bool:
    return isinstance(param, (UninitializedParameter, UninitializedBuffer))
