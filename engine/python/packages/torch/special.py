"""The operators of `torch.special`."""

from ._absent import absent
from .generated.special import *

__getattr__ = absent(__name__)
