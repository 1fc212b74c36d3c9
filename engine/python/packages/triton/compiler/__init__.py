from ..errors import CompilationError

__all__ = ["CompilationError"]
