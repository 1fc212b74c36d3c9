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


class _PassingImports(Loader):
    """Parts of PyTorch that scripts import and then seldom use. Each is empty, so any use of one names it."""

    # Every GPU is "cuda" here, so these only say that they have no device.
    DEVICES = frozenset(("torch.mps", "torch.xpu"))
    NAMES = DEVICES | frozenset(
        f"torch.{name}"
        for name in """fx hub library nested onnx utils.cpp_extension utils.model_zoo distributed.checkpoint
        distributed.device_mesh distributed.fsdp distributed.tensor""".split()
    )

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname in self.NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = absent(module.__name__)
        if module.__name__ in self.DEVICES:
            vars(module).update(is_available=lambda: False, device_count=lambda: 0, manual_seed=lambda seed: None)


sys.meta_path.append(_PassingImports())
