"""Functions and methods that few programs use, in terms of the others."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _types
from ._from_data import frombuffer
from ._functions import arange, empty, empty_strided
from ._link import has_gpu
from ._settings import _switches, use_deterministic_algorithms
from ._tensor import Tensor
from .generated import functional as F
from .generated import functions as ops
from .generated import linalg
from .storage import TypedStorage, UntypedStorage, type_of

functions: dict[str, Any] = {}


def function(value: Any) -> Any:
    functions[value.__name__] = value
    return value


def method(value: Any) -> Any:
    setattr(Tensor, value.__name__, value)
    return value


@function
@method
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return linalg.cholesky(input, upper=upper)


@function
def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """Reads the condition, which breaks a compiled graph."""
    return (true_fn if pred else false_fn)(*operands)


@function
def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """Reads the condition at each turn, which breaks a compiled graph."""
    while cond_fn(*carried_inputs):
        carried_inputs = body_fn(*carried_inputs)
    return carried_inputs


@function
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """Reduces runs of elements along `axis`, which have these lengths, or lie between these offsets."""
    if lengths is not None:
        if not unsafe and (lengths.sum(-1) != data.size(axis)).any():
            raise RuntimeError("segment_reduce: the lengths must add up to the size of the axis")
        offsets = F.pad(lengths.cumsum(-1), (1, 0))
    if offsets is None or reduce not in _NEUTRAL or offsets.ndim != axis % data.ndim + 1:
        raise RuntimeError(f"segment_reduce takes {', '.join(_NEUTRAL)}, and lengths or offsets that end at the axis")
    axis, trailing = offsets.ndim - 1, (..., *[None] * (data.ndim - offsets.ndim))
    places = arange(data.size(axis), device=data.device).expand(*offsets.shape[:-1], -1)
    # What lies before the first offset or after the last has a run of its own, which is cut off.
    runs = ops.searchsorted(offsets.long(), places, right=True)[trailing].expand_as(data)
    shape = (*data.shape[:axis], offsets.size(-1) + 1, *data.shape[axis + 1 :])
    start = data.new_full(shape, _NEUTRAL[reduce] if initial is None else initial)
    how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    found = start.scatter_reduce(axis, runs, data, how).narrow(axis, 1, offsets.size(-1) - 1)
    return found / offsets.diff()[trailing].clamp_min(initial is not None) if reduce == "mean" else found


_NEUTRAL = {"max": -math.inf, "min": math.inf, "sum": 0, "mean": 0, "prod": 1}


@function
def get_device_module(device: Any = None) -> ModuleType:
    return importlib.import_module(f"torch.{_types.device(device or ('cuda' if has_gpu() else 'cpu')).type}")


def _range(start: float, end: float, step: float = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    """The old `arange`, which includes its end."""
    return (start + step * arange(int((end - start) / step) + 1, **options)).to(dtype or _types.defaults.dtype)


functions["range"] = _range


def _copying(name: str) -> Callable[..., Any]:
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        viewed = (getattr(Tensor, name, None) or getattr(ops, name))(input, *args, **kwargs)
        copies = [each.clone(memory_format=_types.contiguous_format) for each in _several(viewed)]
        return tuple(copies) if isinstance(viewed, tuple) else copies[0]

    call.__name__ = f"{name}_copy"
    return call


def _several(value: Any) -> tuple[Tensor, ...]:
    return value if isinstance(value, tuple) else (value,)


for (
    _name
) in """as_strided detach diagonal expand narrow permute select split split_with_sizes squeeze t transpose unbind
unfold unsqueeze view view_as_complex view_as_real""".split():
    function(_copying(_name))
method(functions["narrow_copy"])


@function
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return input[(*[slice(None)] * (dim % input.ndim), slice(start, end, step))].clone()


@function
@method
def as_strided_(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    if input.requires_grad:
        raise RuntimeError("as_strided_ takes no tensor that requires grad: use as_strided")
    input.data = input.as_strided(size, stride, storage_offset)
    return input


@function
@method
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    places = ops.arange(input.numel(), device=input.device).as_strided(size, stride, storage_offset)
    return input.flatten().index_put((places,), src).view(input.shape)


@function
@method
def conj_physical_(input: Tensor) -> Tensor:
    return input.copy_(input.conj_physical())


@function
def chain_matmul(*matrices: Tensor) -> Tensor:
    return reduce(ops.mm, matrices)


@function
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """A convolution of [time, batch, channels]."""
    return F.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1)


@function
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **kwargs: Any) -> Tensor:
    stored = empty([size[dim] for dim in physical_layout], **kwargs)
    return stored.permute([list(physical_layout).index(dim) for dim in range(len(size))])


@function
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int
) -> Tensor:
    """Rounds to the quantized values. The gradient passes where nothing is clamped."""
    levels = (input.detach() * (1 / scale)).round() + zero_point
    kept = levels.clamp(quant_min, quant_max)
    return ((kept - zero_point) * scale).detach() + (input - input.detach()).where(kept == levels, 0)


@function
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    shape = [-1 if dim == axis % input.ndim else 1 for dim in range(input.ndim)]
    return fake_quantize_per_tensor_affine(input, scale.view(shape), zero_point.view(shape), quant_min, quant_max)


@function
def from_file(filename: str, shared: bool | None = None, size: int = 0, *, dtype: Any = None, **rest: Any) -> Tensor:
    if shared:
        raise RuntimeError("Brazier copies the file's elements, so it cannot be shared")
    return frombuffer(Path(filename).read_bytes(), dtype=dtype or _types.defaults.dtype, count=size or 0)


@function
def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    level = ("default", "warn", "error").index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


@function
def sym_sum(*args: Any) -> Any:
    return sum(args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args)


def _of_two(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: float(choose(a, b)) if float in (type(a), type(b)) else choose(a, b)


_TAGS = """core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout generated inplace_view
maybe_aliasing_or_mutating needs_contiguous_strides needs_exact_strides needs_fixed_stride_order nondeterministic_bitwise
nondeterministic_seeded pointwise pt2_compliant_tag reduction view_copy"""

functions |= {
    "alias_copy": lambda input: input.clone(),
    "native_channel_shuffle": F.channel_shuffle,
    "get_deterministic_debug_mode": lambda: 2 - _switches["warn_only"] if _switches["deterministic"] else 0,
    "is_deterministic_algorithms_warn_only_enabled": lambda: _switches["warn_only"],
    "set_warn_always": lambda b, /: _switches.update(warn_always=b),
    "is_warn_always_enabled": lambda: _switches.get("warn_always", False),
    "is_storage": lambda obj, /: isinstance(obj, (TypedStorage, UntypedStorage)),
    "is_conj": Tensor.is_conj,
    "compiled_with_cxx11_abi": lambda: False,
    "Tag": Enum("Tag", _TAGS),
    "sym_fresh_size": int,
    # Sizes are always plain numbers here, so nothing is an instance of these classes.
    **{name: type(name, (), {}) for name in ("SymBool", "SymFloat", "SymInt")},
    "sym_float": float,
    "sym_int": math.trunc,
    "sym_sqrt": math.sqrt,
    "sym_not": lambda a: not a,
    "sym_ite": lambda b, t, f: t if b else f,
    "sym_max": _of_two(max),
    "sym_min": _of_two(min),
}

_BOTH: dict[str, Any] = {
    "unsafe_chunk": Tensor.chunk,
    "unsafe_split": Tensor.split,
    "dequantize": Tensor.float,
    "is_inference": lambda input: False,
}
functions |= _BOTH | {"dequantize": lambda tensor: tensor.dequantize()}
for _name, _member in {
    **_BOTH,
    "storage_type": lambda self: type_of(self.dtype),
    "is_ipu": False,
    "is_xla": False,
    "is_neg": lambda self: False,
    "is_shared": lambda self: self.is_cuda,
    "dense_dim": Tensor.dim,
    "sparse_dim": lambda self: 0,
    "const_data_ptr": Tensor.data_ptr,
    "grad_dtype": property(lambda self: self.dtype),
    "swapaxes_": Tensor.transpose_,
    "swapdims_": Tensor.transpose_,
}.items():
    setattr(Tensor, _name, _member)


def _only_for(kind: str, name: str) -> Callable[..., Any]:
    def refuse(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        raise (RuntimeError if kind == "sparse" else NotImplementedError)(
            f"{name} expected a {kind} tensor, but this is a plain one"
        )

    return refuse


# The classes of those tensors have the real ones.
for _kind, _names in {
    "sparse": """ccol_indices coalesce col_indices crow_indices indices is_coalesced row_indices smm sparse_resize_
        sparse_resize_and_clear_ sspaddmm values""",
    "quantized": """int_repr q_per_channel_axis q_per_channel_scales q_per_channel_zero_points q_scale q_zero_point
        qscheme""",
}.items():
    for _name in _names.split():
        setattr(Tensor, _name, _only_for(_kind, _name))


def _to_compressed(layout: _types.layout) -> Callable[..., Any]:
    def call(self: Tensor, blocksize: Any = None) -> Any:
        from ._compressed import convert

        return convert(self, layout, blocksize)

    return call


for _layout in (_types.sparse_csc, _types.sparse_bsr, _types.sparse_bsc):
    setattr(Tensor, f"to_{_layout._name}", _to_compressed(_layout))


@method
def sparse_mask(self: Tensor, mask: Any) -> Tensor:
    return mask._with_values(self[tuple(mask._positions())])


@method
def dim_order(self: Tensor, *, ambiguity_check: Any = False) -> tuple[int, ...]:
    return tuple(sorted(range(self.ndim), key=lambda dim: (-self.stride(dim), -self.size(dim))))


@method
def float_power_(self: Tensor, exponent: Any) -> Tensor:
    if self.dtype.to_real() is not _types.float64:
        raise RuntimeError(f"the base given to float_power_ has dtype {self.dtype}, but the result is of doubles")
    return self.pow_(exponent)


@method
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    return (self.data_ptr(), self.shape, self.stride()) == (tensor.data_ptr(), tensor.shape, tensor.stride())


@method
def map_(self: Tensor, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    others = iter(tensor.expand_as(self).flatten().tolist())
    return self.apply_(lambda own: callable(own, next(others)))


@method
def module_load(self: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    return (other if assign else self.copy_(other)).detach()


@method
def new_empty_strided(self: Tensor, size: Sequence[int], stride: Sequence[int], **kwargs: Any) -> Tensor:
    return empty_strided(size, stride, **{"dtype": self.dtype, "device": self.device} | kwargs)
