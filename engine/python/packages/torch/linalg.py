"""The operators of `torch.linalg`."""

from ._absent import absent
from ._link import LinAlgError as LinAlgError
from .generated.linalg import *

__getattr__ = absent(__name__)
