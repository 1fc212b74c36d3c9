"""Blocks and pointers, with Triton's arithmetic. The engine has only signed integers of 32 and 64 bits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from ..compiler.trace import Ref, current, emit
from . import _types as types
from ._types import dtype, float32, int1, int32, int64, pointer_type

Shape = tuple[int, ...]
_REQUIRED: Any = object()


def padded(shape: Iterable[int]) -> list[int]:
    """The engine's blocks have sizes that are powers of two."""
    return [1 << (size - 1).bit_length() for size in shape]


class tensor:
    """A scalar or a block. The functions of `triton.language` are its methods too."""

    if TYPE_CHECKING:
        # The operators are added at the end of this file.
        def _operator(self, other: Any) -> Any: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _operator
        __rtruediv__ = __floordiv__ = __rfloordiv__ = __and__ = __rand__ = __or__ = __ror__ = _operator
        __xor__ = __rxor__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __lt__ = _operator
        __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _operator

    def __init__(self, ref: Ref, type_: dtype, shape: Iterable[int], known: Any = None) -> None:
        self.ref = ref
        self.dtype = type_
        self.shape: Shape = tuple(shape)
        # A scalar's value, if it follows from constants.
        self.known = known
        trace = current()
        trace.largest_block = max(trace.largest_block, math.prod(padded(self.shape)))

    @property
    def type(self) -> dtype:
        return types.block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.trans()

    def to(self, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
        return cast(self, dtype, fp_downcast_rounding, bitcast)

    def moved(self, name: str, shape: Iterable[int], *args: Any) -> tensor:
        """After a step that only rearranges the elements."""
        return tensor(emit(name, self.ref, *args), self.dtype, shape)

    def __getattr__(self, name: str) -> Any:
        from .. import language

        if name.startswith("_") or not callable(getattr(language, name, None)):
            raise AttributeError(f"a block has no {name}")
        return lambda *args, **kwargs: getattr(language, name)(self, *args, **kwargs)

    def __getitem__(self, index: Any) -> tensor:
        result = self
        for axis, entry in enumerate(index if isinstance(index, tuple) else (index,)):
            if entry is None:
                result = result.moved("expand_dims", (*result.shape[:axis], 1, *result.shape[axis:]), axis)
            elif not isinstance(entry, slice) or entry != slice(None):
                raise ValueError(
                    "a block can be indexed only by : and None. To pick elements, use tl.where, tl.split or tl.gather"
                )
        return result

    def __iter__(self) -> Any:
        raise TypeError("a kernel cannot loop over a block's elements")

    def __bool__(self) -> bool:
        return bool(static(self))

    def __index__(self) -> int:
        return operator.index(static(self))

    def __float__(self) -> float:
        return float(static(self))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    def __neg__(self) -> tensor:
        return (
            tensor(emit(".neg", self.ref), self.dtype, self.shape)
            if self.dtype.is_floating()
            else binary("sub", 0, self)
        )

    def __pos__(self) -> tensor:
        return self

    def __invert__(self) -> tensor:
        return narrowed(emit(".not", self.ref), self.dtype, self.shape)

    def __pow__(self, exponent: Any) -> Any:
        if self.known is None:
            raise TypeError("a block has no **: multiply, or use triton.language.extra.libdevice.pow")
        return self.known ** static(exponent)

    __hash__ = object.__hash__


def _operator(name: str, swaps: bool) -> Callable[[Any, Any], Any]:
    def apply(self: tensor, other: Any) -> Any:
        if name in ("eq", "ne") and not isinstance(other, (tensor, int, float)):
            return NotImplemented
        return binary(name, other, self) if swaps else binary(name, self, other)

    return apply


_NAMES = {"truediv": "truediv", "floordiv": "div", "mod": "rem", "lshift": "shl", "rshift": "shr"}
for _name in ("add", "sub", "mul", "and", "or", "xor", *_NAMES):
    setattr(tensor, f"__{_name}__", _operator(_NAMES.get(_name, _name), False))
    setattr(tensor, f"__r{_name}__", _operator(_NAMES.get(_name, _name), True))
for _name, _own in {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "lt", "ge": "le"}.items():
    setattr(tensor, f"__{_name}__", _operator(_own, _name != _own))


class Aggregate:
    """A value that is made of blocks, which a loop or a branch may change, and of something `fixed`, which they may not."""

    fixed: Any = None

    def parts(self) -> list[Any]:
        raise NotImplementedError

    def with_parts(self, parts: list[Any]) -> Any:
        raise NotImplementedError


class Pointer(tensor, Aggregate):
    """Offsets into one of the kernel's tensors."""

    dtype: pointer_type

    def __init__(self, buffer: Ref, type_: pointer_type, offsets: tensor) -> None:
        super().__init__(buffer, type_, offsets.shape)
        self.fixed = buffer
        self.offsets = offsets

    def parts(self) -> list[Any]:
        return [self.offsets]

    def with_parts(self, parts: list[Any]) -> Pointer:
        return Pointer(self.ref, self.dtype, parts[0])

    def moved(self, name: str, shape: Iterable[int], *args: Any) -> Pointer:
        return self.with_parts([self.offsets.moved(name, shape, *args)])

    def __bool__(self) -> bool:
        return True


def static(value: Any, otherwise: Any = _REQUIRED) -> Any:
    """The Python value of what must be known while the kernel is traced. With `otherwise`, a tensor may stay one."""
    if not isinstance(value, tensor):
        return value
    if value.known is None and otherwise is _REQUIRED:
        raise TypeError(
            f"this needs a value that is known when the kernel is compiled, but got a tensor of {value}: is a tl.constexpr missing?"
        )
    return value if value.known is None else value.known


def broadcast_shapes(*shapes: Shape) -> Shape:
    columns = [set(sizes) - {1} or {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in columns):
        raise ValueError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} cannot be broadcast")
    return tuple(sizes.pop() for sizes in reversed(columns))


def broadcast_to(value: Any, shape: Shape) -> tensor:
    x = to_tensor(value)
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"the shape {list(x.shape)} cannot be broadcast to {list(shape)}")
    return x if x.shape == shape else x.moved("broadcast_to", shape, padded(shape))


