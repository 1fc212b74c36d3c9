"""Triton's language and runtime on Brazier: kernels become WGSL on a GPU, and WebAssembly on the CPU."""

from . import compiler, language, runtime, testing, tools
from .errors import CompilationError, InterpreterError, OutOfResources, TritonError
from .runtime import Config, JITFunction, KernelInterface, autotune, heuristics, jit
from .runtime.jit import cdiv, constexpr_function, next_power_of_2, set_allocator

__version__ = "3.6.0+brazier"

__all__ = [
    "CompilationError", "Config", "InterpreterError", "JITFunction", "KernelInterface", "OutOfResources", "TritonError",
    "autotune", "cdiv", "compiler", "constexpr_function", "heuristics", "jit", "language", "next_power_of_2", "runtime",
    "set_allocator", "testing", "tools",
]  # fmt: skip
