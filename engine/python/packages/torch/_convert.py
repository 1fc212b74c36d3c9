"""A tensor as something else: on another device, of another dtype, as text, or as a storage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _sharing, _types
from ._calls import operator
from ._from_data import as_dtype, legacy_tensor
from ._link import TensorBase, engine_device, request, state, tensor_classes
from ._types import CPU, DEVICES, GPU, defaults
from .overrides import handle_torch_function, has_torch_function

if TYPE_CHECKING:
    from ._tensor import Tensor

_cast = operator(".type")

LEGACY_NAMES = {
    _types.float32: "Float",
    _types.float64: "Double",
    _types.float16: "Half",
    _types.bfloat16: "BFloat16",
    _types.int64: "Long",
    _types.int32: "Int",
    _types.int16: "Short",
    _types.int8: "Char",
    _types.uint8: "Byte",
    _types.bool_: "Bool",
    _types.complex64: "ComplexFloat",
    _types.complex128: "ComplexDouble",
}


class LegacyType(type):
    """The class of `torch.FloatTensor` and its kin."""

    dtype: _types.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return legacy_tensor(args, cls.dtype, GPU if cls.is_cuda else CPU)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, state.tensor_class) and cast(instance) == f"{cls.__module__}.{cls.__name__}"


LEGACY_TYPES = {
    f"{module}.{name}Tensor": LegacyType(
        f"{name}Tensor", (), {"dtype": kind, "is_cuda": module != "torch", "__module__": module}
    )
    for module in ("torch", "torch.cuda")
    for kind, name in LEGACY_NAMES.items()
}


def parse_to(args: tuple[Any, ...], device: Any = None, dtype: Any = None) -> tuple[Any, _types.dtype | None, bool]:
    """Sorts the arguments of `to`, which come in any order: the device, the dtype, and whether to copy."""
    flags = []
    for arg in args:
        if isinstance(arg, TensorBase):
            device, dtype = arg._type.device, arg._type.dtype
        elif isinstance(arg, bool):
            flags.append(arg)
        elif isinstance(arg, (str, int, _types.device)):
            device = arg
        elif isinstance(arg, (_types.dtype, type)):
            dtype = arg
        elif arg is not None:
            raise TypeError(f"to() takes a device, a dtype or a tensor, but got {type(arg).__name__}")
    return device, dtype and as_dtype(dtype), flags[1:2] == [True]


def to(
    self: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: _types.memory_format | None = None,
) -> Tensor:
    """Converts the dtype, or moves to another device. With nothing to do, it gives the tensor itself."""
    if type(self) not in tensor_classes and has_torch_function((self,)):
        named = {"device": device, "dtype": dtype, "copy": copy, "memory_format": memory_format}
        return handle_torch_function(to, (self,), self, *args, **{name: each for name, each in named.items() if each})
    device, kind, copies = parse_to(args, device, dtype)
    place = None if device is None else engine_device(device)
    moves = place is not None and DEVICES[place] is not self._type.device
    result = self
    # A GPU cannot hold float64, so the dtype changes on the CPU.
    if moves and place == "cpu":
        result = request("move", result, place)
    if kind is not None and kind is not result._type.dtype:
        result = _cast(result, kind)
    if moves and place != "cpu":
        _sharing.before_use([result])
        result = request("move", result, place)
    if (copy or copies) and result is self:
        return self.clone(memory_format=memory_format)
    return result if memory_format in (None, _types.preserve_format) else result.contiguous(memory_format=memory_format)


def cast(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Converts to a dtype or to a type such as `torch.FloatTensor`. With no argument, names the tensor's type."""
    if dtype is None:
        return f"torch.{'cuda.' if self.is_cuda else ''}{LEGACY_NAMES[self.dtype]}Tensor"
    if dtype is type(self) or dtype == "torch.Tensor":
        return self.to(CPU, defaults.dtype)
    if isinstance(dtype, str):
        if dtype not in LEGACY_TYPES:
            raise ValueError(f"invalid type: '{dtype}'")
        dtype = LEGACY_TYPES[dtype]
    return (
        self.to(GPU if dtype.is_cuda else CPU, dtype.dtype) if isinstance(dtype, LegacyType) else self.to(dtype=dtype)
    )


def printed(tensor: Tensor) -> str:
    suffixes = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    if tensor.is_meta or (tensor.numel() == 0 and tensor.ndim != 1):
        suffixes.append(f"size={tuple(tensor.shape)}")
    if tensor.dtype not in (
        (defaults.dtype, defaults.dtype.to_complex(), _types.int64, _types.bool_)
        if tensor.numel()
        else (defaults.dtype,)
    ):
        suffixes.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad:
        node = tensor.grad_fn
        suffixes.append(f"grad_fn=<{node.name()}>" if node else "requires_grad=True")
    name = "tensor" if type(tensor).__module__.partition(".")[0] == "torch" else type(tensor).__name__
    if tensor.is_meta:
        return f"{name}({', '.join(['...', *suffixes])})"
    _sharing.before_use([tensor])
    text: str = request("format", tensor, suffixes)
    return name + text.removeprefix("tensor").replace("\n" + " " * len("tensor"), "\n" + " " * len(name))


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    request("setPrintOptions", {name: value for name, value in locals().items() if value is not None})
