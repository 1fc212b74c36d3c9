"""Layers, losses and the tools around them."""

# ruff: noqa: F401
from .._absent import absent as _absent
from . import functional, init, utils
from .modules import *
from .parallel import DataParallel
from .parameter import Buffer, Parameter, UninitializedParameter

__getattr__ = _absent(__name__)
