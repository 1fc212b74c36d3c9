"""Finds the call in the user's code that an operator comes from."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import count, islice
from types import CodeType, FrameType

PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LIBRARIES = (PACKAGES + os.sep, os.path.dirname(os.__file__), "<frozen")


# By the offset of a call, the last site that was defined at one, with its code. That is quicker to check than to find.
latest_sites: dict[int, tuple[CodeType | None, int]] = {}


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or "site-packages" in filename or "dist-packages" in filename


def site_finder(define: Callable[[str, int, int], None]) -> Callable[[FrameType | None], int]:
    """Gives the function from a frame to its site. Sites count from 1, in the order in which they are defined."""
    # By the code's id, since hashing it is slow. The sites of a library's code are None.
    tables: dict[int, dict[int, int] | None] = {}
    kept: list[CodeType] = []
    numbers = count(1)

    def site_of(frame: FrameType | None) -> int:
        while frame is not None:
            code = frame.f_code
            try:
                sites = tables[id(code)]
            except KeyError:
                kept.append(code)
                sites = tables[id(code)] = None if is_library(code.co_filename) else {}
            if sites is None:
                frame = frame.f_back
                continue
            site = sites.get(frame.f_lasti)
            if site is None:
                line, _, column, _ = next(islice(code.co_positions(), frame.f_lasti // 2, None))
                define(code.co_filename, line or 0, column or 0)
                site = sites[frame.f_lasti] = next(numbers)
                latest_sites[frame.f_lasti] = code, site
            return site
        return 0

    return site_of
