"""The handle that removes a hook."""

from __future__ import annotations

from itertools import count
from typing import Any, Self


class RemovableHandle:
    _ids = count()

    def __init__(self, hooks_dict: dict[int, Any]) -> None:
        self._hooks = hooks_dict
        self.id = next(self._ids)

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def add_hook(hooks: dict[int, Any], hook: Any, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    later = dict(hooks) if prepend else {}
    for key in later:
        del hooks[key]
    hooks.update({handle.id: hook} | later)
    return handle
