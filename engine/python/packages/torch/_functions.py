"""The functions that are more than an operator in Python: an int is no float here, and a dtype can be the default."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import _types
from ._calls import operator
from ._convert import LEGACY_TYPES, LegacyType
from ._from_data import promote_types
from ._link import plain_number, state
from ._modes import no_grad, set_default_device, set_default_dtype
from ._settings import _switches
from ._tensor import Tensor
from ._types import Size, bool_, defaults, float32, float64, iinfo, int64
from .generated import functions as ops

Factory = Callable[..., Tensor]


def _like_out(make: Factory) -> Factory:
    @functools.wraps(make)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs.get("out") is not None and kwargs.get("dtype") is None:
            kwargs.update(dtype=kwargs["out"].dtype, device=kwargs["out"].device)
        return make(*args, **kwargs)

    return call


def _filled_on_demand(make: Factory) -> Factory:
    @functools.wraps(make)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        made = make(*args, **kwargs)
        if _switches["deterministic"] and isinstance(made, Tensor):
            from .utils import deterministic

            if deterministic.fill_uninitialized_memory:
                is_whole = not made.dtype.to_real().is_floating_point
                made.detach().fill_(made.dtype is bool_ or (iinfo(made.dtype).max if is_whole else float("nan")))
        return made

    return call


zeros, ones = _like_out(ops.zeros), _like_out(ops.ones)
empty, empty_like = _filled_on_demand(_like_out(ops.empty)), _filled_on_demand(ops.empty_like)
rand, randn, eye = _like_out(ops.rand), _like_out(ops.randn), _like_out(ops.eye)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else plain_number(value)


def _with_numbers(make: Factory) -> Factory:
    @functools.wraps(make)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        bounds = {name: _number(kwargs[name]) for name in ("start", "end", "step", "steps") if name in kwargs}
        return make(*map(_number, args), **kwargs | bounds)

    return call


linspace, logspace = _with_numbers(ops.linspace), _with_numbers(ops.logspace)


def _dtype_of(*values: Any) -> _types.dtype:
    """Of a tensor that is made of these numbers."""
    if any(isinstance(value, complex) for value in values):
        return defaults.dtype.to_complex()
    if any(isinstance(value, float) for value in values):
        return defaults.dtype
    return bool_ if all(isinstance(value, bool) for value in values) else int64


_arange: Factory = ops.arange


@_with_numbers
def arange(*bounds: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
    """Counts from `start` up to, but not including, `end`."""
    if len(bounds) == 1 and "end" not in kwargs:
        kwargs["end"], bounds = bounds[0], ()
    if not bounds and "step" in kwargs:
        kwargs.setdefault("start", 0)
    numbers = [*bounds, *(kwargs[name] for name in ("start", "end", "step") if name in kwargs)]
    if dtype is None and kwargs.get("out") is not None:
        dtype = kwargs["out"].dtype
    return _arange(*bounds, dtype=dtype or _dtype_of(0, *numbers), **kwargs)


def full(size: Sequence[int], fill_value: Any, *, dtype: Any = None, **kwargs: Any) -> Tensor:
    """A tensor that holds one value everywhere."""
    fill_value = _number(fill_value)
    if isinstance(fill_value, complex):
        return ops.ones(size, dtype=dtype or _dtype_of(fill_value), **kwargs).__imul__(fill_value)
    return ops.full(size, fill_value, dtype=dtype or _dtype_of(fill_value), **kwargs)


def where(condition: Tensor, input: Any = None, other: Any = None, **kwargs: Any) -> Any:
    """`input` where the condition holds, and `other` elsewhere. With only a condition, its true positions."""
    if input is None and other is None:
        return ops.where(condition)
    if not isinstance(input, Tensor) and not isinstance(other, Tensor):
        kind = _dtype_of(plain_number(input), plain_number(other))
        input = ops.full((), input, dtype=kind, device=condition.device)
    return ops.where(condition, input, other, **kwargs)


def draws_on_host(like: Tensor) -> bool:
    """On the CPU, these draws are made of those whose values are PyTorch's."""
    return like.is_cpu and not (state.mode.settings.transforms or state.mode.settings.traces)


def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None) -> Tensor:
    """Draws `num_samples` positions from each row, with chances in proportion to its elements."""
    count = input.shape[-1] if input.ndim else 0
    fits = input.ndim in (1, 2) and input.is_floating_point() and (1 if replacement else num_samples) <= count
    if not (draws_on_host(input) and fits and num_samples > 0):
        return ops.multinomial(input, num_samples, replacement, generator=generator)
    weights = input.detach()
    if not state.is_capturing and not ((weights >= 0) & weights.isfinite()).all():
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0")
    if not state.is_capturing and (weights.sum(-1) == 0).any():
        raise RuntimeError("invalid multinomial distribution (sum of probabilities <= 0)")
    if not replacement or num_samples == 1:
        speeds = weights / ops.empty_like(weights).exponential_(generator=generator)
        return speeds.argmax(-1, keepdim=True) if num_samples == 1 else speeds.topk(num_samples)[1]
    sums = weights.cumsum(-1)
    goals = ops.rand((*input.shape[:-1], num_samples), dtype=float64, device="cpu", generator=generator)
    return ops.searchsorted((sums / sums[..., -1:]).double(), goals).clamp_max(count - 1)


