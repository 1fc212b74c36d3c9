"""`torch.compile`. The body runs on every call, and the engine records its operators and runs them as cached graphs."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ._absent import absent
from ._link import Remote, post, request, state
from ._tensor import Tensor
from .nn.modules._calling import call_with_hooks
from .nn.modules.module import Module
from .utils._pytree import tree_leaves

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
BACKENDS = ("inductor", "aot_eager", "eager")

Function = Callable[..., Any]

_registered: dict[str, Function] = {}


class _Switches:
    # Counts the calls of `reset`.
    generation = 0
    is_off = False
    # Those of `config`.
    assume_static_by_default = automatic_dynamic_shapes = True
    fail_on_recompile_limit_hit = False


class FailOnRecompileLimitHit(Exception):
    pass


class _Graphs:
    """Those of one compiled function."""

    def __init__(self, create: Callable[[], Remote]) -> None:
        self._create = create
        self._generation = -1
        self.sites: list[tuple[Any, int]] = []

    @property
    def cache(self) -> Remote:
        if self._generation != _Switches.generation:
            self._generation = _Switches.generation
            self._cache = self._create()
        return self._cache


def compile_function(
    function: Function,
    name: str,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Function = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Function:
    if isinstance(backend, str):
        backend = _registered.get(backend, "inductor" if backend == "cudagraphs" else backend)
    if callable(backend):
        from ._backends import backend_cache

        given = {key: value for key, value in (("mode", mode), ("options", options)) if value and value != "default"}
        graphs = _Graphs(functools.partial(backend_cache, name, functools.partial(backend, **given)))
    elif backend not in BACKENDS:
        raise RuntimeError(f"Brazier has no backend {backend!r}: use {', '.join(list_backends())} or a function")
    elif mode not in (None, *MODES):
        raise RuntimeError(f"Unrecognized mode={mode}, should be one of: {', '.join(MODES)}")
    else:

        def create() -> Remote:
            may_change = _Switches.automatic_dynamic_shapes or not _Switches.assume_static_by_default
            return request(
                "graphCache", name, backend, mode or "default", not (may_change if dynamic is None else dynamic)
            )

        graphs = _Graphs(create)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.is_capturing or disable or _Switches.is_off:
            return function(*args, **kwargs)
        is_dynamic = not _Switches.assume_static_by_default if dynamic is None else dynamic
        for leaf in tree_leaves((args, kwargs)) if is_dynamic else ():
            if isinstance(leaf, Tensor):
                post("markDynamic", leaf, None)
        post("beginCapture", graphs.cache, fullgraph)
        state.is_capturing, state.known_sites, state.sites = True, iter(graphs.sites), graphs.sites
        try:
            return function(*args, **kwargs)
        finally:
            state.is_capturing, state.known_sites = False, None
            if request("endCapture"):
                warnings.warn(f"A part of {name} ran eagerly, as it cannot be given to a back end", stacklevel=2)
            if _Switches.fail_on_recompile_limit_hit and not callable(backend):
                for _, reason in request("describeGraphs", graphs.cache)[1]:
                    if "eagerly from now on" in reason:
                        raise FailOnRecompileLimitHit(f"{name} has reached its limit of recompiles")

    call.__dict__.update(_graphs=graphs, _torchdynamo_orig_callable=function)
    return call


class OptimizedModule(Module):
    """A compiled module. Its attributes are those of `_orig_mod`, which its `state_dict` names too."""

    def __init__(self, module: Module, options: dict[str, Any]) -> None:
        super().__init__()
        self.__dict__["_modules"]["_orig_mod"] = module
        self.__dict__.update(training=module.training, _options=options)
        self._wrap()

    def _wrap(self) -> None:
        module = self._modules["_orig_mod"]
        self.__dict__["forward"] = compile_function(module.__call__, module._get_name(), **self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # It has no part in the paths of its modules.
        return (
            call_with_hooks(self, args, kwargs)
            if self._forward_hooks or self._forward_pre_hooks
            else self.forward(*args, **kwargs)
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_modules" not in self.__dict__:
            raise AttributeError(name)
        module = self._modules["_orig_mod"]
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or name == "_orig_mod":
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "forward"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._wrap()


def compile(model: Any = None, **options: Any) -> Any:
    """Fuses the operators that a function or a module calls into few kernels.

    The options are `fullgraph`, `dynamic`, `backend`, `mode` and `disable`. Without a model, it gives a decorator.
    """
    if model is None:
        return functools.partial(compile, **options)
    if isinstance(model, Module):
        return OptimizedModule(model, options)
    if not callable(model):
        raise TypeError(f"compile() takes a function or a module, not {type(model).__name__}")
    return compile_function(model, getattr(model, "__name__", type(model).__name__), **options)


@contextmanager
def outside_graph(reason: str) -> Iterator[None]:
    """Inside a compiled function, breaks the graph and runs the block eagerly."""
    if not state.is_capturing:
        yield
        return
    paused = request("pauseCapture", reason)
    outer = state.known_sites, state.sites
    state.is_capturing, state.known_sites = False, None
    try:
        yield
    finally:
        state.is_capturing, (state.known_sites, state.sites) = True, outer
        request("endPause", paused)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Gives a function that always runs eagerly. Inside a compiled function, calling it breaks the graph."""
    if fn is None:
        return disable
    if isinstance(fn, (Module, type)):
        target: Any = fn
        target.forward = disable(target.forward)
        return fn
    return outside_graph(f"{getattr(fn, '__name__', 'a function')} is disabled")(fn)


