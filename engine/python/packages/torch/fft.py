"""The operators of `torch.fft`."""

from ._absent import absent
from .generated.fft import *

__getattr__ = absent(__name__)
