"""Generators. On the CPU, a seed gives the numbers that it gives in PyTorch."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from . import _types
from ._elements import upload
from ._link import Remote, post, request
from ._tensor import Tensor

# The seed, and the position in the engine's own stream. The CPU's Mersenne Twister follows.
_HEADER = struct.Struct("<Qd")
_STATE_BYTES = _HEADER.size + 8 * 626
_NEW_SEED = 67280421310721


class Generator(Remote):
    __module__ = "torch"

    def __init__(self, device: Any = "cpu") -> None:
        self.device = _types.device(device)
        self._take(False)
        self.manual_seed(_NEW_SEED)

    def _take(self, is_default: bool) -> None:
        remote = request("generator", is_default)
        self._handle, remote._handle = remote._handle, 0

    def manual_seed(self, seed: int) -> Self:
        post("seed", self, operator.index(seed) % 2**64, True)
        return self

    def seed(self) -> int:
        """Seeds it at random, and returns the seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return int(request("generatorState", self)[0])

    def _saved(self) -> bytes:
        seed, offset, twister = request("generatorState", self)
        return _HEADER.pack(seed, offset) + bytes(twister)

    def _restore(self, saved: bytes, with_cpu: bool = True) -> None:
        post("setGeneratorState", self, *_HEADER.unpack_from(saved), saved[_HEADER.size :] if with_cpu else None)

    def get_state(self) -> Tensor:
        return upload(self._saved(), [_STATE_BYTES], _types.uint8, "cpu")

    def set_state(self, new_state: Tensor) -> Self:
        if not isinstance(new_state, Tensor) or new_state.dtype is not _types.uint8:
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() != _STATE_BYTES:
            raise RuntimeError("expected a state that Brazier's get_state() gave: PyTorch's has another layout")
        self._restore(bytes(new_state._read("a generator's state was set")))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), self._saved()

    __setstate__ = _restore


_default: Generator | None = None


def the_generator() -> Generator:
    """`torch.default_generator`, which serves the GPU too."""
    global _default
    if _default is None:
        _default = object.__new__(Generator)
        _default.device = _types.CPU
        _default._take(True)
    return _default


def manual_seed(seed: int) -> Generator:
    return the_generator().manual_seed(int(seed))


def thread_safe_generator() -> Generator | None:
    """None stands for the default generator. Only a loader's worker thread has another, and here there are none."""
    return None


def seed() -> int:
    return the_generator().seed()


def initial_seed() -> int:
    return the_generator().initial_seed()


def get_rng_state() -> Tensor:
    return the_generator().get_state()


def set_rng_state(new_state: Tensor) -> None:
    the_generator().set_state(new_state)


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """Puts the generator back when the block ends."""
    saved = the_generator()._saved() if enabled else None
    try:
        yield
    finally:
        if saved:
            the_generator()._restore(saved)
