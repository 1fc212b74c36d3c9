"""One specialization of a kernel: traced once, and launched many times."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

from torch import Tensor, _link, _sharing
from torch._calls import operator
from torch._types import TensorType

from .. import language as tl
from ..compiler.interpreter import Call, Source
from ..compiler.trace import Trace, tracing
from ..errors import CompilationError, InterpreterError, OutOfResources, raise_at
from ..language._types import BY_TORCH_NAME, type_of_number
from ..language._values import Pointer, constant
from ..tools.tensor_descriptor import TensorDescriptor

# Every WebGPU device allows this many threads. More of them are taken where each would hold more elements than that.
MOST_THREADS = 256
ELEMENTS_PER_THREAD = 64

LAUNCH = "_block_kernel"


def describe(value: Any, slots: list[Any], specializes: bool = True) -> Any:
    """What the code depends on in an argument. The tensors and numbers that are passed at each launch go to `slots`."""
    kind = type(value)
    if kind is int:
        if value == 1 and specializes:
            return "one"
        slots.append(value)
        return "size" if specializes and -(2**31) <= value < 2**31 else type_of_number(value)
    if isinstance(value, Tensor):
        # A tensor that is passed twice is one buffer, so a store through one pointer shows through the other.
        for at, other in enumerate(slots):
            if other is value:
                return ("same", at)
        slots.append(value)
        return ("pointer", value.dtype)
    if kind is float or kind is bool:
        slots.append(value)
        return tl.float32 if kind is float else tl.int1
    if isinstance(value, tuple):
        return ("tuple", kind, *(describe(each, slots, specializes) for each in value))
    if kind is TensorDescriptor:
        parts = (describe(each, slots) for each in (value.base, tuple(value.shape), tuple(value.strides)))
        return ("descriptor", *parts, tuple(value.block_shape), value.padding)
    number = _link.plain_number(value)
    if type(number) in (int, float, bool):
        return describe(number, slots, specializes)
    if value is None or isinstance(value, (str, tl.dtype)) or callable(value):
        return ("constant", kind, value)
    raise TypeError(f"a kernel takes tensors, numbers, None and tuples of them, but got {kind.__name__}")


class _Parameters:
    """Makes the kernel's values from descriptions, in the order in which `describe` filled the slots."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        # For each slot: its result's name, a name for listings, and its kind in the engine.
        self.slots: list[tuple[str, str, str]] = []
        self.values: list[Any] = []

    def add(self, name: str, kind: str) -> str:
        plain = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        while any(plain == other for _, other, _ in self.slots):
            plain += "_"
        self.slots.append((self.trace.new_ref(), plain, kind))
        return self.slots[-1][0]

    def make(self, name: str, description: Any) -> Any:
        match description:
            case "one":
                return 1
            case ("constant", _, value):
                return value
            case ("same", at):
                return self.values[at]
            case ("tuple", kind, *parts):
                return getattr(kind, "_make", tuple)([self.make(name, part) for part in parts])
            case ("descriptor", base, shape, strides, block_shape, padding):
                pointer = self.make(name, base)
                return tl.tensor_descriptor(
                    pointer, self.make("size", shape), self.make("stride", strides), block_shape, padding
                )
            case ("pointer", dtype):
                if dtype._name not in BY_TORCH_NAME:
                    raise TypeError(f"{name} has {dtype}, which a kernel cannot take")
                value = Pointer(
                    self.add(name, "pointer"), tl.pointer_type(BY_TORCH_NAME[dtype._name]), constant(0, tl.int32)
                )
            case "size":
                value = tl.tensor(self.add(name, "int32"), tl.int32, ())
            case _:
                passed = tl.int64 if description.is_int() and not description.is_bool() else description
                value = tl.cast(tl.tensor(self.add(name, passed.computed), passed, ()), description)
        self.values.append(value)
        return value


