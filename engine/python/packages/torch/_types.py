"""Dtypes, devices, sizes and the other small values of the API."""

from __future__ import annotations

import builtins
import math
import operator
import re
from collections.abc import Iterable
from typing import Any, Self


class Named:
    """A constant of the `torch` namespace, which is pickled by its name."""

    __module__ = "torch"

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class dtype(Named):
    __module__ = "torch"

    def __init__(self, name: str, itemsize: int, code: str) -> None:
        super().__init__(name)
        self.itemsize = itemsize
        self.is_floating_point = "float" in name
        self.is_complex = name.startswith("complex")
        self.is_signed = not name.startswith(("uint", "quint", "bool"))
        # The element's format in `struct` and `array`.
        self._code = code
        DTYPES[name] = self

    def to_real(self) -> dtype:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        return complex128 if self.to_real() is float64 else complex64


class layout(Named):
    __module__ = "torch"

    def __reduce__(self) -> Any:
        from .serialization import _get_layout

        return _get_layout, (repr(self),)


class memory_format(Named):
    __module__ = "torch"


class qscheme(Named):
    __module__ = "torch"


DTYPES: dict[str, dtype] = {}

bool_ = dtype("bool", 1, "?")
uint8 = dtype("uint8", 1, "B")
int8 = dtype("int8", 1, "b")
int16 = dtype("int16", 2, "h")
int32 = dtype("int32", 4, "i")
int64 = dtype("int64", 8, "q")
float16 = dtype("float16", 2, "e")
bfloat16 = dtype("bfloat16", 2, "H")
float32 = dtype("float32", 4, "f")
float64 = dtype("float64", 8, "d")
# Their code is that of each part.
complex64 = dtype("complex64", 8, "f")
complex128 = dtype("complex128", 16, "d")
# Scripts name these in passing. No tensor has one.
float8_e5m2 = dtype("float8_e5m2", 1, "")
qint8 = dtype("qint8", 1, "")
quint8 = dtype("quint8", 1, "")
qint32, quint4x2, quint2x4 = dtype("qint32", 4, ""), dtype("quint4x2", 1, ""), dtype("quint2x4", 1, "")

PYTHON_DTYPES: dict[type, dtype] = {builtins.bool: bool_, int: int64, float: float64, complex: complex128}

strided, sparse_coo, sparse_csr = layout("strided"), layout("sparse_coo"), layout("sparse_csr")
sparse_csc, sparse_bsr, sparse_bsc = layout("sparse_csc"), layout("sparse_bsr"), layout("sparse_bsc")
jagged = layout("jagged")
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
per_tensor_affine, per_tensor_symmetric = qscheme("per_tensor_affine"), qscheme("per_tensor_symmetric")
per_channel_affine, per_channel_symmetric = qscheme("per_channel_affine"), qscheme("per_channel_symmetric")

DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu", "xla", "meta", "hpu", "mtia")


class device:
    __module__ = "torch"

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if isinstance(type, device):
            index, type = type.index, type.type
        elif isinstance(type, int):
            index, type = type, "cuda"
        elif not isinstance(type, str):
            raise TypeError(f"a device is a string, an int or a torch.device, not {builtins.type(type).__name__}")
        match = re.fullmatch(r"([a-z]+)(?::(\d+))?", type.replace("webgpu", "cuda"))
        if not match or match[1] not in DEVICE_TYPES:
            raise RuntimeError(
                f"Expected one of {', '.join(DEVICE_TYPES)} device type at start of device string: {type}"
            )
        self.type: str = match[1]
        self.index: int | None = int(match[2]) if match[2] else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type,) if self.index is None else (self.type, self.index)

    def __enter__(self) -> Self:
        from . import _modes

        _modes.enter_device(self)
        return self

    def __exit__(self, *_: object) -> None:
        from . import _modes

        _modes.leave_device()


CPU = device("cpu")
GPU = device("cuda", 0)
META = device("meta")
# By the engine's names.
DEVICES = {"cpu": CPU, "webgpu": GPU, "meta": META}


class Size(tuple[int, ...]):
    __module__ = "torch"
    __slots__ = ()

    def __new__(cls, sizes: Iterable[Any] = ()) -> Self:
        return super().__new__(cls, map(operator.index, sizes))

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Any:
        return _joined(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Any:
        return _joined(other + tuple(self))

    def __mul__(self, count: Any) -> Size:
        return Size(tuple.__mul__(self, count))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (tuple(self),)

    def numel(self) -> int:
        return math.prod(self)


def _joined(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    return Size(sizes) if all(isinstance(size, int) for size in sizes) else sizes


class TensorType:
    """All that Python knows of a tensor without asking. Equal ones are one object, which stands for them in keys."""

    __slots__ = ("device", "dtype", "is_composite", "numel", "place", "shape", "strides")

    def __init__(self, name: str, place: str, sizes: Iterable[int], strides: Iterable[int], composite: bool) -> None:
        self.dtype = DTYPES[name]
        self.place, self.device = place, DEVICES[place]
        self.shape = Size(sizes)
        self.strides = tuple(strides)
        self.numel = math.prod(self.shape)
        self.is_composite = composite

    @property
    def span(self) -> int:
        """How many elements lie from the first to the last."""
        return self.numel and 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    def is_dense_in(self, order: Iterable[int]) -> bool:
        """Whether the dimensions lie in memory in this order, the innermost first, with no gaps."""
        expected = 1
        for dim in order:
            if self.shape[dim] != 1 and self.strides[dim] != expected:
                return self.numel == 0
            expected *= self.shape[dim]
        return True


MOST_TYPES = 100_000
_interned: dict[tuple[Any, ...], TensorType] = {}


def tensor_type(name: str, place: str, sizes: list[int], strides: list[int], composite: bool) -> TensorType:
    key = (name, place, composite, *sizes, *strides)
    found = _interned.get(key)
    if found is None:
        # Forgetting costs only misses in the cache of calls.
        if len(_interned) >= MOST_TYPES:
            _interned.clear()
        found = _interned[key] = TensorType(name, place, sizes, strides, composite)
    return found


class iinfo:
    def __init__(self, type: dtype) -> None:
        if type.is_floating_point or type is bool_:
            raise TypeError(f"torch.iinfo() requires an integer input type. Use torch.finfo to handle '{type}'")
        self.bits = 8 * type.itemsize
        self.min = -(2 ** (self.bits - 1)) if type.is_signed else 0
        self.max = self.min + 2**self.bits - 1
        self.dtype = type._name

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"


# The bits of the fraction, and the largest exponent.
_FLOAT_FORMATS = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}


class finfo:
    def __init__(self, type: dtype | builtins.type | None = None) -> None:
        chosen = defaults.dtype if type is None else type if isinstance(type, dtype) else PYTHON_DTYPES[type]
        chosen = chosen.to_real()
        if chosen not in _FLOAT_FORMATS:
            raise TypeError(f"torch.finfo() requires a floating point input type. Use torch.iinfo to handle '{type}'")
        fraction, exponent = _FLOAT_FORMATS[chosen]
        self.bits = 8 * chosen.itemsize
        self.eps = 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = 10.0 ** -int(fraction * math.log10(2))
        self.dtype = chosen._name

    def __repr__(self) -> str:
        names = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")
        return f"finfo({', '.join(f'{name}={getattr(self, name):g}' for name in names)}, dtype={self.dtype})"


class Defaults:
    dtype = float32


defaults = Defaults()
