"""PyTorch defines some of its functions here, and scripts import it by mistake for `torch.nn.functional`."""

from ._absent import absent
from .generated.functions import broadcast_tensors, cdist, einsum, meshgrid, norm, split, tensordot, unique

__all__ = ["broadcast_tensors", "cdist", "einsum", "meshgrid", "norm", "split", "tensordot", "unique"]
__getattr__ = absent(__name__)