def bernoulli(input: Tensor, p: float | None = None, *, generator: Any = None) -> Tensor:
    """Draws 1 with the probability in each element, or with `p`, and 0 otherwise."""
    if p is not None or not draws_on_host(input) or not input.is_floating_point():
        return ops.bernoulli(input, p, generator=generator)
    if not state.is_capturing and not ((input >= 0) & (input <= 1)).all():
        raise RuntimeError("Expected p_in >= 0 && p_in <= 1 to be true, but got false.")
    kind = float64 if input.dtype is float64 else float32
    return (ops.rand(input.shape, dtype=kind, device="cpu", generator=generator) < input).to(input.dtype)


def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, **kwargs: Any) -> Tensor:
    """Draws from normal distributions."""
    if size is not None:
        return ops.normal(_number(mean), _number(std), size, generator=generator, **kwargs)
    given = [each for each in (mean, std) if isinstance(each, Tensor)]
    if not given or kwargs or not all(map(draws_on_host, given)):
        return ops.normal(mean, std, generator=generator, **kwargs)
    if not state.is_capturing and not (std.ge(0).all() if isinstance(std, Tensor) else std >= 0):
        raise RuntimeError("normal expects all elements of std >= 0.0")
    shape = broadcast_shapes(*(each.shape for each in given))
    with no_grad():
        return ops.randn(shape, dtype=given[0].dtype, device="cpu", generator=generator) * std + mean


def broadcast_shapes(*shapes: Sequence[int] | int) -> Size:
    lists = [[shape] if isinstance(shape, int) else list(shape) for shape in shapes]
    result = [1] * builtins.max(map(len, lists), default=0)
    for shape in lists:
        for back, size in enumerate(reversed(shape), 1):
            if size != 1 and result[-back] not in (1, size):
                raise RuntimeError("Shape mismatch: objects cannot be broadcast to a single shape")
            result[-back] = result[-back] if size == 1 else size
    return Size(result)


def _category(kind: _types.dtype) -> int:
    return 3 if kind.is_complex else 2 if kind.is_floating_point else int(kind is not bool_)


def can_cast(from_: _types.dtype, to: _types.dtype) -> bool:
    return _category(from_) <= _category(to)


def result_type(tensor1: Any, tensor2: Any) -> _types.dtype:
    """Tensors outrank 0-dim tensors, which outrank numbers, unless of a lower category."""
    (rank, strong), (other_rank, weak) = sorted(
        (
            (int(each.ndim == 0), each.dtype) if isinstance(each, Tensor) else (2, _dtype_of(each))
            for each in (tensor1, tensor2)
        ),
        key=lambda pair: pair[0],
    )
    if rank == other_rank:
        return promote_types(strong, weak)
    if weak.is_complex and strong.is_floating_point:
        return strong.to_complex()
    return weak if _category(weak) > _category(strong) else strong


def set_default_tensor_type(t: LegacyType | str | type[Tensor]) -> None:
    chosen: Any = LEGACY_TYPES["torch.FloatTensor"] if t is Tensor else LEGACY_TYPES[t] if isinstance(t, str) else t
    set_default_dtype(chosen.dtype)
    set_default_device("cuda" if chosen.is_cuda else "cpu")


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def typename(obj: Any) -> str:
    return str(obj.type()) if isinstance(obj, Tensor) else type(obj).__qualname__


numel, is_floating_point, is_complex = Tensor.numel, Tensor.is_floating_point, Tensor.is_complex
is_nonzero, is_same_size = Tensor.is_nonzero, Tensor.is_same_size


def empty_strided(size: Sequence[int], stride: Sequence[int], **kwargs: Any) -> Tensor:
    span = 1 + builtins.sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    return empty(builtins.max(span, 0), **kwargs).as_strided(size, stride)


def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    """The older form of `linalg.svd`, whose third result is not transposed."""
    from ._calls import _named_tuple

    u, s, vh = operator("linalg.svd")(input, not some)
    return _named_tuple("svd", ("U", "S", "V"))(u, s, vh.mH)


def qr(input: Tensor, some: bool = True) -> Any:
    return operator("linalg.qr")(input, "reduced" if some else "complete")


def _assert(condition: Any, message: str) -> None:
    assert condition, message


def for_each(name: str) -> Callable[..., Any]:
    """`torch._foreach_add_` and the like: a method, called on each tensor of a list."""
    method = getattr(Tensor, name)

    def call(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        columns = [arg if isinstance(arg, (list, tuple)) else [arg] * len(tensors) for arg in args]
        results = tuple(method(*row, **kwargs) for row in zip(tensors, *columns, strict=True))
        return None if name.endswith("_") else results

    return call


for _method in (multinomial, bernoulli, svd, qr):
    setattr(Tensor, _method.__name__, _method)
