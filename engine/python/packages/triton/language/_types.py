"""Triton's types, and its rules of promotion."""

from __future__ import annotations

from enum import Enum
from typing import Any


class dtype:
    def __init__(self, name: str, bits: int, stored: str | None = None) -> None:
        self.name = name
        self.primitive_bitwidth = self.int_bitwidth = bits
        self.itemsize = max(bits // 8, 1)
        # The engine's dtype that has its values, and the one that they are computed in.
        self.stored = stored
        family = "float" if self.is_floating() else "int"
        self.computed = "bool" if bits == 1 else f"{family}{max(bits, 32)}"

    @property
    def scalar(self) -> dtype:
        return self

    def is_floating(self) -> bool:
        return self.name.startswith(("fp", "bf"))

    def is_int(self) -> bool:
        return "int" in self.name and not self.is_ptr()

    def is_int_unsigned(self) -> bool:
        return self.name.startswith("uint") or self.is_bool()

    def is_int_signed(self) -> bool:
        return self.is_int() and not self.is_int_unsigned()

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def get_int_max_value(self) -> int:
        return int(2 ** (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -self.get_int_max_value() - 1 if self.is_int_signed() else 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("is_fp", "is_bf", "is_int", "is_uint")):
            return lambda: self.name == name[3:]
        raise AttributeError(f"the type {self.name} has no {name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class pointer_type(dtype):
    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        super().__init__(f"pointer<{element_ty}>", 64)
        self.element_ty = element_ty


class block_type(dtype):
    def __init__(self, element_ty: dtype, shape: Any) -> None:
        super().__init__(f"<{list(shape)}, {element_ty}>", element_ty.primitive_bitwidth)
        self.element_ty = element_ty
        self.shape = tuple(shape)

    @property
    def scalar(self) -> dtype:
        return self.element_ty


int1 = dtype("int1", 1, "bool")
int8, int16, int32, int64 = (dtype(f"int{bits}", bits, f"int{bits}") for bits in (8, 16, 32, 64))
uint8 = dtype("uint8", 8, "uint8")
uint16, uint32, uint64 = (dtype(f"uint{bits}", bits) for bits in (16, 32, 64))
float16, float32, float64 = (dtype(f"fp{bits}", bits, f"float{bits}") for bits in (16, 32, 64))
bfloat16 = dtype("bf16", 16, "bfloat16")
# Kernels compare with these. No value can have one.
float8e5, float8e4nv, float8e4b8, float8e4b15, float8e5b16 = (
    dtype(f"fp8{name}", 8) for name in ("e5", "e4nv", "e4b8", "e4b15", "e5b16")
)

BY_TORCH_NAME = {
    each.stored: each for each in (int1, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
}


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    return {8: (uint8, int8), 16: (uint16, int16), 32: (uint32, int32), 64: (uint64, int64), 1: (int1, int1)}[bitwidth][
        signed
    ]


def type_of_number(value: float) -> dtype:
    if isinstance(value, bool):
        return int1
    if isinstance(value, float):
        return float64 if 0 < abs(value) < 2.0**-126 or 3.4028235e38 < abs(value) < float("inf") else float32
    for each in (int32, uint32, int64, uint64):
        if each.get_int_min_value() <= value <= each.get_int_max_value():
            return each
    raise ValueError(f"{value} does not fit in 64 bits")


def rank(type_: dtype) -> int:
    """A Python number takes a tensor's type, unless its own has a higher rank."""
    return 2 if type_.is_floating() else 0 if type_.is_bool() else 1


def promote(a: dtype, b: dtype) -> dtype:
    if a == b:
        return a
    if a.is_floating() or b.is_floating():
        return next((each for each in (float64, float32, float16) if each in (a, b)), float32)
    if a.int_bitwidth == b.int_bitwidth:
        return a if a.is_int_unsigned() else b
    return a if a.int_bitwidth > b.int_bitwidth else b


class _ConstantType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return not hasattr(value, "ref")


class constexpr(metaclass=_ConstantType):
    """Marks a parameter whose value is known while the kernel is traced. Such a value is a plain Python one here."""

    def __new__(cls, value: Any) -> Any:
        kind = type(value)
        return type(kind.__name__, (kind,), {"value": value})(value) if kind in (int, float, str) else value


class const:
    """Marks a pointer that is only read."""


class PropagateNan(Enum):
    NONE = 0
    ALL = 0xFFFF
