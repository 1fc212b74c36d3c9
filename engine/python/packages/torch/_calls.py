"""Operator calls.

The first call of a kind waits for the engine, which answers with a template. From then on Python knows the types of
the results, so a call is a few numbers in the queue.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from operator import attrgetter, length_hint
from sys import _getframe
from typing import TYPE_CHECKING, Any

from . import _sharing
from ._elements import pack, upload
from ._link import (
    Remote,
    Tagged,
    TensorBase,
    Whole,
    engine_device,
    flush,
    next_handle,
    plain_number,
    post,
    queue,
    request,
    site_of,
    state,
    tensor_classes,
    wrap,
)
from ._old_forms import modern_form
from ._origins import latest_sites
from ._sharing import Share, share_with
from ._types import Size, TensorType, defaults, device, dtype, memory_format, strided, tensor_type
from .overrides import handle_torch_function, is_tensor_like

if TYPE_CHECKING:
    from ._tensor import Tensor

Operator = Callable[..., Any]

MOST_TEMPLATES = 20_000
# Arguments that stand for themselves in a key. A bool or a float would be taken for the int that it equals.
_PLAIN = frozenset((int, str, type(None), dtype, device, memory_format, type))
_TRUE, _FALSE, _FLOAT, _WHOLE, _OPEN, _CLOSE, _NAME, _UNKNOWN, _TAKEN = (object() for _ in range(9))
_NO_SITE = (None, 0)
_new = object.__new__


class Template:
    __slots__ = ("number", "only", "pack", "results", "takes_floats", "viewed", "waits")

    def __init__(
        self, number: int, waits: bool, takes_floats: bool, results: list[Any], pack: Callable[[list[Any]], Any]
    ) -> None:
        self.number = number
        self.waits = waits
        self.takes_floats = takes_floats
        # For each result its type, or None if it is an argument; and the argument that it is or views, or -1.
        self.results: list[tuple[TensorType | None, int]] = [
            (kind and tensor_type(*kind), source) for kind, source in results
        ]
        self.pack = pack
        # The same for the result, if that is one new tensor that need not be waited for.
        self.only, self.viewed = self.results[0] if pack is _alone and not waits else (None, -1)


# The templates of calls whose floats are part of the call are in a dict of their own, by those floats.
_known: dict[tuple[Any, ...], Any] = {}
_learned = 0


def _alone(results: list[Any]) -> Any:
    return results[0]


def _nothing(_: list[Any]) -> None:
    return None


@cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    def show(self: Any) -> str:
        lines = ",\n".join(f"{field}={value!r}" for field, value in zip(fields, self, strict=True))
        return f"torch.return_types.{name}(\n{lines})"

    def reduce(self: Any) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    members = {"__slots__": (), "__repr__": show, "__reduce__": reduce, "__module__": "torch.return_types"}
    return type(name, (namedtuple(name, fields),), members)


def _describe(values: Iterable[Any], key: list[Any], tensors: list[Any], floats: list[float]) -> None:
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            key.append(value)
        elif kind in tensor_classes:
            key.append(value._type)
            tensors.append(value)
        elif kind is float or kind is Whole:
            key.append(_FLOAT if kind is float else _WHOLE)
            floats.append(value)
        elif kind is bool:
            key.append(_TRUE if value else _FALSE)
        elif kind is Size or (kind is tuple and _PLAIN.issuperset(map(type, value))):
            key += (_OPEN, *value, _CLOSE)
        elif isinstance(value, (tuple, list, range)):
            key.append(_OPEN)
            _describe(value, key, tensors, floats)
            key.append(_CLOSE)
        elif isinstance(value, TensorBase) and not state.mode.settings.subclasses:
            key.append(value._type)
            tensors.append(value)
        elif hasattr(kind, "__torch_function__"):
            key.append(_TAKEN)
        elif isinstance(value, Remote):
            # A generator that is made for one draw would only fill the cache.
            value._uses += 1
            key.append((value._handle,) if value._uses > 8 else _UNKNOWN)
        elif type(number := plain_number(value)) in (bool, int, float):
            _describe((number,), key, tensors, floats)
        else:
            key.append(value if value is strided else _UNKNOWN)


def _write_into(path: str, out: Any, result: Any) -> Any:
    targets, values = (each if isinstance(each, (tuple, list)) else (each,) for each in (out, result))
    for target, value in zip(targets, values, strict=True):
        if value.requires_grad:
            raise RuntimeError(f"{path}(): out= does not support autograd, but an argument requires grad")
        if value.dtype.is_floating_point and not target.dtype.is_floating_point:
            raise RuntimeError(f"result type {value.dtype} can't be cast to the desired output type {target.dtype}")
        target.resize_(value.shape).copy_(value)
    return out


def _for_engine(path: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    named = {
        name: value for name, value in kwargs.items() if name not in ("out", "pin_memory", "layout", "_stacklevel")
    }
    if kwargs.get("layout") not in (None, strided):
        raise RuntimeError(f"{path}(): Brazier's Python has only the strided layout")
    if named.get("device") is not None:
        named["device"] = engine_device(named["device"])
    return named


def _with_lists(args: Iterable[Any]) -> list[Any]:
    """An array of NumPy's may stand for a list of sizes."""
    return [arg.tolist() if hasattr(arg, "__array_interface__") and arg.dtype.kind in "iu" else arg for arg in args]


