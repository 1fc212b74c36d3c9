"""The operators of `torch.linalg`."""

from ._absent import absent
from ._factorizations import eig, eigvals, ldl_factor, ldl_factor_ex  # noqa: F401
from ._link import LinAlgError as LinAlgError
from .generated.linalg import *

__getattr__ = absent(__name__)
