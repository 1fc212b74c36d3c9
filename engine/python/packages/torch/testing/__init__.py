"""Comparisons for tests."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _types
from .._absent import absent
from .._from_data import as_tensor, promote_types
from .._functions import empty
from .._tensor import Tensor
from ..generated.functions import randint, unravel_index, view_as_real

__getattr__ = absent(__name__)

# The relative and the absolute tolerance.
_TOLERANCES = {
    _types.float16: (1e-3, 1e-5),
    _types.bfloat16: (1.6e-2, 1e-5),
    _types.float32: (1.3e-6, 1e-5),
    _types.float64: (1e-7, 1e-7),
}


def _difference(actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    if actual.is_complex() or expected.is_complex():
        actual, expected = (view_as_real(each.cpu().cdouble()) for each in (actual, expected))
    common = promote_types(actual.dtype, expected.dtype)
    a, b = (
        each.detach().cpu().to(_types.float64 if common.is_floating_point else _types.int64)
        for each in (actual, expected)
    )
    wrong = ~a.isclose(b, rtol, atol, equal_nan) if rtol or atol or equal_nan else a != b
    if not (count := int(wrong.sum())):
        return None
    lines = [f"Tensor-likes are not {'close' if rtol or atol else 'equal'}!", ""]
    lines.append(f"Mismatched elements: {count} / {a.numel()} ({count / a.numel():.1%})")
    gaps = (a - b).abs().double()
    for name, values, limit in (("absolute", gaps, atol), ("relative", gaps / b.abs(), rtol)):
        value, at = values.where(wrong, 0).reshape(-1).max(0)
        index = tuple(int(each) for each in unravel_index(at, a.shape)) if a.ndim else ()
        lines.append(f"Greatest {name} difference: {value.item()} at index {index} (up to {limit} allowed)")
    return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises an AssertionError unless `|actual - expected| <= atol + rtol * |expected|`, in each tensor of both."""
    if (rtol is None) != (atol is None):
        raise ValueError("Both 'rtol' and 'atol' must be either specified or omitted")

    def compare(a: Any, b: Any) -> str | None:
        if isinstance(a, Mapping) and isinstance(b, Mapping):
            if a.keys() != b.keys():
                return f"The keys of the mappings do not match: {sorted(a.keys() ^ b.keys())}"
            return compare([a[key] for key in a], [b[key] for key in a])
        if isinstance(a, Sequence) and isinstance(b, Sequence) and not isinstance(a, str):
            if len(a) != len(b):
                return f"The length of the sequences mismatch: {len(a)} != {len(b)}"
            return next(filter(None, map(compare, a, b)), None)
        if a is None or b is None:
            return None if a is b else f"None mismatch: {a} is not {b}"
        if isinstance(a, Tensor) != isinstance(b, Tensor):
            raise TypeError(f"No comparison pair was able to handle inputs of type {type(a)} and {type(b)}.")
        are_numbers = isinstance(a, (int, float))
        a, b = (as_tensor(x, _types.float64 if isinstance(x, float) else None) for x in (a, b))
        checks = {"shape": True, "device": check_device, "dtype": check_dtype and not are_numbers}
        for name, is_checked in checks.items():
            if is_checked and getattr(a, name) != getattr(b, name):
                return f"The values for attribute '{name}' do not match: {getattr(a, name)} != {getattr(b, name)}."
        if check_stride and a.stride() != b.stride():
            return f"The values for attribute 'stride()' do not match: {a.stride()} != {b.stride()}."
        usual = map(max, *(_TOLERANCES.get(x.dtype.to_real(), (0.0, 0.0)) for x in (a, b)))
        relative, absolute = usual if rtol is None or atol is None else (rtol, atol)
        return _difference(a, b, relative, absolute, equal_nan)

    if (problem := compare(actual, expected)) is not None:
        raise AssertionError(problem if msg is None else msg if isinstance(msg, str) else msg(problem))


def assert_allclose(actual: Any, expected: Any, rtol: float = 1e-4, atol: float = 1e-5, equal_nan: bool = True) -> None:
    given = as_tensor(actual)
    assert_close(given, as_tensor(expected).to(given), rtol=rtol, atol=atol, equal_nan=equal_nan)


def make_tensor(
    *shape: Any,
    dtype: _types.dtype,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Random values from `low` up to `high`, which are -9 and 9 unless the dtype has less."""
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    if dtype.is_floating_point or dtype.is_complex:
        limits: Any = _types.finfo(dtype.to_real())
        made = empty(sizes, dtype=dtype, device=device)
        bounds = max(-9 if low is None else low, limits.min), min(9 if high is None else high, limits.max)
        (view_as_real(made) if dtype.is_complex else made).uniform_(*bounds)
        least = limits.tiny
    else:
        first, last = (0, 1) if dtype is _types.bool_ else (_types.iinfo(dtype).min, _types.iinfo(dtype).max)
        bounds = max(-9 if low is None else low, first), min(10 if high is None else high, last + 1)
        made, least = randint(math.ceil(bounds[0]), math.ceil(bounds[1]), sizes, device=device).to(dtype), 1
    if exclude_zero:
        made = made.masked_fill(made == 0, least)
    if noncontiguous and made.numel() > 1:
        made = made.repeat_interleave(2, -1)[..., ::2]
    return (made.clone(memory_format=memory_format) if memory_format else made).requires_grad_(requires_grad)
