"""What a module does about a name that it lacks."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any


def absent(module: str) -> Callable[[str], Any]:
    """Gives a module's `__getattr__`, which imports a submodule of that name, or else says that it is missing."""

    def find(name: str) -> Any:
        is_package = "__path__" in vars(sys.modules[module])
        if is_package and name.isidentifier() and not name.startswith("__") and find_spec(f"{module}.{name}"):
            return importlib.import_module(f"{module}.{name}")
        raise AttributeError(f"Brazier does not have {module}.{name}", name=name, obj=sys.modules[module])

    return find