def reset() -> None:
    """Makes every compiled function forget its graphs."""
    _Switches.generation += 1


def is_compiling() -> bool:
    return state.is_capturing


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    return state.mode.settings.traces


def list_backends() -> list[str]:
    return [*BACKENDS, *_registered]


def register_backend(compiler_fn: Function | None = None, name: str | None = None, tags: Sequence[str] = ()) -> Any:
    """Lets `compile` find a back end by its name."""
    if compiler_fn is None:
        return functools.partial(register_backend, name=name)
    _registered[name or compiler_fn.__name__] = compiler_fn
    return compiler_fn


def allow_in_graph(fn: Any) -> Any:
    """Any function is allowed already."""
    return fn


def assume_constant_result(fn: Any) -> Any:
    """In compiled functions it runs once for each set of plain arguments, until `reset`."""
    results: dict[Any, Any] = {}

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not state.is_capturing:
            return fn(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        key = (_Switches.generation, *(each._type if isinstance(each, Tensor) else repr(each) for each in given))
        if key not in results:
            with outside_graph(f"{fn.__name__} gives a constant"):
                results[key] = fn(*args, **kwargs)
        return results[key]

    return call


def nested_compile_region(fn: Any = None, **options: Any) -> Any:
    """Equal kernels share their code anyway."""
    return nested_compile_region if fn is None else fn


def substitute_in_graph(original_fn: Any, **options: Any) -> Callable[[Any], Any]:
    """The original needs no stand-in, since Python is not traced."""
    return lambda substitute: substitute


def cudagraph_mark_step_begin() -> None:
    """A graph's results are never overwritten by its next call, so there is nothing to mark."""


def mark_dynamic(t: Tensor, index: int | Sequence[int], **bounds: Any) -> None:
    """Makes these dimensions symbolic in the first graph that the tensor is passed to."""
    post("markDynamic", t, [dim % t.ndim for dim in ([index] if isinstance(index, int) else index)])


class set_stance:
    """With "force_eager", compiled functions run as they are: from now on, or inside its block."""

    def __init__(self, stance: str = "default") -> None:
        if stance not in ("default", "force_eager"):
            raise RuntimeError(f"Brazier does not have the stance {stance!r}")
        self._outer, _Switches.is_off = _Switches.is_off, stance == "force_eager"

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _Switches.is_off = self._outer


def __getattr__(name: str) -> Any:
    if name != "config":
        return absent(__name__)(name)
    from ._dynamo import config

    return config
