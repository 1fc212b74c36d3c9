"""The queue to the engine. `engine/python/bridge/bridge.ts` is its other end."""

from __future__ import annotations

import builtins
import json
import math
import operator
import re
import struct
import sys
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import count
from json.encoder import encode_basestring_ascii as quoted
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

from . import _origins, _transport
from ._types import PYTHON_DTYPES, Named, TensorType, defaults, device, tensor_type

if TYPE_CHECKING:
    from ._sharing import Share
    from ._tensor import Tensor

# A negative number releases a handle, and a larger one than these repeats a call.
MODES, MODULE, POST, REQUEST, SLICE = 1, 2, 3, 4, 5
# The engine starts on a queue of this many numbers, or of this many bytes. After a wait the device may be idle, so the
# batches start small, and double.
FIRST_BATCH, LARGEST_BATCH, BATCH_BYTES = 64, 256, 1 << 16
# A browser has no threads, and plain lists and attributes are quicker.
_HAS_THREADS = sys.platform != "emscripten"


class Queue(list[float]):
    __slots__ = ()


class _SharedQueue(Queue):
    """What it becomes once a second thread uses tensors: each command is led by the modes of its thread."""

    __slots__ = ()

    def extend(self, command: Iterable[float]) -> None:
        super().extend((MODES, state.mode.number, *command))


queue = Queue() if _HAS_THREADS else []
next_handle = count(2, 2).__next__
_data = array("B")
_lock = threading.RLock()
_getframe = sys._getframe


class OutOfMemoryError(RuntimeError):
    __module__ = "torch"


class AcceleratorError(RuntimeError):
    """The device failed, or the work is past one of its limits."""

    __module__ = "torch"


class LinAlgError(RuntimeError):
    __module__ = "torch.linalg"


class Remote:
    """Something of the engine's, which lasts as long as this does."""

    _handle = _uses = 0

    def __del__(self, release: Callable[[float], None] = queue.append) -> None:
        if self._handle:
            release(-self._handle)


# The classes of tensors that take over no calls. A look-up here is quicker than `isinstance`.
tensor_classes: set[type] = set()


def no_torch_function(*args: Any, **kwargs: Any) -> Any:
    """The `__torch_function__` of a subclass whose tensors behave as plain ones."""
    return NotImplemented


class TensorBase(Remote):
    _type: TensorType
    # What a tensor and its views have in common. It is made when there is a view, or a NumPy array.
    _share: Share | None = None

    def __init_subclass__(cls) -> None:
        if getattr(cls, "__torch_function__", None) is no_torch_function:
            tensor_classes.add(cls)


class Function:
    """A function that the engine may ask for. It can as long as this exists."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call
        self.number = next_handle()
        _functions[self.number] = self

    def keep(self) -> Function:
        """Makes it last until the engine has no more use for it."""
        _kept[self.number] = self
        return self


_functions: WeakValueDictionary[int, Function] = WeakValueDictionary()
_kept: dict[int, Function] = {}


class Tagged(NamedTuple):
    """An operator's arguments, among which the engine must tell an int from a float."""

    value: Any


class Whole(int):
    """An int that an operator takes as it takes a float: other values make the same call."""


class Handles(NamedTuple):
    """A list of tensors, in a form that is quicker to send."""

    tensors: Iterable[Remote]


class Settings(NamedTuple):
    grad: bool = True
    # The dtype for each of the engine's devices that is under autocast.
    autocast: tuple[tuple[str, str], ...] = ()
    attention: tuple[str, ...] | None = None
    device: str = "cpu"
    dtype: str = "float32"
    # Whether any tensor shares its elements with an array, and whether a transform of torch.func is running.
    shares: bool = False
    transforms: bool = False
    # Whether a function is being traced, which runs none of its calls.
    traces: bool = False
    # Whether the `__torch_function__` of a subclass is called, and whether a TorchFunctionMode is open.
    subclasses: bool = True
    intercepts: bool = False


class Mode:
    """Settings, as one object for all equal ones: it is part of each call's key."""

    def __init__(self, settings: Settings, number: int) -> None:
        self.settings = settings
        self.number = number
        # Another thread may make a tensor that shares an array at any time.
        self.is_careful = settings.shares or settings.transforms or type(queue) is _SharedQueue
        self.after: dict[tuple[Any, ...], Mode] = {}


# The engine starts in the first.
_modes = {Settings(): Mode(Settings(), 0)}


class State:
    __slots__ = ("batch", "is_capturing", "known_sites", "mode", "sites", "tensor_class", "transport")

    def __init__(self) -> None:
        self.mode = _modes[Settings()]
        self.batch = FIRST_BATCH
        self.is_capturing = False
        # In a compiled call: the template and the site of each operator of the last call, and those yet to come.
        self.sites: list[tuple[Any, int]] = []
        self.known_sites: Iterator[tuple[Any, int]] | None = None
        self.transport: _transport.Transport | None = None
        self.tensor_class: type[Tensor]


