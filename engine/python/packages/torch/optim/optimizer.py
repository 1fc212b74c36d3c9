"""The base class of optimizers."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._tensor import Tensor
from ..nn.modules.module import zero_grads
from ..utils.hooks import RemovableHandle, add_hook

Hook = Callable[..., Any]
Group = dict[str, Any]
ParamsT = Iterable[Any]

# The default of a setting that each group must give.
required: Any = type("Required", (), {"__repr__": lambda _: "<required parameter>"})()


def _with_hooks(step: Hook) -> Hook:
    @functools.wraps(step)
    def call(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        # A subclass's step may call its parent's.
        if type(self).step is not call:
            return step(self, *args, **kwargs)
        for hook in self._optimizer_hooks["before step"].values():
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        loss = step(self, *args, **kwargs)
        for hook in self._optimizer_hooks["after step"].values():
            hook(self, args, kwargs)
        return loss

    return call


def _restored(name: str, value: Any, param: Tensor) -> Any:
    if isinstance(value, Tensor):
        dtype = param.dtype if value.is_floating_point() else None
        return value.clone() if name == "step" else value.to(param.device, dtype, copy=True)
    if isinstance(value, dict):
        return {key: _restored(key, each, param) for key, each in value.items()}
    return type(value)(_restored(name, each, param) for each in value) if isinstance(value, (list, tuple)) else value


class Optimizer:
    """Subclass it, pass the settings as `defaults`, and define `step`."""

    state: defaultdict[Any, Any]

    def __init_subclass__(cls) -> None:
        if "step" in cls.__dict__:
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params argument given to the optimizer should be an iterable of Tensors or dicts")
        self.defaults = defaults
        self.state = defaultdict(dict)
        self.param_groups: list[Group] = []
        groups = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    @functools.cached_property
    def _optimizer_hooks(self) -> defaultdict[str, dict[int, Hook]]:
        """By their occasion. A wrapper may subclass it and never call `__init__`."""
        return defaultdict(dict)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._optimizer_hooks["before step"], hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._optimizer_hooks["after step"], hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._optimizer_hooks["before saving"], hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._optimizer_hooks["after saving"], hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._optimizer_hooks["before loading"], hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._optimizer_hooks["after loading"], hook, prepend)

    def _run_hooks(self, occasion: str) -> None:
        for hook in self._optimizer_hooks[occasion].values():
            hook(self)

    def _through_hooks(self, occasion: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._optimizer_hooks[occasion].values():
            state_dict = state_dict if (replaced := hook(self, state_dict)) is None else replaced
        return state_dict

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [*[""] * bool(number), f"Parameter Group {number}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, or else fills them with zeros."""
        zero_grads([param for group in self.param_groups for param in group["params"]], set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, but got {type(param_group)}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("optimizer parameters need to be organized in ordered collections, not in a set")
        entries = [given] if isinstance(given, Tensor) else list(given)
        params = param_group["params"] = [each[1] if isinstance(each, tuple) else each for each in entries]
        if entries and all(isinstance(each, tuple) for each in entries):
            param_group["param_names"] = [name for name, _ in entries]
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"optimizer can only optimize Tensors, but one of the params is {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
        for name, usual in self.defaults.items():
            if param_group.setdefault(name, usual) is required:
                raise ValueError(f"parameter group didn't specify a value of required optimization parameter {name}")
        if not {id(each) for group in self.param_groups for each in group["params"]}.isdisjoint(map(id, params)):
            raise ValueError("some parameters appear in more than one parameter group")
        self.param_groups.append(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with numbers for the parameters. The tensors are not copies."""
        self._run_hooks("before saving")
        numbers: dict[int, int] = {}
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers.setdefault(id(param), len(numbers)) for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers.get(id(key), key): own for key, own in self.state.items()}
        return self._through_hooks("after saving", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies the state to the parameters' devices."""
        state_dict = self._through_hooks("before loading", dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        if len(groups) != len(self.param_groups):
            raise ValueError("loaded state dict has a different number of parameter groups")
        params: dict[Any, Tensor] = {}
        for group, own in zip(groups, self.param_groups, strict=True):
            if len(group["params"]) != len(own["params"]):
                raise ValueError(
                    "loaded state dict contains a parameter group that doesn't match the size of optimizer's"
                )
            params.update(zip(group["params"], own["params"], strict=True))
            group.update((name, usual) for name, usual in self.defaults.items() if name not in group)
            group["params"] = own["params"]
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _restored("", value, params[key]) if key in params else value
        self.__setstate__({"state": state, "param_groups": groups})
        self._run_hooks("after loading")
