"""The functions that PyTorch's files name, to rebuild their tensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from . import _types, sparse
from ._absent import absent
from ._link import request
from ._sharing import share_with
from ._tensor import Tensor
from .nn.parameter import Parameter
from .storage import TypedStorage

__getattr__ = absent(__name__)


def _rebuild_tensor_v2(
    storage: TypedStorage,
    offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool = False,
    hooks: Any = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    tensor: Tensor = request("withLayout", storage.row, size, stride, offset)
    share_with(tensor, storage.row)
    # PyTorch saves a conjugated or negated view as its source and a flag.
    if metadata and metadata.get("conj"):
        tensor = tensor.conj_physical()
    if metadata and metadata.get("neg"):
        tensor = -tensor
    return tensor.requires_grad_() if requires_grad else tensor


_rebuild_tensor = _rebuild_tensor_v2


def _rebuild_tensor_v3(
    storage: TypedStorage, offset: int, size: Any, stride: Any, requires_grad: bool, hooks: Any, dtype: str, *rest: Any
) -> Tensor:
    """For the unsigned dtypes, which `load` gives by name."""
    if dtype not in storage.wide:
        storage.wide[dtype] = storage.widened(dtype)
    return _rebuild_tensor_v2(storage.wide[dtype], offset, size, stride)


def _rebuild_sparse_tensor(layout: _types.layout, data: Sequence[Any]) -> Any:
    if layout is _types.sparse_coo:
        return sparse.sparse_coo_tensor(*data[:3])
    return sparse.sparse_compressed_tensor(*data, layout=layout)


def _rebuild_parameter(data: Tensor, requires_grad: bool, hooks: Any) -> Parameter:
    return Parameter(data, requires_grad)


def _rebuild_parameter_with_state(data: Tensor, requires_grad: bool, hooks: Any, state: dict[str, Any]) -> Any:
    return _rebuild_from_type_v2(Parameter, Parameter, (data, requires_grad), state)


def _rebuild_from_type_v2(rebuild: Callable[..., Tensor], kind: type, args: Sequence[Any], state: Any) -> Any:
    if not issubclass(kind, Tensor) or any(name in state for name in ("_handle", "_type", "_share")):
        raise TypeError(f"cannot rebuild a tensor as {kind.__name__} with the attributes {list(state)}")
    tensor = rebuild(*args)._become(kind)
    tensor.__dict__.update(state)
    return tensor


# Where PyTorch has it.
_rebuild_from_type_v2.__module__ = "torch._tensor"


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    attributes = tensor._attributes()
    if isinstance(tensor, Parameter):
        args: tuple[Any, ...] = (tensor.data, tensor.requires_grad, OrderedDict())
        return (_rebuild_parameter_with_state, (*args, attributes)) if attributes else (_rebuild_parameter, args)
    layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    args = (TypedStorage.of(tensor), *layout, tensor.requires_grad, OrderedDict())
    if type(tensor) is Tensor and not attributes:
        return _rebuild_tensor_v2, args
    return _rebuild_from_type_v2, (_rebuild_tensor_v2, type(tensor), args, attributes)