def _remember(key: tuple[Any, ...], floats: list[float], template: Template) -> None:
    global _learned
    if template.takes_floats:
        _known[key] = template
    else:
        _known.setdefault(key, {})[repr(floats)] = template
    _learned += 1
    if _learned >= MOST_TEMPLATES:
        _learned = 0
        _known.clear()
        post("forgetTemplates")


def _adopt(value: Any, sources: Iterator[list[int]], given: list[Any]) -> Any:
    """For each tensor of a result, `sources` has the argument that it is, and the one that it views."""
    if isinstance(value, list):
        return tuple(_adopt(entry, sources, given) for entry in value)
    if not isinstance(value, TensorBase):
        return value
    same, viewed = next(sources)
    if same < 0 and viewed >= 0:
        share_with(value, given[viewed])
    return value if same < 0 else given[same]


def _as_tensor(value: Any, beside: list[Any]) -> Any:
    """The engine has no complex numbers but those in tensors."""
    if not isinstance(value, complex):
        return value
    floats = [each.dtype.to_real() for each in beside if each.dtype.to_real().is_floating_point]
    kind = max(floats, key=attrgetter("itemsize"), default=defaults.dtype).to_complex()
    return upload(pack([value], kind), (), kind, beside[0]._type.place if beside else state.mode.settings.device)


def _first_call(
    path: str, args: tuple[Any, ...], kwargs: dict[str, Any], key: Any, tensors: list[Any], floats: list[float]
) -> Any:
    if _TAKEN in key or state.mode.settings.intercepts:
        return handle_torch_function(operator(path), (*args, *kwargs.values()), *args, **kwargs)
    if any(isinstance(arg, complex) for arg in (*args, *kwargs.values())):
        named = {name: _as_tensor(value, tensors) for name, value in kwargs.items()}
        return operator(path)(*(_as_tensor(arg, tensors) for arg in args), **named)
    if modern := modern_form(path, args, kwargs):
        return operator(path)(*modern[0], **modern[1])
    out, reinterprets = kwargs.get("out"), path == ".view" and dtype in map(type, (*args, *kwargs.values()))
    repeats = out is None and not reinterprets and not state.mode.settings.transforms and _UNKNOWN not in key
    learns = None if not repeats else "numbers" if _WHOLE in key else "floats"
    try:
        arguments = Tagged([_with_lists(args), _for_engine(path, kwargs)])
        result, fields, sources, template = request("call", path, arguments, learns)
    except TypeError as error:
        name = path.rpartition(".")[2]
        raise TypeError(str(error) if name in str(error) else f"{name}(): {error}") from None
    shape: Callable[[list[Any]], Any] = _nothing if result is None else tuple if isinstance(result, list) else _alone
    if fields:
        shape = _named_tuple(path.lstrip(".").replace(".", "_"), tuple(fields))._make
    if template:
        number, waits, takes_floats, results = template
        _remember(key, floats, Template(number, waits, takes_floats, results, shape))
    result = _adopt(result, iter(sources), tensors)
    if reinterprets:
        _sharing.guard_copy(result, args[0])
    result = shape(result) if fields else result
    return result if out is None else _write_into(path, out, result)


def _repeat(template: Template, numbers: list[float], tensors: list[Any]) -> Any:
    results = []
    for kind, source in template.results:
        if kind is None:
            results.append(tensors[source])
            continue
        result = wrap(next_handle(), kind)
        numbers[2] = numbers[2] or result._handle
        if source >= 0:
            share_with(result, tensors[source])
        results.append(result)
    queue.extend(numbers)
    if template.waits:
        request("catchUp")
    elif len(queue) > state.batch:
        flush()
    return template.pack(results)