def narrowed(ref: Ref, type_: dtype, shape: Shape, known: Any = None) -> tensor:
    """Rounds or wraps what was computed in 32 bits to a narrower type."""
    if type_ == types.uint16:
        ref = emit(".and", ref, 0xFFFF)
    elif type_.stored and type_.stored != type_.computed:
        ref = emit(".to", ref, type_.stored)
    return tensor(ref, type_, shape, known)


def constant(value: float, type_: dtype) -> tensor:
    if type_.is_fp8():
        raise TypeError("Brazier has no 8-bit floats")
    if type_.is_floating():
        text = repr(float(value)).replace("inf", "Infinity")
        return narrowed(emit("constant", text, type_.computed), type_, (), value)
    whole = int(bool(value)) if type_.is_bool() else int(value)
    half = 1 << (63 if type_.int_bitwidth == 64 else 31)
    fits = type_.get_int_min_value() <= whole <= type_.get_int_max_value()
    ref = emit("constant", str((whole + half) % (2 * half) - half), type_.computed)
    return tensor(ref, type_, (), bool(whole) if type_.is_bool() else whole) if fits else narrowed(ref, type_, ())


def to_tensor(value: Any) -> tensor:
    if isinstance(value, tensor):
        return value
    if not isinstance(value, (int, float)):
        raise TypeError(f"expected a block or a number, but got {value!r}")
    return constant(value, types.type_of_number(value))


def _reinterpreted(x: tensor, target: dtype) -> tensor:
    source, bits = x.dtype, target.primitive_bitwidth
    if source.primitive_bitwidth != bits:
        raise ValueError(f"a bitcast needs types of one width, but got {source} and {target}")
    if types.float16 in (source, target):
        raise TypeError("Brazier cannot bitcast to or from float16 in a kernel: use Tensor.view on the host")
    ref = x.ref
    if source.is_floating() != target.is_floating():
        ref = emit("reinterpret", emit(".shl", ref, 16) if target == types.bfloat16 else ref)
        ref = emit(".shr", ref, 16) if source == types.bfloat16 else ref
    return narrowed(ref, target, x.shape)


