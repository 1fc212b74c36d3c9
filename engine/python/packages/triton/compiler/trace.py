"""The steps that a kernel's body records. `engine/backend/lang/steps.ts` replays them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

# The name of a step's result, such as "%7".
Ref = str
Steps = list[list[Any]]


class Trace:
    def __init__(self) -> None:
        self.steps: Steps = []
        self.numbers = count()
        # Each file and line has a number, and `place` is the one that is running.
        self.places: dict[tuple[str, int], int] = {}
        self.place = ("", 0)
        self.largest_block = 1
        self.products = 0
        self.prints = False
        # Inside the function of a reduction, which is written for scalars and runs on blocks.
        self.is_elementwise = False

    def new_ref(self) -> Ref:
        return f"%{next(self.numbers)}"


_active: list[Trace] = []


def is_tracing() -> bool:
    return bool(_active)


def current() -> Trace:
    if not _active:
        raise ValueError("triton.language works only inside a function that has @triton.jit")
    return _active[-1]


@contextmanager
def tracing() -> Iterator[Trace]:
    _active.append(Trace())
    try:
        yield _active[-1]
    finally:
        _active.pop()


def emit(name: str, *args: Any) -> Ref:
    trace = current()
    ref = trace.new_ref()
    trace.products += name == "dot"
    trace.steps.append([int(ref[1:]), trace.places.setdefault(trace.place, len(trace.places)), name, *args])
    return ref


@contextmanager
def recording_into(steps: Steps) -> Iterator[Steps]:
    trace = current()
    outer, trace.steps = trace.steps, steps
    try:
        yield steps
    finally:
        trace.steps = outer
