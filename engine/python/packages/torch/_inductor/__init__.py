"""The private names of PyTorch's compiler that scripts use."""

from .._absent import absent

__getattr__ = absent(__name__)
