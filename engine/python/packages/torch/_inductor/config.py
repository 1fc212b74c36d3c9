"""Inductor's settings. Any can be made, and none has an effect."""

from types import SimpleNamespace

triton = SimpleNamespace()
