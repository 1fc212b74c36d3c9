"""Modules that hold others."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from ..._tensor import Tensor
from ..parameter import Parameter
from .module import Module


class _List(Module):
    """Its members are named by their positions."""

    _table = "_modules"

    def _members(self) -> dict[str, Any]:
        members: dict[str, Any] = self.__dict__[self._table]
        return members

    def _key(self, index: int) -> str:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of range")
        return list(self._members())[position]

    def _replace(self, members: list[Any]) -> Self:
        self._members().clear()
        return self.extend(members)

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members().values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._of(list(self._members().items())[index])
        return self._members()[self._key(index)]

    def _of(self, items: list[tuple[str, Any]]) -> Any:
        return type(self)().extend(member for _, member in items)

    def __setitem__(self, index: int, member: Any) -> None:
        setattr(self, self._key(index), member)

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._replace(members)

    def __iadd__(self, members: Iterable[Any]) -> Self:
        return self.extend(members)

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._of([(str(place), member) for place, member in enumerate([*self, *other])])

    def append(self, module: Any) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Any) -> Self:
        members = list(self)
        members.insert(index, module)
        return self._replace(members)

    def pop(self, key: int | slice) -> Any:
        member = self[key]
        del self[key]
        return member


class Sequential(_List):
    """Calls its modules one after the other."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(name), module)

    def _of(self, items: list[tuple[str, Any]]) -> Any:
        return type(self)(OrderedDict(items))

    def __mul__(self, count: int) -> Sequential:
        return Sequential(*list(self) * count)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe_parameters(params: dict[str, Any], type_of: Callable[[Tensor], Any]) -> str:
    lines = (
        f"  ({name}): Parameter containing: [{type_of(each)} of size {'x'.join(map(str, each.shape))}]"
        for name, each in params.items()
    )
    return "\n".join(lines)


class ParameterList(_List):
    """A list whose tensors are registered as parameters."""

    _table = "_parameters"

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def append(self, module: Any) -> Self:
        self.register_parameter(str(len(self)), _as_parameter(module))
        return self

    def __setitem__(self, index: int, member: Any) -> None:
        super().__setitem__(index, _as_parameter(member))

    def extra_repr(self) -> str:
        return _describe_parameters(self._parameters, lambda each: each.dtype)


class ModuleDict(Module):
    """A dict whose modules are registered."""

    _table = "_modules"

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def _members(self) -> dict[str, Any]:
        members: dict[str, Any] = self.__dict__[self._table]
        return members

    def __getitem__(self, key: str) -> Any:
        return self._members()[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self.add_module(key, member)

    def __delitem__(self, key: str) -> None:
        del self._members()[key]

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[str]:
        return iter(self._members())

    def __contains__(self, key: str) -> bool:
        return key in self._members()

    def clear(self) -> None:
        self._members().clear()

    def pop(self, key: str) -> Any:
        return self._members().pop(key)

    def keys(self) -> KeysView[str]:
        return self._members().keys()

    def items(self) -> ItemsView[str, Any]:
        return self._members().items()

    def values(self) -> ValuesView[Any]:
        return self._members().values()

    def update(self, modules: Any) -> None:
        for key, member in modules.items() if isinstance(modules, (Mapping, ModuleDict)) else modules:
            self[key] = member


class ParameterDict(ModuleDict):
    """A dict whose tensors are registered as parameters."""

    _table = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__(parameters)

    def __setitem__(self, key: str, member: Any) -> None:
        self.register_parameter(key, _as_parameter(member))

    def get(self, key: str, default: Any = None) -> Any:
        return self._parameters.get(key, default)

    def update(self, modules: Any) -> None:
        # As in PyTorch, a plain dict's keys are sorted.
        super().update(sorted(modules.items()) if type(modules) is dict else modules)

    def extra_repr(self) -> str:
        return _describe_parameters(self._parameters, Tensor.type)