def _mentions(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _mentions(each)
    else:
        yield value


@lru_cache(maxsize=1024)
def _are_plain(*types: TensorType) -> bool:
    """Whether tensors are contiguous and on one device, so that the operator takes them as they are."""
    return all(each.device is types[0].device and each.is_dense_in(reversed(range(len(each.shape)))) for each in types)


def _counts_of(grid: Sequence[Any]) -> tuple[int, ...]:
    if not 1 <= len(grid) <= 3 or not all(hasattr(count, "__index__") and count >= 0 for count in grid):
        raise ValueError(f"a grid is a tuple of one to three whole numbers, but this is {grid!r}")
    return (*map(int, grid), 1, 1)[:3]


class CompiledKernel:
    # Scripts size their grids by these, which WebGPU does not tell. Few registers give many programs, which end evenly.
    n_regs, n_spills = 8, 0
    run: Callable[..., Any]

    def __init__(self, source: Source, descriptions: dict[str, Any], num_warps: int) -> None:
        self.name = source.function.__name__
        with tracing() as trace:
            trace.place = (source.file, source.function.__code__.co_firstlineno)
            parameters = _Parameters(trace)
            arguments = {name: parameters.make(name, description) for name, description in descriptions.items()}
            try:
                Call(source).run(arguments)
            except Exception as error:  # noqa: BLE001
                raise_at(trace.place, CompilationError, str(error))
        self.places = list(trace.places)
        self.prints = trace.prints
        self.largest_block = trace.largest_block
        self.metadata = SimpleNamespace(name=self.name, num_warps=num_warps, shared=1024)
        # A tensor that is never accessed would still take one of the GPU's few bindings.
        used = set(_mentions(trace.steps))
        kept = [(at, slot) for at, slot in enumerate(parameters.slots) if slot[0] in used]
        self.pointers, self.sizes, self.scalars = (
            [at for at, (_, _, kind) in kept if kind in kinds]
            for kinds in (("pointer",), ("int32",), ("bool", "int64", "float32"))
        )
        self.order = [at for at, _ in kept]
        # Several products keep several blocks alive at once.
        share = ELEMENTS_PER_THREAD // (2 if trace.products > 1 else 1)
        threads = min(max(32 * num_warps, trace.largest_block // share), MOST_THREADS)
        dtypes = [parameters.values[at].dtype.element_ty.stored for at in self.pointers]
        given = (self.name, [slot for _, slot in kept], json.dumps(trace.steps), self.places, dtypes, threads)
        self.kernel, self.number, writes, fault = _link.request("defineKernel", *given)
        if fault:
            raise_at(self.places[fault[0]], CompilationError, fault[1])
        self.writes = writes

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., Any]:
        return partial(self.run, grid=grid, warmup=False, num_warps=self.metadata.num_warps)

    def _init_handles(self) -> None:
        """Scripts call it before they read `n_regs`."""

    def launch(self, grid: Sequence[int], slots: list[Any], is_checked: bool) -> tuple[Any, ...] | None:
        """Gives the operator's path and arguments, if the launch was one call."""
        counts = _counts_of(grid)
        tensors = [slots[at] for at in self.pointers]
        if self.prints or is_checked:
            self._by_request("debugKernel", counts, slots)
            return None
        if 0 in counts or not self.writes:
            return None
        try:
            if not _are_plain(*[tensor._type for tensor in tensors]):
                self._by_request("launchKernel", counts, slots)
                return None
            sizes, scalars = tuple([slots[at] for at in self.sizes]), [slots[at] for at in self.scalars]
            operator(LAUNCH)(tensors, self.number, counts, sizes, scalars)
            return LAUNCH, tensors, self.number, counts, sizes, scalars
        except RuntimeError as error:
            if "this GPU" in str(error):
                raise OutOfResources(str(error)) from None
            raise

    def _by_request(self, service: str, counts: Sequence[int], slots: list[Any]) -> None:
        shared = _sharing.before_use([slots[at] for at in self.pointers])
        lines, fault = _link.request(service, self.kernel, counts, [slots[at] for at in self.order])
        for line in lines:
            print(line)
        if fault:
            raise_at(self.places[fault[0]], InterpreterError, fault[1])
        _sharing.after_call(shared)
