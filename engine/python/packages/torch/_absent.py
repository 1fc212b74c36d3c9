"""What a module does about a name that it lacks."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def absent(module: str) -> Callable[[str], Any]:
    """Gives a module's `__getattr__`, which imports a submodule of that name, or else says that it is missing."""

    def find(name: str) -> Any:
        is_package = "__path__" in vars(sys.modules[module])
        if is_package and name.isidentifier() and not name.startswith("__") and find_spec(f"{module}.{name}"):
            return importlib.import_module(f"{module}.{name}")
        raise AttributeError(f"Brazier does not have {module}.{name}", name=name, obj=sys.modules[module])

    return find


def also_at(module: str, *submodules: str) -> None:
    """Lets a module be imported under the names of the parts that PyTorch has cut it into."""
    vars(sys.modules[module]).setdefault("__path__", [])
    sys.modules.update({f"{module}.{name}": sys.modules[module] for name in submodules})


# Every GPU is "cuda" here.
_NO_DEVICE = {"is_available": lambda: False, "device_count": lambda: 0, "manual_seed": lambda seed: None}
# What has an answer although its module is absent.
_IN_PASSING: dict[str, dict[str, Any]] = {
    "torch.mps": _NO_DEVICE,
    "torch.xpu": _NO_DEVICE,
    "torch.onnx": {"is_in_onnx_export": lambda: False},
    "torch.profiler.itt": {"is_available": lambda: False},
    "torch._logging": {"set_logs": lambda **levels: None},
}


class _PassingImports(Loader):
    """Parts of PyTorch that scripts import and then seldom use. Any real use of one names it."""

    NAMES = frozenset(_IN_PASSING) | frozenset(
        f"torch.{name}"
        for name in """utils.cpp_extension distributed.checkpoint
        distributed.device_mesh distributed.fsdp distributed.tensor""".split()
    )

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname in self.NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = absent(module.__name__)
        vars(module).update(_IN_PASSING.get(module.__name__, {}))


sys.meta_path.append(_PassingImports())
