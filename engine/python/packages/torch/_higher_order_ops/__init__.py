"""Operators that take a function."""

from .._absent import absent as _absent
from .associative_scan import associative_scan as associative_scan

__getattr__ = _absent(__name__)
