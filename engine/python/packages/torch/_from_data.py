"""Tensors from numbers, lists and arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from . import _sharing, _types
from ._calls import operator
from ._elements import pack, upload
from ._link import TensorBase, engine_device, state
from ._types import PYTHON_DTYPES, bool_, defaults, float32, float64, int64
from .overrides import plain_subclasses

if TYPE_CHECKING:
    from ._tensor import Tensor

_NUMBERS = frozenset((bool, int, float, complex))
_ORDER = list(_types.DTYPES.values())


def as_dtype(given: Any) -> _types.dtype:
    found = PYTHON_DTYPES.get(given) if isinstance(given, type) else given
    if not isinstance(found, _types.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(given).__name__}")
    return found


def promote_types(type1: _types.dtype, type2: _types.dtype) -> _types.dtype:
    pair = {type1, type2}
    if type1.is_complex or type2.is_complex:
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
    if pair == {_types.float16, _types.bfloat16}:
        return float32
    return _types.int16 if pair == {_types.uint8, _types.int8} else max(pair, key=_ORDER.index)


def _is_sequence(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return True
    if isinstance(data, (str, dict, set)) or getattr(data, "shape", None) == ():
        return False
    return hasattr(data, "__len__") and hasattr(data, "__getitem__")


class _Flattened:
    """The numbers of nested sequences, and the dtypes that they ask for."""

    def __init__(self, data: Any) -> None:
        self.shape: list[int] = []
        level = data
        while _is_sequence(level) and not isinstance(level, TensorBase):
            if len(self.shape) >= 64:
                raise ValueError(f"too many dimensions '{type(level).__name__}'")
            self.shape.append(len(level))
            if len(level) == 0:
                break
            level = next(iter(level))
        self.values: list[Any] = []
        self.dtypes: set[_types.dtype] = set()
        self._visit(data, 0)

    def _visit(self, level: Any, depth: int) -> None:
        if depth == len(self.shape):
            return self._add(level)
        if not _is_sequence(level):
            raise TypeError("not a sequence")
        if len(level) != self.shape[depth]:
            raise ValueError(f"expected sequence of length {self.shape[depth]} at dim {depth} (got {len(level)})")
        if hasattr(level, "__array_interface__") and list(level.shape) == self.shape[depth:] and level.dtype != object:
            self.dtypes.add(_sharing.dtype_of(level))
            return self.values.extend(level.ravel().tolist())
        if depth == len(self.shape) - 1 and (kinds := set(map(type, level))) <= _NUMBERS:
            self._note(kinds)
            return self.values.extend(level)
        for entry in level:
            self._visit(entry, depth + 1)

    def _note(self, kinds: Iterable[type]) -> None:
        usual = PYTHON_DTYPES | {float: defaults.dtype, complex: defaults.dtype.to_complex()}
        self.dtypes.update(usual[kind] for kind in kinds)

    def _add(self, value: Any) -> None:
        if isinstance(value, state.tensor_class):
            if value._type.numel != 1:
                raise ValueError("only one element tensors can be converted to Python scalars")
            self.dtypes.add(value._type.dtype)
            self.values.append(value.item())
        elif getattr(value, "shape", None) == () and value.dtype.kind in "biufc":
            self.dtypes.add(_types.DTYPES.get(value.dtype.name, int64))
            self.values.append(value.item())
        elif isinstance(value, (int, float, complex)):
            self._note([next(kind for kind in (bool, int, float, complex) if isinstance(value, kind))])
            self.values.append(value)
        elif isinstance(value, str):
            raise ValueError("too many dimensions 'str'") if self.shape else TypeError("new(): invalid data type 'str'")
        elif _is_sequence(value):
            raise TypeError(f"must be real number, not {type(value).__name__}")
        else:
            raise RuntimeError(f"Could not infer dtype of {type(value).__name__}")

    @property
    def dtype(self) -> _types.dtype:
        found = bool_ if self.dtypes else defaults.dtype
        for each in self.dtypes:
            found = promote_types(found, each)
        return found


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array_interface__") and hasattr(data, "dtype")


def tensor(
    data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    """Copies numbers, nested lists, an array or a tensor into a new tensor."""
    kind = None if dtype is None else as_dtype(dtype)
    place = state.mode.settings.device if device is None else engine_device(device)
    made: Tensor
    if isinstance(data, state.tensor_class):
        with plain_subclasses():
            made = data.detach().to(device=device, dtype=kind, copy=True)
    elif _is_array(data):
        made = _sharing.copy_array(data).to(device=place, dtype=kind)
    else:
        flat = _Flattened(data)
        kind = kind or flat.dtype
        made = upload(pack(flat.values, kind), flat.shape, kind, place)
    return made.requires_grad_() if requires_grad else made


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """Like `tensor`, but a tensor keeps its history, and an array its memory, where nothing has to be converted."""
    if hasattr(data, "__array_interface__") and getattr(data, "ndim", 0) > 0 and data.dtype.name in _types.DTYPES:
        data, device = _sharing.from_numpy(data), device or state.mode.settings.device
    return data.to(device=device, dtype=dtype) if isinstance(data, state.tensor_class) else tensor(data, dtype, device)


def asarray(obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None, **rest: Any) -> Tensor:
    return (tensor if copy else as_tensor)(obj, dtype, device).requires_grad_(rest.get("requires_grad", False))


def frombuffer(buffer: Any, *, dtype: _types.dtype, count: int = -1, offset: int = 0, **rest: Any) -> Tensor:
    """Shares the buffer's memory, if that can be written."""
    data = memoryview(buffer).cast("B")[offset:]
    if count < 0 and len(data) % dtype.itemsize:
        raise ValueError(f"buffer length ({len(data)} bytes) must be a multiple of element size ({dtype.itemsize})")
    count = len(data) // dtype.itemsize if count < 0 else count
    if count * dtype.itemsize > len(data):
        raise ValueError(f"requested buffer length ({count} * {dtype.itemsize} bytes) is greater than the buffer's")
    data, parts = data[: count * dtype.itemsize], 2 if dtype.is_complex else 1
    made = upload(data, [count * parts], dtype.to_real(), "cpu")
    if count and not data.readonly:
        _sharing.Mirror(made, 0, data, 0, count * parts)
    if dtype.is_complex:
        made = operator("view_as_complex")(made.view(-1, 2))
    return made.requires_grad_() if rest.get("requires_grad") else made


def legacy_tensor(args: Sequence[Any], kind: _types.dtype, device: Any) -> Tensor:
    """`torch.FloatTensor(2, 3)` and the like: sizes give an empty tensor, and anything else is data."""
    from .generated.functions import empty

    if len(args) == 1 and isinstance(args[0], state.tensor_class):
        with plain_subclasses():
            return args[0].to(kind).view_as(args[0])
    if len(args) == 1 and _is_sequence(args[0]) and not isinstance(args[0], _types.Size):
        data = args[0].astype(float64._name) if _is_array(args[0]) and args[0].dtype == object else args[0]
        return tensor(data, kind, device)
    return empty(*args or [0], dtype=kind, device=device)
