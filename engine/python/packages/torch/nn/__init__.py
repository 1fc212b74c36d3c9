"""Layers, losses and the tools around them."""

# ruff: noqa: F401
from .._absent import absent as _absent
from . import functional, init, utils
from .modules import *
from .parallel import DataParallel
from .parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__getattr__ = _absent(__name__)


def factory_kwargs(kwargs: dict[str, object] | None) -> dict[str, object]:
    """The device, dtype and memory format among a constructor's arguments, whether plain or under `factory_kwargs`."""
    given = dict(kwargs or {})
    nested = given.pop("factory_kwargs", {})
    if not isinstance(nested, dict) or given.keys() - {"device", "dtype", "memory_format"} or given.keys() & nested:
        raise TypeError(f"unexpected or repeated arguments among {kwargs}")
    return nested | given