class _ThreadedState(State):
    """As in PyTorch, each thread has its own grad mode, autocast and default device."""

    _threads = threading.local()

    @property
    def mode(self) -> Mode:
        try:
            return self._threads.mode
        except AttributeError:
            return self._welcome()

    @mode.setter
    def mode(self, mode: Mode) -> None:
        self._threads.mode = mode

    def _welcome(self) -> Mode:
        with _lock:
            queue.__class__ = _SharedQueue
            for mode in _modes.values():
                mode.is_careful = True
            self.mode = _modes[Settings()]
            self.mode = _mode_for(Settings(dtype=defaults.dtype._name))
        return self.mode


state = _ThreadedState() if _HAS_THREADS else State()


def change_mode(**change: Any) -> Settings:
    """Gives the settings as they were."""
    old = state.mode
    mode = old.after.get(key := tuple(change.items()))
    if mode is None:
        mode = old.after[key] = _mode_for(old.settings._replace(**change))
    state.mode = mode
    queue.extend((MODES, mode.number))
    return old.settings


def _mode_for(new: Settings) -> Mode:
    with _lock:
        if new not in _modes:
            _modes[new] = Mode(new, len(_modes))
            given = {"autocast": dict(new.autocast), "attention": new.attention}
            settings = {name: value for name, value in given.items() if value is not None and value != {}}
            _enqueue(-1, _message("defineModes", [{"grad": new.grad, "device": new.device, "settings": settings}]))
        return _modes[new]


@cache
def has_gpu() -> bool:
    return bool(request("hasGpu"))


def engine_device(given: device | str | int) -> str:
    """The engine's name for a device, which must exist."""
    place = given if isinstance(given, device) else device(given)
    if place.type in ("cpu", "meta"):
        return place.type
    if place.type != "cuda":
        raise RuntimeError(f'Brazier has no device "{place.type}": use "cpu", or "cuda" for the GPU')
    if not has_gpu():
        raise RuntimeError('the device "cuda" is not available, since there is no WebGPU adapter to use: use "cpu"')
    if place.index:
        raise RuntimeError(f"invalid device ordinal {place.index}: there is one GPU")
    return "webgpu"


