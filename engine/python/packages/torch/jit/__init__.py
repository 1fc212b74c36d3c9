"""Traced and frozen graphs. There is no TorchScript: a scripted function is the function itself."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable
from functools import partial
from typing import Any, Final  # noqa: F401

from .. import serialization
from .._absent import absent
from .._link import engine_device, request, state
from .._programs import Program, Source
from ..nn.modules.module import Module

__getattr__ = absent(__name__)

ScriptModule = Module


class TracerWarning(Warning):
    """Scripts filter it. What PyTorch warns of is an error here."""


def trace(
    func: Callable[..., Any], example_inputs: Any = None, *, example_kwarg_inputs: Any = None, **options: Any
) -> Program:
    """Records the operators that `func` calls. The first size of the inputs may change wherever `func` allows that."""
    given = () if example_inputs is None else example_inputs
    source = Source(func, tuple(given) if isinstance(given, (tuple, list)) else (given,), example_kwarg_inputs or {})
    program = Program(request("traceProgram", source.remote, source.examples), source)
    program._share_state(source.root)
    return program


class _FrozenAtFirstCall(Module):
    """A scripted module has had no inputs to trace it with."""

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module)
        self._programs: dict[Any, Program] = {}
        self.eval()

    def forward(self, *args: Any) -> Any:
        key = tuple((arg.shape[1:], arg.dtype) if hasattr(arg, "shape") else arg for arg in args)
        if key not in self._programs:
            self._programs[key] = freeze(trace(self.module, args))
        return self._programs[key](*args)


def freeze(mod: Module, preserved_attrs: Any = None, optimize_numerics: bool = True) -> Any:
    """For inference: copies the weights, folds batch norms, and computes ahead what depends on weights alone."""
    if mod.training:
        raise RuntimeError(
            "Freezing is currently only implemented for modules in eval mode. Please call .eval() first."
        )
    if isinstance(mod, Program):
        return Program(request("freezeProgram", mod._remote), mod._source)
    return mod if isinstance(mod, _FrozenAtFirstCall) else _FrozenAtFirstCall(mod)


def optimize_for_inference(mod: Module, other_methods: Any = None) -> Any:
    return freeze(mod)


def script(obj: Any, *args: Any, **kwargs: Any) -> Any:
    """Gives the function, class or module itself. A module gets `save`."""
    if isinstance(obj, Module) and not hasattr(obj, "save"):
        obj.save = partial(save, obj)
    return obj


def save(m: Any, f: Any) -> None:
    """A traced module is saved as its graph. A scripted one is pickled, so loading it needs its class."""
    if isinstance(m, Program):
        m.save(f)
    else:
        serialization.save(m.module if isinstance(m, _FrozenAtFirstCall) else m, f)


def load(f: Any, map_location: Any = None) -> Any:
    if not hasattr(f, "read"):
        with open(f, "rb") as file:
            return load(file, map_location)
    data = f.read()
    if data.startswith(b"PK"):
        return serialization.load(io.BytesIO(data), map_location, weights_only=False)
    return Program(request("loadProgram", data, engine_device(map_location or "cpu")), None)


def ignore(fn: Any = None, **options: Any) -> Any:
    """This and its kin direct TorchScript's compiler, and change nothing here."""
    return fn if callable(fn) or isinstance(fn, property) else ignore


export = unused = script_method = script_if_tracing = interface = ignore


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def Attribute(value: Any, type: Any) -> Any:
    return value


def is_scripting() -> bool:
    return False


def is_tracing() -> bool:
    return state.mode.settings.traces


def enable_onednn_fusion(enabled: bool) -> None:
    """A frozen graph always fuses convolutions and products with what follows them."""
