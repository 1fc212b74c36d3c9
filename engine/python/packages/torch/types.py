"""Names for annotations."""

from ._types import device

Number = int | float | bool
Device = device | str | int | None