def _new_site_in_graph(template: Template, expected: tuple[Any, int]) -> int:
    """Finding a site is slow, so a compiled call takes those of the call before it, until it goes another way."""
    sites = state.sites
    if expected is not _NO_SITE:
        del sites[len(sites) - length_hint(state.known_sites) - 1 :]
        state.known_sites = iter(())
    sites.append((template, site_of(_getframe(2))))
    return sites[-1][1]


@cache
def operator(path: str) -> Operator:
    """The operator at a path, such as `nn.functional.gelu`. A method's path starts with a dot."""

    # Each call of a function costs here, so the usual case is written out.
    def call(*args: Any, **kwargs: Any) -> Any:
        mode = state.mode
        key: list[Any] = [path, mode]
        tensors: list[Any] = []
        floats: list[float] = []
        for arg in args:
            kind = type(arg)
            if kind in tensor_classes:
                key.append(arg._type)
                tensors.append(arg)
            elif kind in _PLAIN:
                key.append(arg)
            elif kind is float:
                key.append(_FLOAT)
                floats.append(arg)
            else:
                _describe((arg,), key, tensors, floats)
        if kwargs:
            key += (_NAME, *kwargs)
            _describe(kwargs.values(), key, tensors, floats)
        shared = _sharing.before_call(path, tensors) if mode.is_careful else None
        template = _known.get(frozen := tuple(key))
        if type(template) is dict:
            template = template.get(repr(floats))
        if template is None:
            result = _first_call(path, args, kwargs, frozen, tensors, floats)
        else:
            if state.known_sites is None:
                site = site_of(_getframe(1))
            else:
                expected = next(state.known_sites, _NO_SITE)
                site = expected[1] if expected[0] is template else _new_site_in_graph(template, expected)
            numbers: list[float] = [template.number, site, 0]
            for arg in tensors:
                numbers.append(arg._handle)
            if floats and template.takes_floats:
                numbers += floats
            if template.only is None:
                result = _repeat(template, numbers, tensors)
            else:
                result = _new(state.tensor_class)
                result._handle = numbers[2] = next_handle()
                result._type = template.only
                if template.viewed >= 0:
                    source = tensors[template.viewed]
                    result._share = source._share = source._share or Share()
                queue.extend(numbers)
                if len(queue) > state.batch:
                    flush()
        if shared:
            _sharing.after_call(shared)
        return result

    module, _, name = path.rpartition(".")
    call.__name__ = name
    call.__qualname__ = f"Tensor.{name}" if path.startswith(".") else name
    call.__module__ = f"torch.{module}".rstrip(".")
    return call


def binary(path: str) -> Callable[[Any, Any], Tensor]:
    """One of Python's operators, with a shorter way for the calls that are made most."""
    general = operator(path)

    def call(self: Tensor, other: Any) -> Any:
        mode = state.mode
        kind = type(other)
        if kind in tensor_classes:
            template = _known.get((path, mode, self._type, other._type))
            last: float = other._handle
        elif kind is float or (kind is int and -(2**31) <= other < 2**31):
            template = _known.get((path, mode, self._type, _FLOAT if kind is float else _WHOLE))
            last = other
        else:
            other = as_operand(other, self)
            return NotImplemented if other is None else general(self, other)
        if (
            type(template) is not Template
            or template.only is None
            or mode.is_careful
            or type(self) not in tensor_classes
        ):
            return general(self, Whole(other) if kind is int else other)
        if state.known_sites is None:
            frame = _getframe(1)
            code, site = latest_sites.get(frame.f_lasti, _NO_SITE)
            if code is not frame.f_code:
                site = site_of(frame)
        else:
            expected = next(state.known_sites, _NO_SITE)
            site = expected[1] if expected[0] is template else _new_site_in_graph(template, expected)
        result = _new(state.tensor_class)
        result._handle = handle = next_handle()
        result._type = template.only
        queue.extend((template.number, site, handle, self._handle, last))
        if len(queue) > state.batch:
            flush()
        return result

    return call


def as_operand(value: Any, beside: Tensor) -> Any:
    """A tensor or a number for what stands beside a tensor in an expression, or None if nothing fits."""
    value = plain_number(value)
    if isinstance(value, (int, float, complex)) or is_tensor_like(value):
        return value
    if not hasattr(value, "__array_interface__"):
        return None
    if beside.is_cuda:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it first.")
    return _sharing.copy_array(value)
