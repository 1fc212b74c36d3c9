"""Optimizers, and schedules for their learning rates."""

# ruff: noqa: F401
from .._absent import absent as _absent
from ..generated.optimizers import *
from . import lr_scheduler
from .lbfgs import LBFGS
from .optimizer import Optimizer

__getattr__ = _absent(__name__)
