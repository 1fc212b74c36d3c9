"""A nested tensor: its parts joined into one plain tensor, and their shapes, which the host knows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from .. import _types
from .._from_data import tensor
from .._tensor import Tensor
from ..generated import functions as ops

Shapes = list[tuple[int, ...]]

_POINTWISE = frozenset(
    """abs add clamp clone cos detach div dropout elu eq erf exp ge gelu gt isinf isnan le leaky_relu log logical_not lt
    masked_fill maximum minimum mul ne neg pow reciprocal relu rsqrt rsub sgn sigmoid sign silu sin softplus sqrt square
    sub tanh true_divide where zeros_like ones_like randn_like empty_like full_like
    to type float double half bfloat16 long int bool cpu cuda contiguous""".split()
)
# These treat the last dimensions alone, so they take all parts at once.
_BY_ROW = frozenset(("linear", "layer_norm", "rms_norm", "embedding"))
_BY_PART = frozenset(("matmul", "bmm", "scaled_dot_product_attention"))
# The names of the dimensions that follow the input. A part has them one lower.
_ALONG = {
    **dict.fromkeys(
        "softmax log_softmax sum mean amax amin prod unsqueeze squeeze unflatten select narrow".split(), ("dim",)
    ),
    "transpose": ("dim0", "dim1"),
    "flatten": ("start_dim", "end_dim"),
}


@dataclass(frozen=True)
class Ragged:
    """Stands in a shape for the size that differs between the parts."""

    sizes: tuple[int, ...]

    def __repr__(self) -> str:
        return "j1"


class NestedTensor:
    """In the jagged layout `joined` has the parts side by side along `ragged`. In the strided one it is flat."""

    is_nested = True

    def __init__(self, joined: Tensor, shapes: Shapes, ragged: int | None) -> None:
        self._joined, self._shapes, self._ragged = joined, shapes, ragged

    @staticmethod
    def of(parts: Sequence[Tensor], layout: _types.layout, ragged: int | None = None) -> NestedTensor:
        shapes = [tuple(each.shape) for each in parts]
        if layout is not _types.jagged:
            return NestedTensor(ops.cat([each.reshape(-1) for each in parts]), shapes, None)
        varying = [dim for dim, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
        if len(varying) > 1:
            raise RuntimeError("the parts of a jagged tensor differ in one dimension at most: use the strided layout")
        ragged = varying[0] if varying else ragged or 0
        return NestedTensor(ops.cat(list(parts), ragged), shapes, ragged)

    def _with(self, joined: Tensor) -> NestedTensor:
        if self._ragged is None:
            return NestedTensor(joined, self._shapes, None)
        at, shape = self._ragged, tuple(joined.shape)
        return NestedTensor(joined, [(*shape[:at], own[at], *shape[at + 1 :]) for own in self._shapes], at)

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        if dim != 0:
            raise RuntimeError("a nested tensor can be unbound only along dimension 0")
        if self._ragged is not None:
            return self._joined.split([shape[self._ragged] for shape in self._shapes], self._ragged)
        pieces = self._joined.split([math.prod(shape) for shape in self._shapes])
        return tuple(piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True))

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def __getitem__(self, index: Any) -> Tensor:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if not isinstance(first, int):
            raise NotImplementedError("the first index of a nested tensor is an int in Brazier")
        return self.unbind()[first][tuple(rest)]

    def __len__(self) -> int:
        return len(self._shapes)

    def __bool__(self) -> bool:
        raise RuntimeError("Boolean value of a nested tensor is ambiguous")

    def dim(self) -> int:
        return len(self._shapes[0]) + 1

    ndim = property(dim)

    @property
    def layout(self) -> _types.layout:
        return _types.strided if self._ragged is None else _types.jagged

    def size(self, dim: int | None = None) -> Any:
        if dim is None:
            return tuple(self.size(each) for each in range(self.dim()))
        own = range(self.dim())[dim] - 1
        if own < 0:
            return len(self)
        sizes = tuple(shape[own] for shape in self._shapes)
        if own == self._ragged:
            return Ragged(sizes)
        if len(set(sizes)) > 1:
            raise RuntimeError(f"dimension {dim} is irregular and does not have a size")
        return sizes[0]

    shape = property(size)

    def values(self) -> Tensor:
        return self._joined

    def offsets(self) -> Tensor:
        if self._ragged is None:
            raise RuntimeError("only a jagged tensor has offsets")
        return tensor([0, *accumulate(shape[self._ragged] for shape in self._shapes)], device=self.device)

    def to_padded_tensor(self, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
        least = [len(self), *map(max, zip(*self._shapes, strict=True))]
        size = list(output_size or least)
        if len(size) != len(least) or any(given < needed for given, needed in zip(size, least, strict=False)):
            raise RuntimeError(f"output_size must be at least {least}, but is {size}")
        padded = self._joined.new_full(size, padding)
        for row, part in enumerate(self):
            padded[(row, *map(slice, part.shape))] = part
        return padded

    def requires_grad_(self, requires_grad: bool = True) -> NestedTensor:
        self._joined.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> NestedTensor | None:
        return None if self._joined.grad is None else self._with(self._joined.grad)

    def backward(self, gradient: NestedTensor, **options: Any) -> None:
        self._joined.backward(gradient._joined, **options)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device", "is_cuda", "requires_grad", "is_leaf", "numel", "is_floating_point"):
            return getattr(self._joined, name)
        if name in (*_POINTWISE, *_BY_PART, *_ALONG, "chunk", "split") and hasattr(Tensor, name):
            return partial(_call, name, getattr(Tensor, name), self)
        raise AttributeError(f"Brazier's nested tensors do not have {name}: unbind() or pad them")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func.__name__, func, *args, **kwargs or {})

    def __repr__(self) -> str:
        if self._ragged is not None:
            return f"NestedTensor(size={self.shape}, offsets={self.offsets()})"
        parts = ",\n".join(repr(part) for part in self.detach())
        return "nested_tensor([\n  " + parts.replace("\n", "\n  ") + "\n])"


def _add_operator(name: str) -> None:
    setattr(NestedTensor, name, lambda self, *other: _call("add", _operator(name), self, *other))


def _operator(name: str) -> Callable[..., Any]:
    return lambda own, *other: getattr(own, name)(*other)


for _name in "add radd sub rsub mul rmul truediv rtruediv pow neg lt le gt ge eq ne".split():
    _add_operator(f"__{_name}__")
setattr(NestedTensor, "__matmul__", lambda self, other: _call("matmul", ops.matmul, self, other))  # noqa: B010


def _call(name: str, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    nested = [each for each in given if isinstance(each, NestedTensor)]
    if not nested or name not in (*_POINTWISE, *_BY_ROW, *_BY_PART, *_ALONG, "chunk", "split", "unbind"):
        raise NotImplementedError(f"{name} takes no nested tensor in Brazier: unbind() or pad it")
    first = nested[0]
    if any(len(each) != len(first) for each in nested):
        raise RuntimeError(f"{name}: the nested tensors have different numbers of parts")
    if name == "unbind":
        return first.unbind(*args[1:], **kwargs)

    def mapped(change: Callable[[Any], Any]) -> Any:
        return func(*map(change, args), **{key: change(each) for key, each in kwargs.items()})

    if _takes_joined(name, first, given):
        return first._with(mapped(lambda each: each._joined if isinstance(each, NestedTensor) else each))
    if name in ("sum", "mean") and len(given) == 1:
        return func(first._joined)
    if name in _ALONG or name in ("chunk", "split"):
        return _along(name, func, first, list(args[1:]), kwargs)
    parts = {id(each): each.unbind() for each in nested}

    def part_of(row: int, each: Any) -> Any:
        if isinstance(each, NestedTensor):
            return parts[id(each)][row]
        has_batch = isinstance(each, Tensor) and each.ndim == first.ndim and name not in _BY_ROW
        return each.expand(len(first), *each.shape[1:])[row] if has_batch else each

    func = ops.matmul if name == "bmm" else func
    results = [mapped(partial(part_of, row)) for row in range(len(first))]
    is_summed_away = name in ("matmul", "bmm") and len(nested) == 2 and first._ragged == first.ndim - 2
    return ops.stack(results) if is_summed_away else NestedTensor.of(results, first.layout, first._ragged)


def _takes_joined(name: str, first: NestedTensor, given: list[Any]) -> bool:
    """Whether one call on the joined tensors does the work of all parts."""
    # How many of a part's last dimensions are the same in all.
    regular = 0 if first._ragged is None else first.ndim - 2 - first._ragged
    if name in _BY_ROW:
        sizes = given[1] if "norm" in name else [1] * (name == "linear")
        return first._ragged is not None and (1 if isinstance(sizes, int) else len(sizes)) <= regular
    return name in _POINTWISE and all(
        (each._shapes, each._ragged) == (first._shapes, first._ragged)
        if isinstance(each, NestedTensor)
        else not isinstance(each, Tensor) or each.ndim <= regular
        for each in given
    )


def _along(name: str, func: Callable[..., Any], input: NestedTensor, rest: list[Any], kwargs: dict[str, Any]) -> Any:
    rank = input.ndim + (name == "unsqueeze")
    dims = []
    for place, key in enumerate(_ALONG.get(name, ("dim",)), start=name not in _ALONG):
        dim = rest[place] if place < len(rest) else kwargs.get(key, -1 if key == "end_dim" else 0)
        if not isinstance(dim, int) or range(rank)[dim] == 0:
            raise NotImplementedError(f"{name} of a nested tensor takes single dimensions after the first in Brazier")
        dims.append(range(rank)[dim] - 1)
        if place < len(rest):
            rest[place] = dims[-1]
        else:
            kwargs[key] = dims[-1]
    results = [func(part, *rest, **kwargs) for part in input]
    ragged, grown = input._ragged, 0 if isinstance(results[0], tuple) else results[0].ndim + 1 - input.ndim
    if ragged is not None and name == "transpose":
        ragged = dict(zip(dims, dims[::-1], strict=True)).get(ragged, ragged)
    elif ragged == dims[0] and name in ("sum", "mean", "amax", "amin", "prod", "select"):
        return ops.stack(results)
    elif ragged is not None and (dims[0] < ragged or (dims[0] == ragged and name == "unsqueeze")):
        ragged = max(ragged + grown, 0)
    if isinstance(results[0], tuple):
        return tuple(NestedTensor.of(parts, input.layout, ragged) for parts in zip(*results, strict=True))
    return NestedTensor.of(results, input.layout, ragged)
