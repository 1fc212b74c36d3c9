"""Which files are the user's, and the number by which the app knows each of their lines."""

import os
import sys
from types import FrameType

_entry = ""
folder = ""
first_sites: dict[str, int] = {}
"""By absolute path. A line's site is this plus its number."""


def enter(root: str, entry: str, sites: dict[str, int]) -> None:
    global _entry, folder
    folder = root
    _entry = f"{root}/{entry}"
    first_sites.update({f"{root}/{name}": site for name, site in sites.items()})
    os.chdir(root)


def entry_path() -> str:
    return _entry


def name_of(path: str) -> str | None:
    """The name of a source in the project. `sys.path.append("..")` gives paths that are not plain."""
    plain = os.path.normpath(os.path.join(folder, path))
    return plain[len(folder) + 1 :] if plain in first_sites else None


def current_site() -> int:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        first = first_sites.get(frame.f_code.co_filename)
        if first is not None:
            return first + frame.f_lineno
        frame = frame.f_back
    return 0
