from ..errors import InterpreterError, OutOfResources
from . import driver
from .autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from .jit import JITFunction, KernelInterface, jit

__all__ = [
    "Autotuner", "Config", "Heuristics", "InterpreterError", "JITFunction", "KernelInterface", "OutOfResources",
    "autotune", "driver", "heuristics", "jit",
]  # fmt: skip
