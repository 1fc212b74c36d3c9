"""Named replacements of flash attention. Each is a function that installs one, and gives a handle to remove it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_installers: dict[str, Callable[[], Any]] = {}
_active: dict[str, Any] = {}


def register_flash_attention_impl(impl: str, *, register_fn: Callable[[], Any]) -> None:
    _installers[impl] = register_fn


def list_flash_attention_impls() -> list[str]:
    return sorted(_installers)


def current_flash_attention_impl() -> str | None:
    return next(iter(_active), None)


def restore_flash_attention_impl() -> None:
    if _active:
        _active.popitem()[1].remove()


def activate_flash_attention_impl(impl: str) -> None:
    restore_flash_attention_impl()
    if impl not in _installers:
        raise ValueError(f"there is no flash attention {impl!r}; these are registered: {list_flash_attention_impls()}")
    if (handle := _installers[impl]()) is not None:
        _active[impl] = handle
