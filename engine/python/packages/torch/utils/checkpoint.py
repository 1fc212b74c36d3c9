"""Activation checkpointing: memory for the backward pass is traded for a second forward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from enum import Enum
from functools import partial, reduce
from typing import Any

from .._link import Function, Remote, change_mode, request, state
from .._tensor import Tensor
from ..compiler import outside_graph
from ..overrides import TorchFunctionMode, resolve_name
from ..random import fork_rng, the_generator
from ._pytree import tree_leaves

CheckpointPolicy = Enum(
    "CheckpointPolicy",
    "MUST_SAVE PREFER_SAVE MUST_RECOMPUTE PREFER_RECOMPUTE MUST_CPU_OFFLOAD PREFER_CPU_OFFLOAD",
    start=0,
)


def create_selective_checkpoint_contexts(policy_fn_or_list: Any, allow_cache_entry_mutation: bool = False) -> Any:
    """A policy is about ATen's operators, so it is not asked: everything is computed again."""
    return nullcontext(), nullcontext()


class CheckpointError(RuntimeError):
    pass


_debug: list[bool | None] = [None]


@contextmanager
def set_checkpoint_debug_enabled(enabled: bool | None) -> Iterator[None]:
    """Inside it, this takes the place of every checkpoint's `debug`, unless it is None."""
    _debug.append(enabled)
    try:
        yield
    finally:
        _debug.pop()


class _Log(TorchFunctionMode):
    """The operators of one run, for the message if the two differ."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shapes = [str(list(each.shape)) for each in tree_leaves(args) if isinstance(each, Tensor)]
        self.lines.append(f"  {resolve_name(func)}({', '.join(shapes)})")
        return func(*args, **kwargs or {})


def _in_region(call: Callable[[], Any]) -> tuple[Remote, Any]:
    region = request("beginRegion")
    try:
        return region, call()
    finally:
        request("endRegion", region)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Calls `function`, but keeps none of its intermediate tensors for the backward pass, which calls it again."""
    call, settings = partial(function, *args, **kwargs), state.mode.settings
    if not settings.grad or settings.transforms or settings.traces:
        return call()
    first_time, second_time = context_fn() if context_fn else (nullcontext(), nullcontext())
    logs = [_Log(), _Log()] if (debug if _debug[-1] is None else _debug[-1]) else []
    first_log, second_log = (logs[0], logs[1]) if logs else (nullcontext(), nullcontext())
    random = the_generator()._saved() if preserve_rng_state else None

    def recompute(*_: Any) -> None:
        outer = change_mode(grad=True, autocast=settings.autocast, attention=settings.attention, device=settings.device)
        try:
            with fork_rng(enabled=preserve_rng_state), second_time:
                if random:
                    the_generator()._restore(random)
                with second_log:
                    second, _result = _in_region(call)
                try:
                    request("restoreRegion", second, first)
                except RuntimeError as error:
                    runs = [
                        line for at, log in enumerate(logs) for line in (f"Operations of run {at + 1}:", *log.lines)
                    ]
                    raise CheckpointError("\n".join([str(error), *runs])) from None
        finally:
            change_mode(attention=outer.attention, device=outer.device)

    with outside_graph("checkpoint runs its function a second time"), first_time:
        with first_log:
            first, result = _in_region(call)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        request("evictRegion", first, Function(recompute).keep(), tensors)
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Runs the functions in turn, in `segments` runs of which all but the last are checkpointed."""
    steps = list(functions)
    length = len(steps) // segments

    def run(part: list[Callable[[Any], Any]], start: Any) -> Any:
        return reduce(lambda value, step: step(value), part, start)

    for segment in range(segments - 1):
        input = checkpoint(run, steps[segment * length : (segment + 1) * length], input, **kwargs)
    return run(steps[(segments - 1) * length :], input)
