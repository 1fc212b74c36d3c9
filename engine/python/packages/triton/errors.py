from __future__ import annotations

import linecache
from typing import NoReturn


class TritonError(Exception):
    pass


class CompilationError(TritonError):
    pass


class InterpreterError(TritonError):
    pass


class OutOfResources(TritonError):
    pass


def raise_at(place: tuple[str, int], kind: type[TritonError], message: str) -> NoReturn:
    """Raises from a frame at that line of that file, so that a traceback and the editor show the kernel's line."""
    file, line = place
    error = kind(f"at line {line}, `{linecache.getline(file, line).strip()}`: {message}")
    exec(compile("\n" * (line - 1) + "raise error from None", file, "exec"), {"error": error})
    raise error
