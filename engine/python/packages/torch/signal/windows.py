"""The operators of `torch.signal.windows`."""

from .._absent import absent
from ..generated.windows import *

__getattr__ = absent(__name__)
