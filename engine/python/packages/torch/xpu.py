"""There is no such device: every GPU is `"cuda"` here."""

from ._absent import absent

__getattr__ = absent(__name__)


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    pass
