"""`Tensor`: Python's protocols, and the members that are no operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from . import _convert, _from_data, _indexing, _sharing, _types
from ._calls import operator
from ._elements import nest, unpack
from ._link import Remote, next_handle, post, request, state, tensor_classes, wrap
from ._tensor_facts import TensorFacts
from ._tensor_operators import TensorOperators
from ._types import CPU, GPU, Size, tensor_type
from .generated.methods import OperatorMethods
from .overrides import has_torch_function, keep_class, plain_subclasses

if TYPE_CHECKING:
    from .autograd.graph import Node
    from .utils.hooks import RemovableHandle

_copy, _real, _imag = operator("copy_"), operator("real"), operator("imag")


class Tensor(TensorOperators, TensorFacts, OperatorMethods):
    """A strided array on a device, with its place in the autograd graph."""

    __module__ = "torch"
    # NumPy's operators leave the work to ours.
    __array_priority__ = 1000
    # The gradient as it was last handed out, so that it is the same object each time.
    _known_grad: Tensor | None = None
    __torch_function__: Any = classmethod(keep_class)

    def __new__(cls, *args: Any, device: Any = None) -> Self:
        return _from_data.legacy_tensor(args, _types.defaults.dtype, device)._become(cls)

    def _become(self, cls: type[Any]) -> Any:
        self.__class__ = cls
        return self

    @staticmethod
    def _make_subclass(kind: type[Any], data: Tensor, require_grad: bool = False) -> Any:
        with plain_subclasses():
            made = data.detach()._become(kind)
        return made.requires_grad_() if require_grad else made

    def as_subclass(self, cls: type[Any]) -> Any:
        with plain_subclasses():
            return self.view_as(self)._become(cls)

    def storage_offset(self) -> int:
        return int(request("offsetOf", self))

    def data_ptr(self) -> int:
        """No address, but equal exactly where two tensors start at the same element."""
        return ((request("storageOf", self)[0] + 1) << 36) + self.storage_offset() * self.itemsize

    def untyped_storage(self) -> Any:
        return self.storage().untyped()

    def storage(self) -> Any:
        from .storage import TypedStorage

        # The tensor itself may be given other elements later.
        return TypedStorage.of(self if state.is_capturing else Tensor._make_subclass(Tensor, self))

    @property
    def _version(self) -> int:
        return int(request("storageOf", self)[3])

    # Reads.

    def _read(self, reason: str) -> memoryview:
        if self._share:
            _sharing.before_use([self])
        data: memoryview = request("read", self, reason)
        return data

    def item(self) -> Any:
        if self._type.numel != 1:
            raise RuntimeError(f"a Tensor with {self._type.numel} elements cannot be converted to Scalar")
        return unpack(self._read("item() reads a value"), self.dtype)[0]

    def tolist(self) -> Any:
        return nest(unpack(self._read("tolist() reads values"), self.dtype), self.shape)

    def numpy(self, *, force: bool = False) -> Any:
        if force:
            return self.detach().cpu().numpy()
        if self.is_cuda:
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first."
            )
        if state.mode.settings.grad and self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.")
        if self.is_complex():
            return _sharing.to_numpy(operator("view_as_real")(self)).view(self.dtype._name)[..., 0]
        return _sharing.to_numpy(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.detach().numpy().__dlpack_device__()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        return _sharing.copy_array(array.astype("uint8") if array.dtype == bool else array)

    def _scalar(self) -> Any:
        if self._type.numel != 1:
            raise ValueError("only one element tensors can be converted to Python scalars")
        return self.item()

    def __bool__(self) -> bool:
        if self._type.numel != 1:
            many = "more than one value" if self._type.numel else "no values"
            raise RuntimeError(f"Boolean value of Tensor with {many} is ambiguous")
        return bool(self.item())

    is_nonzero = __bool__

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self._type.numel != 1 or self.dtype.is_floating_point:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return int(self.item())

    def __format__(self, format_spec: str) -> str:
        if not self._type.shape and type(self) is Tensor:
            return format(self.item(), format_spec)
        return object.__format__(self, format_spec)

    def __repr__(self) -> str:
        return _convert.printed(self)

    def __iter__(self) -> Iterator[Tensor]:
        if not self._type.shape:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind(0)) if len(self) <= 1024 else (self[row] for row in range(len(self)))

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    def __contains__(self, element: Any) -> bool:
        return bool((self == element).any())

    __getitem__ = _indexing.get_item
    __setitem__ = _indexing.set_item

    # Conversions.

    to = _convert.to

    def cpu(self, memory_format: Any = None) -> Tensor:
        return self.to(CPU, memory_format=memory_format)

    def cuda(self, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Tensor:
        return self.to(GPU if device is None else device, memory_format=memory_format)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def pin_memory(self) -> Self:
        """The tensor itself: an upload needs no pinned memory."""
        return self

    share_memory_ = pin_memory

    def is_pinned(self) -> bool:
        return False

    def record_stream(self, stream: Any) -> None:
        """There is one queue, so no other can be using the tensor."""

    def copy_(self, src: Any, non_blocking: bool = False) -> Self:
        if isinstance(src, Tensor) and src._type.device is not self._type.device:
            src = src.to(self.device, self.dtype)
        _copy(self, src)
        return self

    def to_sparse(self) -> Any:
        from .sparse import _call

        return _call(".to_sparse", self)

    to_sparse_coo = to_sparse

    def to_sparse_csr(self) -> Any:
        return self.to_sparse().to_sparse_csr()

    def to_dense(self) -> Any:
        return self

    def new_tensor(self, data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
        return _from_data.tensor(data, dtype or self.dtype, self.device if device is None else device, requires_grad)

    def new(self, *args: Any, device: Any = None) -> Tensor:
        return _from_data.legacy_tensor(args, self.dtype, self.device if device is None else device)

    @property
    def T(self) -> Tensor:
        return self.permute(*range(self.ndim - 1, -1, -1)) if self.ndim else self.view(())

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    H = mH = property(operator(".adjoint"))
    real = property(_real, lambda self, source: _real(self).copy_(source))
    imag = property(_imag, lambda self, source: _imag(self).copy_(source))

    def cfloat(self) -> Tensor:
        return self.to(_types.complex64)

    def cdouble(self) -> Tensor:
        return self.to(_types.complex128)

    # Changes of shape in place.

    def _reshape_(self, name: str, *args: Any) -> Self:
        self._type = tensor_type(*request("reshapeInPlace", self, name, args))
        return self

    def squeeze_(self, dim: int | Sequence[int] | None = None) -> Self:
        return self._reshape_("squeeze", dim)

    def unsqueeze_(self, dim: int) -> Self:
        return self._reshape_("unsqueeze", dim)

    def transpose_(self, dim0: int, dim1: int) -> Self:
        return self._reshape_("transpose", dim0, dim1)

    def t_(self) -> Self:
        return self._reshape_("t")

    def resize_(self, *sizes: Any, memory_format: Any = None) -> Self:
        shape = Size(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)
        if shape == self.shape:
            return self
        if self.requires_grad:
            raise RuntimeError("cannot resize variables that require grad")
        start = self.storage_offset()
        room = request("storageOf", self)[1] - start if self.numel() else 0
        row: Tensor = request("rowOf", self, start, min(room, shape.numel()))
        if room < shape.numel():
            row, old = self.new_zeros(shape.numel()), row
            row[:room] = old
        else:
            _sharing.share_with(row, self)
        self.data = row.view(shape)
        return self

    def resize_as_(self, tensor: Tensor) -> Self:
        return self.resize_(tensor.shape)

    def resize(self, *sizes: Any) -> Tensor:
        return self.reshape(*sizes)

    def set_(self, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None) -> Self:
        """Takes the elements of another tensor, or a part of a storage."""
        from .storage import tensor_over

        if source is None or (isinstance(source, Tensor) and size is None):
            self.data = self.new_empty(0) if source is None else source
        elif isinstance(source, Tensor):
            self.data = tensor_over(
                source.storage(), self.dtype, source.storage_offset() + storage_offset, size, stride
            )
        else:
            self.data = tensor_over(source, self.dtype, storage_offset, size, stride)
        return self

    def apply_(self, callable: Callable[[Any], Any]) -> Self:
        values = [callable(value) for value in self.reshape(-1).tolist()]
        return self.copy_(self.new_tensor(values).view(self.shape))

    # Autograd.

    @property
    def requires_grad(self) -> bool:
        return (self.dtype.is_floating_point or self.dtype.is_complex) and request("requiresGrad", self)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        request("setRequiresGrad", self, bool(requires_grad))
        return self

    @property
    def is_leaf(self) -> bool:
        return bool(request("isLeaf", self))

    @property
    def grad(self) -> Any:
        found = request("gradOf", self, self._known_grad)
        if found is not True:
            self._known_grad = found
            if found is not None:
                found._share = _sharing.Share(is_grad=True)
        return self._known_grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is None:
            post("assignGrad", self, None)
        elif isinstance(grad, Tensor):
            request("assignGrad", self, grad)
        else:
            raise TypeError(f"assigned grad expected to be a Tensor or None but got grad of type {type(grad).__name__}")
        self._known_grad = grad

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    _grad = grad

    @property
    def grad_fn(self) -> Node | None:
        from .autograd.graph import Node

        found: Remote | None = request("nodeOf", self)
        return None if found is None else Node(found)

    @property
    def data(self) -> Tensor:
        """The same elements, hidden from autograd. Assigning to it swaps this tensor's storage."""
        if state.mode.settings.transforms:
            return self.detach()
        hidden = wrap(next_handle(), self._type)
        post("hideAs", hidden._handle, self)
        _sharing.share_with(hidden, self)
        return hidden._become(type(self)) if has_torch_function((self,)) else hidden

    @data.setter
    def data(self, source: Tensor) -> None:
        if not isinstance(source, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(source).__name__}")
        request("assignData", self, source)
        self._type = source._type
        _sharing.share_with(self, source)

    def detach_(self) -> Self:
        request("detachInPlace", self)
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `grad` of every leaf that it depends on."""
        from .autograd import backward

        backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def retain_grad(self) -> None:
        request("retainGrad", self)
        self._retains_grad = True

    @property
    def retains_grad(self) -> bool:
        return "_retains_grad" in vars(self) and not self.is_leaf

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Calls `hook` with the tensor's gradient. If it returns a tensor, that replaces the gradient."""
        from .autograd.graph import add_hook

        return add_hook(self, hook, False)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Calls `hook` with this leaf each time that `backward()` has updated its `grad`."""
        from .autograd.graph import add_hook

        return add_hook(self, hook, True)

    # Copies.

    def _attributes(self) -> dict[str, Any]:
        """Those that the user has set."""
        own = ("_handle", "_type", "_share", "_known_grad", "_leaf_hooks", "_retains_grad")
        return {name: value for name, value in self.__dict__.items() if name not in own}

    def __copy__(self) -> Self:
        copy: Self = Tensor._make_subclass(type(self), self, self.requires_grad)
        copy.__dict__.update(self._attributes())
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        from copy import deepcopy

        if not self.is_leaf:
            raise RuntimeError(
                "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol at the moment."
            )
        copy: Self = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
        memo[id(self)] = copy
        if type(self) is Tensor and self.dtype.is_floating_point and self.grad is not None:
            copy.grad = deepcopy(self.grad, memo)
        copy.__dict__.update(deepcopy(self._attributes(), memo))
        return copy

    def __reduce_ex__(self, protocol: Any) -> Any:
        from ._utils import reduce_tensor

        return reduce_tensor(self)

    # This comes last, since it hides Python's `type` from what follows.
    type = _convert.cast


state.tensor_class = Tensor
tensor_classes.add(Tensor)


def __getattr__(name: str) -> Any:
    """PyTorch's files look for `_rebuild_from_type_v2` here."""
    if not name.startswith("_rebuild"):
        raise AttributeError(f"Brazier does not have torch._tensor.{name}")
    from . import _utils

    return getattr(_utils, name)
