"""A function with a backward pass of the user's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import _link
from .._link import Remote, request, state
from .._modes import no_grad
from .._sharing import share_with
from .._tensor import Tensor
from ..generated.functions import zeros
from ._saved import settle_saved
from .graph import function_names


class FunctionCtx:
    """Carries values from `forward` to `backward`. Other values may be kept on it as attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save: Sequence[Tensor | None] = ()
        self.saved_for_forward: Sequence[Tensor | None] | None = None
        self.dirty_tensors: Sequence[Tensor] = ()
        self.non_differentiable: Sequence[Tensor] = ()
        self.materialize_grads = True
        self._node: Remote | None = None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the context has no attribute '{name}'")

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        for place, each in enumerate(tensors):
            if each is not None and not isinstance(each, Tensor):
                raise TypeError(
                    f"save_for_backward can only save variables, but argument {place} is of type {type(each).__name__}"
                )
        self.to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        self.saved_for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(request("savedBy", self._node) if self._node else self.to_save)

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Names the inputs that `forward` overwrote. They must be returned."""
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """By default an output that got no gradient gets zeros; with False, None."""
        self.materialize_grads = value


class BackwardCFunction(FunctionCtx):
    """The context that a `Function` gets."""

    _forward_cls: type[Function]

    def apply(self, *grads: Any) -> Any:
        return self._forward_cls.backward(self, *grads)

    def apply_jvp(self, *tangents: Any) -> Any:
        return self._forward_cls.jvp(self, *tangents)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a backward pass that autograd need not follow."""
    return functools.wraps(backward)(no_grad()(backward))


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class Function:
    """Subclass it with static `forward` and `backward` methods, and call `apply`."""

    generate_vmap_rule = False
    _remote: ClassVar[Remote | None] = None

    def __init_subclass__(cls) -> None:
        cls._remote = None
        function_names.add(cls.__name__)

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("You must implement the forward function for custom autograd.Function.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("You must implement the backward method to use your Function with backward mode AD.")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        raise NotImplementedError("You must implement the jvp method to use your Function with forward mode AD.")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        raise NotImplementedError("You must implement the vmap method, or set generate_vmap_rule.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("Legacy autograd function with non-static forward method is deprecated: call apply.")

    @classmethod
    def _run_forward(cls, ctx: FunctionCtx, args: tuple[Any, ...]) -> Any:
        with no_grad():
            if cls.setup_context is Function.setup_context:
                return cls.forward(ctx, *args)
            output = cls.forward(*args)
            cls.setup_context(ctx, args, output)
            return output

    @classmethod
    def _run_backward(cls, ctx: FunctionCtx, grads: Sequence[Tensor | None]) -> Sequence[Any]:
        returned = cls.backward(ctx, *grads)
        results = returned if isinstance(returned, (tuple, list)) else (returned,)
        count = len(ctx.needs_input_grad)
        if len(results) < count or any(extra is not None for extra in results[count:]):
            raise RuntimeError(
                f"function {cls.__name__}Backward returned an incorrect number of gradients "
                f"(expected {count}, got {len(results)})"
            )
        return [each if needs else None for each, needs in zip(results, ctx.needs_input_grad, strict=False)]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs or cls.setup_context is not Function.setup_context:
            args = _bind(cls, args, kwargs)
        if state.mode.settings.transforms:
            from ._traced import apply_traced

            return apply_traced(cls, args)
        return cls._apply_plain(args)

    @classmethod
    def _apply_plain(cls, args: tuple[Any, ...]) -> Any:
        has_grad = state.mode.settings.grad
        ctx = BackwardCFunction(tuple(has_grad and isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        ctx._forward_cls = cls
        returned = cls._run_forward(ctx, args)
        if not any(ctx.needs_input_grad):
            return returned
        joined = cls._join_capture(ctx, args, returned) if state.is_capturing else None
        if joined is not None:
            return joined
        connected = cls._connect(ctx, args, as_tuple(returned))
        return connected if isinstance(returned, tuple) else connected[0]

    @classmethod
    def _join_capture(cls, ctx: FunctionCtx, args: tuple[Any, ...], result: Any) -> Tensor | None:
        """Records the backward pass into the graph that is being captured, for a function of one new result."""
        if not isinstance(result, Tensor) or ctx.dirty_tensors or ctx.non_differentiable:
            return None
        cls._remote = cls._remote or request("functionClass", cls.__name__)
        places = [place for place, needs in enumerate(ctx.needs_input_grad) if needs]
        saved = ctx.to_save

        def derive(grad: Tensor, own: Tensor) -> list[Tensor | None]:
            is_argument = any(result is arg for arg in args)
            ctx.to_save = [own if each is result and not is_argument else each for each in saved]
            found = cls._run_backward(ctx, [grad])
            return [None if found[place] is None else found[place].sum_to_size(args[place].shape) for place in places]

        try:
            function = _link.Function(derive)
            joined: Tensor | None = request("joinCapture", cls._remote, result, [args[i] for i in places], function)
        finally:
            ctx.to_save = saved
        return joined

    @classmethod
    def _connect(cls, ctx: FunctionCtx, args: tuple[Any, ...], results: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs = [each for each in results if isinstance(each, Tensor)]
        # Only their types: the node must not keep its own results alive.
        types = [each._type if isinstance(each, Tensor) else None for each in results]

        def backward(*grads: Tensor | None) -> Sequence[Any]:
            given = iter(grads)
            filled: list[Any] = [kind and next(given) for kind in types]
            for place, kind in enumerate(types):
                if kind and filled[place] is None and ctx.materialize_grads:
                    filled[place] = zeros(kind.shape, dtype=kind.dtype, device=kind.device)
            return cls._run_backward(ctx, filled)

        call = {
            "name": cls.__name__,
            "backward": _link.Function(backward).keep(),
            "inputs": [arg if needs else None for arg, needs in zip(args, ctx.needs_input_grad, strict=True)],
            "outputs": outputs,
            "saved": ctx.to_save,
            "dirty": ctx.dirty_tensors,
            "constant": ctx.non_differentiable,
        }
        ctx._node, made = request("attachFunction", call)
        ctx.to_save = ctx.dirty_tensors = ctx.non_differentiable = ()
        ctx.saved_for_forward = None
        settle_saved()
        for new, old in zip(made, outputs, strict=True):
            if new is not None:
                share_with(new, old)
        connected = iter(old if new is None else new for new, old in zip(made, outputs, strict=True))
        return tuple(next(connected) if isinstance(each, Tensor) else each for each in results)


class InplaceFunction(Function):
    """The older base of functions that write to an input. `ctx.mark_dirty` does the same in any `Function`."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


def _bind(cls: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """All of `forward`'s arguments by position, its defaults included."""
    import inspect

    skipped = (None,) if cls.setup_context is Function.setup_context else ()
    bound = inspect.signature(cls.forward).bind(*skipped, *args, **kwargs)
    bound.apply_defaults()
    return bound.args[len(skipped) :]
