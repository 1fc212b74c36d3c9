"""Marks for NVIDIA's profiler, which is not here to see them."""

from collections.abc import Iterator
from contextlib import contextmanager


def range_push(msg: str) -> None:
    pass


def range_pop() -> None:
    pass


mark = range_push


@contextmanager
def range(msg: str) -> Iterator[None]:
    yield
