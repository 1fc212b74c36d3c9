"""Blocks in which products run in half precision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

from .. import _types
from .._link import change_mode, state
from .._modes import Block
from .._tensor import Tensor
from ..utils._pytree import tree_map


def _engine_name(device_type: str) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"Expected `device_type` of type `str`, got: `{type(device_type)}`")
    kind = _types.device(device_type).type
    return "webgpu" if kind == "cuda" else kind


def is_autocast_available(device_type: str) -> bool:
    return device_type in ("cpu", "cuda")


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _engine_name(device_type) in dict(state.mode.settings.autocast)


def get_autocast_dtype(device_type: str) -> _types.dtype:
    """That of the block that is open, or the one that a block would have by default."""
    usual = "bfloat16" if device_type == "cpu" else "float16"
    return _types.DTYPES[dict(state.mode.settings.autocast).get(_engine_name(device_type), usual)]


def get_autocast_gpu_dtype() -> _types.dtype:
    return get_autocast_dtype("cuda")


class autocast(Block):
    """Runs products, convolutions and attention in half precision, and sums, norms and losses in float32."""

    def __init__(
        self,
        device_type: str,
        dtype: _types.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _engine_name(device_type)
        self.fast_dtype = dtype or get_autocast_dtype(device_type)
        self._enabled = enabled and self.fast_dtype in (_types.float16, _types.bfloat16)
        self._outer: tuple[Any, ...] = ()

    def __enter__(self) -> Self:
        others = [entry for entry in state.mode.settings.autocast if entry[0] != self.device]
        own = [(self.device, self.fast_dtype._name)] if self._enabled else []
        self._outer += (change_mode(autocast=tuple(sorted(others + own))).autocast,)
        return self

    def __exit__(self, *_: object) -> None:
        change_mode(autocast=self._outer[-1])
        self._outer = self._outer[:-1]


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str = "cuda", cast_inputs: Any = None) -> Any:
    """For a Function's `forward`. With `cast_inputs`, it runs outside autocast, on floats of that dtype."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(leaf: Any) -> Any:
        fits = isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.device.type == device_type
        return leaf.to(cast_inputs) if fits and leaf.dtype is not _types.float64 else leaf

    @functools.wraps(fwd)
    def call(ctx: Any, *args: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        ctx._autocast = autocast(device_type, enabled=is_on and cast_inputs is None)
        with ctx._autocast:
            return fwd(ctx, *(tree_map(cast, args) if is_on and cast_inputs else args))

    return call


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str = "cuda") -> Any:
    """For a Function's `backward`, which then runs under its `forward`'s autocast."""
    if bwd is None:
        return custom_bwd

    @functools.wraps(bwd)
    def call(ctx: Any, *grads: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *grads)

    return call
