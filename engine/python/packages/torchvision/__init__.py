"""A small part of torchvision: the usual data sets and transforms, and grids of images."""

from torch._absent import absent

from . import datasets, transforms, utils

__all__ = ["datasets", "transforms", "utils"]
__version__ = "0.29.0+brazier"
__getattr__ = absent(__name__)


def disable_beta_transforms_warning() -> None:
    pass