def plain_number(value: Any) -> Any:
    """Python's own number for one of NumPy's, or of a subclass. Anything else stays as it is."""
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, float):
        return float(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item") and not isinstance(value, TensorBase):
        return value.item()
    return value


def _encode(value: Any, blobs: list[memoryview]) -> str:
    """As JSON, in which an object has one key that tags it."""
    kind = type(value)
    if kind in tensor_classes or kind is Remote:
        return f'{{"handle":{value._handle}}}'
    if kind is str:
        return quoted(value)
    if kind is bool or value is None:
        return "null" if value is None else "true" if value else "false"
    if kind is int:
        return str(value) if abs(value) < 2**53 else f'{{"int":"{value}"}}'
    if kind is float:
        return f'{{"float":{value!r}}}' if math.isfinite(value) else f'{{"float":"{value}"}}'
    if kind is Tagged:
        return f'{{"tagged":{_encode(value.value, blobs)}}}'
    if kind is Handles:
        return f'{{"handles":{[tensor._handle for tensor in value.tensors]}}}'
    if isinstance(value, (list, tuple, range)):
        return f"[{','.join([_encode(entry, blobs) for entry in value])}]"
    if isinstance(value, dict):
        entries = ",".join([f"{quoted(str(name))}:{_encode(entry, blobs)}" for name, entry in value.items()])
        return f'{{"dict":{{{entries}}}}}'
    if isinstance(value, (bytes, bytearray, memoryview, array)):
        start = sum(map(len, blobs))
        blobs.append(memoryview(value).cast("B") if len(value) else memoryview(b""))
        return f'{{"bytes":[{start},{start + len(blobs[-1])}]}}'
    if isinstance(value, Remote):
        return f'{{"handle":{value._handle}}}'
    return f'{{"function":{value.number}}}' if kind is Function else _encode(_plain(value), blobs)


def _plain(value: Any) -> str | float:
    kind = type(value)
    if isinstance(value, Named):
        return value._name
    if kind is device:
        return engine_device(value)
    if kind is type and value in PYTHON_DTYPES:
        return PYTHON_DTYPES[value]._name
    if isinstance(value, str):
        return "".join(value)
    number: float = plain_number(value)
    if type(number) in (bool, int, float):
        return number
    if hasattr(value, "__index__") and not hasattr(value, "shape"):
        return operator.index(value)
    raise TypeError(f"expected a tensor, a number or a list of them, but got {kind.__module__}.{kind.__qualname__}")


Message = tuple[bytes, list[memoryview]]


def _message(service: str, args: Iterable[Any]) -> Message:
    blobs: list[memoryview] = []
    return ",".join([f'["{service}"', *[_encode(arg, blobs) for arg in args]]).encode() + b"]", blobs


def _append(message: Message) -> tuple[int, int]:
    start = len(_data)
    _data.frombytes(message[0])
    for blob in message[1]:
        _data.frombytes(blob)
    return start, start + len(message[0])


def _enqueue(site: int, message: Message) -> None:
    with _lock:
        queue.extend((POST, site, *_append(message)))


def _send(site: int = 0, message: Message | None = None) -> _transport.Reply | None:
    with _lock:
        if state.transport is None:
            state.transport = _transport.connect()
        # A finalizer may add to the queue at any time.
        taken = queue[:]
        del queue[: len(taken)]
        if message:
            taken += (MODES, state.mode.number) if type(queue) is _SharedQueue else ()
            taken += (REQUEST, site, *_append(message))
        numbers = array("d", struct.pack(f"{len(taken)}d", *taken))
        state.batch = FIRST_BATCH if message else min(2 * state.batch, LARGEST_BATCH)
        try:
            return state.transport.send(numbers, _data, message is not None)
        finally:
            del _data[:]


def flush() -> None:
    """Lets the engine start on the queue."""
    _send()


site_of = _origins.site_finder(lambda *site: _enqueue(-1, _message("defineSite", site)))


def post(service: str, *args: Any) -> None:
    """Queues a service. An error comes out at the next request."""
    _enqueue(site_of(_getframe(1)), _message(service, args))
    if len(queue) > state.batch or len(_data) > BATCH_BYTES:
        _send()


def wrap(handle: int, kind: TensorType) -> Tensor:
    tensor = object.__new__(state.tensor_class)
    tensor._handle = handle
    tensor._type = kind
    return tensor


def _untag(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag == "tensor":
        return wrap(content[0], tensor_type(*content[1:]))
    if tag == "bytes":
        return _received[-1][content[0] : content[1]]
    if tag == "handle":
        remote = Remote()
        remote._handle = content
        return remote
    return {"float": float, "int": int, "dict": dict}[tag](content)


_received: list[memoryview] = []
_parse = json.JSONDecoder(object_hook=_untag).raw_decode


def _exchange(site: int, message: Message) -> Any:
    with _lock:
        reply = _send(site, message)
        assert reply is not None
        _received.append(reply[1])
        try:
            return _parse(reply[0])[0]
        finally:
            _received.pop()


# The engine words its advice for TypeScript.
_REWORDINGS = [
    (r"\{ (\w+): ([^{}]+?) \}", r"\1=\2"),
    (r"(?<==)true\b|\btrue(?= or false)", "True"),
    (r"(?<==)false\b|(?<=True or )false\b", "False"),
    (r"\bnull\b", "None"),
    (r"\ban array\b", "a list"),
    (r"torch\.no_grad\(\(\) => …\)", "`with torch.no_grad():`"),
    (r"\bwebgpu\b", "cuda"),
    (r" Unused tensors are freed only while.*", ""),
]


def _raise(kind: str, message: str) -> NoReturn:
    for pattern, replacement in _REWORDINGS:
        message = re.sub(pattern, replacement, message)
    if kind in ("OutOfMemoryError", "AcceleratorError"):
        raise globals()[kind](message)
    if re.search("matrix is (singular|not positive)", message):
        raise LinAlgError(message)
    raise getattr(builtins, kind, RuntimeError)(message)


def _call_back(number: int, args: list[Any], grad: bool, without_autocast: bool) -> Any:
    function = _functions.get(number)
    outer = state.mode
    change_mode(grad=grad, autocast=() if without_autocast else outer.settings.autocast)
    try:
        return function.call(*args) if function else None
    finally:
        # The engine puts its own modes back.
        shares = state.mode.settings.shares
        state.mode = outer
        if shares:
            change_mode(shares=True)


def request(service: str, *args: Any) -> Any:
    """Runs the queue and then a service, and calls the functions that it asks for on the way."""
    site = site_of(_getframe(1))
    kind, value, dropped = _exchange(site, _message(service, args))
    raised: BaseException | None = None
    while True:
        for number in dropped:
            _kept.pop(number, None)
        if kind == "value":
            return value
        if kind == "error":
            if raised is None or value[0] != "Python":
                _raise(*value)
            try:
                raise raised
            finally:
                raised = None
        try:
            # The engine borrows what is returned, so it is held until the next reply.
            returned = _call_back(*value)
            answer = _message("return", [returned])
        except BaseException as error:  # noqa: BLE001
            raised = error
            answer = _message("raise", [f"{type(error).__name__}: {error}"])
        kind, value, dropped = _exchange(site, answer)
