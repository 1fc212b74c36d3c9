"""The base class of all layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

from ... import __future__ as future
from ... import _types
from ..._convert import parse_to
from ..._link import Handles, post
from ..._modes import no_grad
from ..._tensor import Tensor
from ...utils.hooks import RemovableHandle, add_hook
from ..parameter import Parameter
from ._calling import (
    Hook,
    call_with_hooks,
    global_backward_hooks,
    global_backward_pre_hooks,
    global_forward_hooks,
    global_forward_pre_hooks,
    paths,
)
from ._members import registration_hooks
from ._state import Stateful

_HOOK_TABLES = [
    f"_{kind}_hooks"
    for kind in (
        *("forward", "forward_pre", "backward", "backward_pre"),
        *("state_dict", "state_dict_pre", "load_state_dict_pre", "load_state_dict_post"),
    )
]


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(global_forward_pre_hooks, hook)


def register_module_forward_hook(hook: Hook) -> RemovableHandle:
    return add_hook(global_forward_hooks, hook)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    return add_hook(global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    return add_hook(global_backward_hooks, hook)


register_module_backward_hook = register_module_full_backward_hook


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    return add_hook(registration_hooks["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    return add_hook(registration_hooks["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    return add_hook(registration_hooks["_modules"], hook)


def indented(text: str) -> str:
    return text.replace("\n", "\n  ")


def zero_grads(params: list[Any], set_to_none: bool) -> None:
    if set_to_none:
        post("dropGrads", Handles(params))
    for param in params:
        if set_to_none:
            param._known_grad = None
        elif (grad := param.grad) is not None:
            (grad.detach_() if grad.grad_fn else grad.requires_grad_(False)).zero_()


class Module(Stateful):
    """Subclass it, assign its parameters and submodules in `__init__`, and define `forward`."""

    training: bool
    _version = 1
    _compiled_call_impl: Hook | None
    _forward_hooks: dict[int, Hook]
    _forward_pre_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]
    _backward_pre_hooks: dict[int, Hook]
    _hooks_with_kwargs: set[int]
    _hooks_always_called: set[int]

    def __init__(self) -> None:
        self.__dict__.update(training=True, _parameters={}, _buffers={}, _modules={}, _compiled_call_impl=None)
        self.__dict__.update(_non_persistent_buffers_set=set(), _hooks_with_kwargs=set(), _hooks_always_called=set())
        self.__dict__.update((name, OrderedDict()) for name in _HOOK_TABLES)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_compiled_call_impl"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Module.__init__(self)
        self.__dict__.update(state)

    def forward(self, *input: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        outer = paths.enter(self) if paths.are_wanted else None
        try:
            has_hooks = (
                self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks
            )
            if (
                has_hooks
                or global_forward_hooks
                or global_forward_pre_hooks
                or global_backward_hooks
                or global_backward_pre_hooks
            ):
                return call_with_hooks(self, args, kwargs)
            return self.forward(*args, **kwargs)
        finally:
            if outer is not None:
                paths.leave(outer)

    _call_impl = __call__

    def compile(self, **options: Any) -> None:
        """Compiles its calls from now on, with the options of `torch.compile`."""
        from ...compiler import compile_function

        def call(*args: Any, **kwargs: Any) -> Any:
            compiled, self._compiled_call_impl = self._compiled_call_impl, None
            try:
                return self._call_impl(*args, **kwargs)
            finally:
                self._compiled_call_impl = compiled

        self._compiled_call_impl = compile_function(call, self._get_name(), **options)

    def _add_forward_hook(self, hooks: dict[int, Hook], hook: Hook, prepend: bool, named: bool) -> RemovableHandle:
        handle = add_hook(hooks, hook, prepend)
        if named:
            self._hooks_with_kwargs.add(handle.id)
        return handle

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before `forward`. It may return other arguments."""
        return self._add_forward_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)` after `forward`, with `always_call` also if that raises. It may return another output."""
        handle = self._add_forward_hook(self._forward_hooks, hook, prepend, with_kwargs)
        if always_call:
            self._hooks_always_called.add(handle.id)
        return handle

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` when the outputs' gradients arrive. It may return others."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)`. It may return another `grad_input`."""
        return add_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        for module in self.children():
            module.apply(fn)
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for module in self.children() if recurse else ():
            module._apply(fn)
        with no_grad():
            for name, param in self._parameters.items():
                if param is not None and (changed := fn(param)) is not param:
                    grad = param.grad
                    if future.get_overwrite_module_params_on_conversion():
                        param = self._parameters[name] = Parameter(changed, param.requires_grad)
                    else:
                        param.grad, param.data = None, changed
                    param.grad = None if grad is None else fn(grad)
        for name, buffer in self._buffers.items():
            self._buffers[name] = None if buffer is None else fn(buffer)
        return self

    def to(
        self, *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False, memory_format: Any = None
    ) -> Self:
        """Moves the parameters and buffers, and converts those that are floats, in place."""
        place, kind, _ = parse_to(args, device, dtype)
        if kind is not None and not (kind.is_floating_point or kind.is_complex):
            raise TypeError(f"nn.Module.to only accepts floating point or complex dtypes, but got desired dtype={kind}")
        rank = 5 if memory_format is _types.channels_last_3d else 4

        def convert(tensor: Tensor) -> Tensor:
            order = memory_format if tensor.ndim == rank else None
            return tensor.to(
                device=place,
                dtype=kind if tensor.is_floating_point() or tensor.is_complex() else None,
                memory_format=order,
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        return self._apply(lambda tensor: tensor.new_empty(tensor.shape, device=device), recurse)

    def cuda(self, device: Any = None) -> Self:
        return self.to(_types.GPU if device is None else device)

    def cpu(self) -> Self:
        return self.to(_types.CPU)

    def share_memory(self) -> Self:
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        self.training = mode
        for module in self.children():
            module.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        zero_grads(list(self.parameters()), set_to_none)

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {module!r}" for name, module in self._modules.items()]

    def __repr__(self) -> str:
        own, children = self.extra_repr().splitlines(), self._child_lines()
        if len(own) <= 1 and not children:
            return f"{self._get_name()}({''.join(own)})"
        return indented("\n".join([f"{self._get_name()}(", *own, *children])) + "\n)"

    # These come last, since they hide Python's own names from what follows.

    def half(self) -> Self:
        return self.to(_types.float16)

    def bfloat16(self) -> Self:
        return self.to(_types.bfloat16)

    def double(self) -> Self:
        return self.to(_types.float64)

    def float(self) -> Self:
        return self.to(_types.float32)

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda tensor: tensor.type(dst_type))
