"""Scripts import this in passing. Brazier's Python has none of its models."""

from torch._absent import absent

__getattr__ = absent(__name__)
