"""The optimizers whose rules are the engine's. Python has the groups; the state is the engine's until it is asked for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .. import _sharing
from .._from_data import tensor
from .._link import Handles, Remote, post, request, state
from .._modes import enable_grad
from .._tensor import Tensor
from .._types import float32
from .optimizer import Group, Optimizer, ParamsT

# PyTorch holds these in tensors, and the engine as numbers.
_COUNTERS = ("step", "mu_product", "eta", "mu")


class BuiltInOptimizer(Optimizer):
    _rule: str
    _remote: Remote | None = None
    # The state as Python was shown it. It may have been changed, so it goes back before the next step.
    _shown: defaultdict[Any, Any] | None = None
    # During a GradScaler's step: the scaler, and the number of its check for overflows.
    _check: tuple[Any, ...] = ()

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if defaults["differentiable"]:
            raise RuntimeError("Brazier's optimizers are not differentiable")
        super().__init__(params, defaults)
        try:
            self._engine()
        except RuntimeError as error:
            raise ValueError(str(error)) from None

    def _described(self, group: Group) -> Group:
        settings = {name: group[name] for name in self.defaults if name in group}
        # A parameter that is listed twice is stepped once.
        return settings | {"params": Handles(list({id(each): each for each in group["params"]}.values()))}

    def _engine(self) -> Remote:
        if self._remote is None:
            self._remote = request("optimizer", self._rule, [self._described(group) for group in self.param_groups])
        return self._remote

    @property
    def state(self) -> defaultdict[Any, Any]:
        if self._shown is None:
            params = [param for group in self.param_groups for param in group["params"]]
            found = request("optimizerState", self._engine(), Handles(params))
            self._shown = defaultdict(dict)
            for param, own in zip(params, found, strict=True):
                for name, value in (own or {}).items():
                    if name in _COUNTERS:
                        # On a device, one count serves many parameters.
                        value = tensor(float(value), float32, "cpu")
                    self._shown[param][name] = value
        return self._shown

    @state.setter
    def state(self, value: defaultdict[Any, Any]) -> None:
        self._shown = value

    def _hand_back(self) -> None:
        def entries(own: dict[str, Any]) -> dict[str, Any]:
            kept = {name: each for name, each in own.items() if isinstance(each, (Tensor, int, float))}
            return kept | {name: float(kept[name]) for name in _COUNTERS if name in kept}

        shown = self._shown or {}
        request("setOptimizerState", self._engine(), [[param, entries(own)] for param, own in shown.items() if own])
        self._shown = None

    def _update(self) -> None:
        if self._shown is not None:
            self._hand_back()
        groups = [self._described(group) for group in self.param_groups]
        if not state.mode.settings.shares:
            return post("stepOptimizer", self._engine(), groups, *self._check)
        shared = _sharing.before_use(param for group in self.param_groups for param in group["params"])
        _sharing.before_backward()
        post("stepOptimizer", self._engine(), groups, *self._check)
        _sharing.after_call(shared)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Moves the parameters by their gradients. `closure` computes the loss and the gradients first."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update()
        return loss
