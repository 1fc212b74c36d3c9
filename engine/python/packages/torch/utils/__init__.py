"""Data loading, checkpointing and other tools."""

from .._absent import absent

__getattr__ = absent(__name__)
