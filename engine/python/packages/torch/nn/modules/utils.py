"""Helpers that scripts import from here."""

from functools import partial
from typing import Any

from .layer import per_axis


def _ntuple(count: int) -> Any:
    return partial(per_axis, count=count)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
