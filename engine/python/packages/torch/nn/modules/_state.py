"""A module's `state_dict`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ... import __future__ as future
from ..._modes import no_grad
from ..._tensor import Tensor
from ...utils import swap_tensors
from ...utils.hooks import RemovableHandle, add_hook
from ..parameter import Parameter, is_lazy
from ._members import Members

Hook = Callable[..., Any]


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Stateful(Members):
    _state_dict_hooks: dict[int, Hook]
    _state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_post_hooks: dict[int, Hook]

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, hook if with_module else lambda _, *rest: hook(*rest))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _own_state(self) -> dict[str, Any]:
        buffers = {name: each for name, each in self._buffers.items() if name not in self._non_persistent_buffers_set}
        return {name: each for name, each in {**self._parameters, **buffers}.items() if each is not None}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, each in self._own_state().items():
            destination[prefix + name] = each if keep_vars else each.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[f"{prefix}_extra_state"] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """The parameters and persistent buffers by their paths. The tensors are not copies."""
        destination = OrderedDict() if destination is None else destination
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, module in self._modules.items():
            if module is not None:
                module.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            destination = hook(self, destination, prefix, {}) or destination
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in self._load_state_dict_pre_hooks.values():
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own = self._own_state()
        for name, target in own.items():
            key = prefix + name
            value = state_dict.get(key)
            if is_lazy(target) and isinstance(value, Tensor):
                target.materialize(value.shape)
            if key not in state_dict:
                # Files from before PyTorch 0.4.1 have no such count.
                missing_keys.extend([] if name == "num_batches_tracked" else [key])
            elif not isinstance(value, Tensor):
                error_msgs.append(f'While copying the parameter named "{key}", expected a tensor, not {type(value)}')
            elif value.shape != target.shape and not (target.ndim == 0 and value.shape == (1,)):
                error_msgs.append(
                    f"size mismatch for {key}: copying a param with shape {value.shape} from checkpoint, "
                    f"the shape in current model is {target.shape}."
                )
            elif future.get_swap_module_params_on_conversion():
                with no_grad():
                    loaded = target.module_load(
                        value.reshape(target.shape), bool(local_metadata.get("assign_to_params_buffers"))
                    )
                swap_tensors(target, Parameter(loaded, target.requires_grad) if name in self._parameters else loaded)
            elif local_metadata.get("assign_to_params_buffers"):
                setattr(self, name, Parameter(value, target.requires_grad) if name in self._parameters else value)
            else:
                with no_grad():
                    target.copy_(value.reshape(target.shape))
        if hasattr(type(self), "set_extra_state"):
            own["_extra_state"] = None
            if f"{prefix}_extra_state" in state_dict:
                self.set_extra_state(state_dict[f"{prefix}_extra_state"])
            else:
                missing_keys.append(f"{prefix}_extra_state")
        for key in state_dict:
            first, dot, _ = key.removeprefix(prefix).partition(".")
            is_known = self._modules.get(first) is not None if dot else first in own
            if key.startswith(prefix) and not is_known:
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies the values into the module's tensors, or with `assign` takes the tensors themselves."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []

        def load(module: Stateful, entries: dict[str, Any], prefix: str) -> None:
            module._load_from_state_dict(entries, prefix, {"assign_to_params_buffers": assign}, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    path = f"{prefix}{name}."
                    load(child, {key: each for key, each in entries.items() if key.startswith(path)}, path)
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, keys)

        load(self, dict(state_dict), "")
        for what, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                listed = ", ".join(f'"{name}"' for name in names)
                errors.insert(0, f"{what} key(s) in state_dict: {listed}. ")
        if errors:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys
