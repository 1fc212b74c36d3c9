"""`torch.export`: a module as one graph."""

from __future__ import annotations

import inspect
from typing import Any

from . import jit
from ._absent import absent
from ._link import request
from ._programs import Program, Source
from ._tensor import Tensor
from .nn.modules.module import Module
from .utils._pytree import tree_leaves

__getattr__ = absent(__name__)


class Dim:
    """A size that may change between calls. Those of one name are equal."""

    AUTO = DYNAMIC = "auto"
    STATIC = None

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        self.__name__, self.min, self.max = name, min, max


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    return tuple(Dim(name, min=min, max=max) for name in names)


class ExportedProgram:
    def __init__(self, program: Program) -> None:
        self._program = self.graph_module = program

    def module(self) -> Program:
        return self._program

    @property
    def graph(self) -> str:
        return self._program.code

    @property
    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._program.state_dict())

    @property
    def range_constraints(self) -> dict[str, Any]:
        return dict(request("describeProgram", self._program._remote)["ranges"])

    def __str__(self) -> str:
        return f"ExportedProgram:\n{self.graph}"


def _axes_of(spec: Any, value: Any) -> list[Any]:
    """For each tensor in `value`, one entry for each of its axes."""
    if isinstance(value, Tensor):
        by_axis = dict(spec if isinstance(spec, dict) else enumerate(spec or ()))
        found = (by_axis.get(axis, by_axis.get(axis - value.ndim)) for axis in range(value.ndim))
        return [[[d.__name__, d.min, d.max] if isinstance(d, Dim) else d if d == Dim.AUTO else None for d in found]]
    if spec is None:
        return [[] for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
    pairs = ((spec.get(key), value[key]) for key in value) if isinstance(value, dict) else zip(spec, value, strict=True)
    return [axes for pair in pairs for axes in _axes_of(*pair)]


def export(
    mod: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Any,
) -> ExportedProgram:
    """Runs the module's code now, with no work on the device, and gives a graph that runs without it."""
    if not isinstance(args, tuple):
        raise TypeError(f"Expecting `args` to be a tuple of example positional inputs, got {type(args)}")
    source = Source(mod, args, kwargs or {})
    values = [*args, *(kwargs or {}).values()]
    if isinstance(dynamic_shapes, dict):
        names = [*list(inspect.signature(source.root.forward).parameters)[: len(args)], *(kwargs or {})]
        dynamic_shapes = [dynamic_shapes.get(name) for name in names]
    program = Program(
        request("exportProgram", source.remote, source.examples, _axes_of(dynamic_shapes, values)), source
    )
    program._share_state(source.root)
    return ExportedProgram(program)


def save(ep: ExportedProgram, f: Any) -> None:
    ep.module().save(f)


def load(f: Any) -> ExportedProgram:
    return ExportedProgram(jit.load(f))