def cast(input: Any, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    target = dtype.scalar
    if not bitcast and isinstance(input, (int, float)):
        return constant(input, target)
    x = to_tensor(input)
    source = x.dtype
    if source == target:
        return x
    if source.is_ptr() or target.is_ptr():
        raise TypeError("Brazier cannot convert to or from a pointer: each points into one of the kernel's tensors")
    if target.is_fp8() or fp_downcast_rounding == "rtz":
        raise TypeError("Brazier has no 8-bit floats, and rounds only to the nearest")
    if bitcast:
        return _reinterpreted(x, target)
    if x.known is not None and not source.is_floating():
        return constant(x.known, target)
    ref = x.ref
    if source == types.uint32 and target.computed != "int32":
        ref = emit(".and", emit(".to", ref, "int64"), 0xFFFFFFFF)
    elif source.is_floating() and target == types.uint32:
        ref = emit(".to", ref, "int64")
    result = emit(".to", ref, target.computed)
    if source == types.uint64 and target.is_floating():
        result = emit("where", emit(".lt", ref, 0), emit(".add", result, 2.0**64), result)
    return narrowed(result, target, x.shape)


def common_type(a: Any, b: Any) -> dtype:
    for number, other in ((a, b), (b, a)):
        if isinstance(other, tensor) and isinstance(number, (int, float)):
            own = types.type_of_number(number)
            if types.rank(own) > types.rank(other.dtype):
                return own
            limits = (other.dtype.get_int_min_value(), other.dtype.get_int_max_value())
            fits = other.dtype.is_floating() or limits[0] <= number <= limits[1]
            return (
                other.dtype
                if fits
                else types.promote(own if own != types.uint32 or other.dtype == int32 else int64, other.dtype)
            )
    return types.promote(to_tensor(a).dtype, to_tensor(b).dtype)


def select(condition: Any, x: Any, y: Any) -> tensor:
    if isinstance(x, Pointer) or isinstance(y, Pointer):
        if getattr(x, "fixed", None) != getattr(y, "fixed", None):
            raise TypeError(
                "tl.where cannot choose between pointers into different tensors: load from both, with masks"
            )
        return x.with_parts([select(condition, x.offsets, y.offsets)])
    type_ = common_type(x, y)
    operands = [cast(condition, int1), cast(x, type_), cast(y, type_)]
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return tensor(emit("where", *(operand.ref for operand in operands)), type_, shape)


def is_nan(x: tensor) -> tensor:
    return binary("ne", x, x)


def _moved_pointer(name: str, a: Any, b: Any) -> tensor:
    pointer, step = (a, b) if isinstance(a, Pointer) else (b, a)
    if isinstance(step, Pointer) and step.fixed == pointer.fixed and name in ("eq", "ne", "lt", "le"):
        return binary(name, a.offsets, b.offsets)
    step = to_tensor(step)
    if not step.dtype.is_int() or not (name == "add" or (name == "sub" and pointer is a)):
        raise TypeError(f"a pointer can only be moved by integers, but got {a!r} and {b!r}: is a tl.load missing?")
    offsets = (
        tensor(emit("offset", step.ref), int32, step.shape) if step.dtype.int_bitwidth == 64 else cast(step, int32)
    )
    return pointer.with_parts([pointer.offsets + (offsets if name == "add" else -offsets)])


def _unsigned(name: str, x: tensor, y: tensor) -> tensor:
    """For 32 and 64 bits, where the top bit is the engine's sign."""
    bits = x.dtype.int_bitwidth
    signed = types.get_int_dtype(bits, True)
    a, b = cast(x, signed), cast(y, signed)
    top = constant(signed.get_int_min_value(), signed)
    if name in ("lt", "le"):
        return binary(name, a ^ top, b ^ top)
    if name == "shr":
        return cast((a >> b) & ~((top >> b) << 1), x.dtype)
    if name in ("minimum", "maximum"):
        return cast(binary(name, a ^ top, b ^ top) ^ top, x.dtype)
    # Half the dividend is not negative, and twice its quotient is at most 1 short.
    estimate = cast(select(b < 0, 0, (cast(x >> 1, signed) // b) << 1), x.dtype)
    quotient = estimate + cast(x - estimate * y >= y, x.dtype)
    return quotient if name == "div" else x - quotient * y


# Arithmetic wraps in one bit too.
_OF_BITS = {"add": "xor", "sub": "xor", "mul": "and"}
_COMPARISONS = ("eq", "ne", "lt", "le")
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "div": lambda a, b: int(a / b) if b else 0, "rem": lambda a, b: int(math.fmod(a, b)) if b else 0, "minimum": min, "maximum": max,
    "and": operator.and_, "or": operator.or_, **{name: getattr(operator, name) for name in ("add", "sub", "mul", *_COMPARISONS)},
}  # fmt: skip


def binary(name: str, a: Any, b: Any) -> tensor:
    if isinstance(a, Pointer) or isinstance(b, Pointer):
        return _moved_pointer(name, a, b)
    type_ = common_type(a, b)
    if name == "div" and type_.is_floating():
        raise TypeError("// takes integers: for floats, write tl.floor(a / b)")
    if name == "truediv" or (name == "rem" and type_.is_floating()):
        name, type_ = name.removeprefix("true"), types.promote(type_, float32)
    elif type_.is_bool() and name in _OF_BITS:
        name = _OF_BITS[name]
    elif type_.is_bool() and name not in ("and", "or", "xor", "eq", "ne"):
        type_ = int32
    x, y = cast(a, type_), cast(b, type_)
    result = int1 if name in _COMPARISONS else type_
    if x.known is not None and y.known is not None and name in _FOLDS and type_ in (int1, int32):
        return constant(_FOLDS[name](x.known, y.known), result)
    shape = broadcast_shapes(x.shape, y.shape)
    if type_ in (types.uint32, types.uint64) and name in ("lt", "le", "shr", "div", "rem", "minimum", "maximum"):
        return _unsigned(name, x, y)
    if name in ("minimum", "maximum"):
        return tensor(emit(name, x.ref, y.ref), type_, shape)
    return narrowed(emit(f".{name}", x.ref, y.ref), result, shape)
