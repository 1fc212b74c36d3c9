"""Optimizers, and schedules for their learning rates."""

# ruff: noqa: F401
from .._absent import absent as _absent
from .._absent import also_at as _also_at
from ..generated.optimizers import *
from . import lr_scheduler
from .lbfgs import LBFGS
from .optimizer import Optimizer

__getattr__ = _absent(__name__)

_also_at(__name__, *"adadelta adagrad adam adamax adamw asgd nadam radam rmsprop rprop sgd sparse_adam".split())
