"""The optimizers whose rules are the engine's. Python has the groups; the state is the engine's until it is asked for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from sys import getrefcount
from typing import Any

from .. import _sharing
from .._from_data import tensor
from .._link import Handles, Remote, flush, post, request, state
from .._modes import enable_grad
from .._tensor import Tensor
from .._types import float32
from .optimizer import Group, Optimizer, ParamsT

# PyTorch holds these in tensors, and the engine as numbers.
_COUNTERS = ("step", "mu_product")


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
        super().__init__(params, defaults | ({"decoupled_weight_decay": True} if self._rule == "AdamW" else {}))
        try:
            self._engine()
        except RuntimeError as error:
            raise ValueError(str(error)) from None

    def _described(self, turn: int = 0) -> list[Group]:
        """As in PyTorch, a parameter is stepped as often as it is listed. Each turn has it once, or not at all."""
        return [
            {name: group[name] for name in self.defaults if name in group}
            | {"params": Handles([each for each, count in Counter[Tensor](group["params"]).items() if count > turn])}
            for group in self.param_groups
        ]

    def _engine(self) -> Remote:
        if self._remote is None:
            self._remote = request("optimizer", self._rule, self._described())
        return self._remote

    def _show(self, shown: defaultdict[Any, Any]) -> None:
        params = [param for group in self.param_groups for param in group["params"]]
        for param, own in zip(params, request("optimizerState", self._engine(), Handles(params)), strict=True):
            for name, value in sorted((own or {}).items(), key=lambda item: item[0] != "step"):
                if name in _COUNTERS:
                    # On a device, one count serves many parameters.
                    shown[param][name] = tensor(float(value), float32, "cpu")
                elif name not in shown[param]:
                    shown[param][name] = value
        self._shown = shown

    @property
    def state(self) -> Any:
        if self._shown is None:
            self._show(defaultdict(dict))
        return self._shown

    @state.setter
    def state(self, value: defaultdict[Any, Any]) -> None:
        self._shown = value

    def _hand_back(self, shown: defaultdict[Any, Any]) -> None:
        def entries(own: dict[str, Any]) -> dict[str, Any]:
            kept = {name: each for name, each in own.items() if isinstance(each, (Tensor, int, float))}
            return kept | {name: float(kept[name]) for name in _COUNTERS if name in kept}

        request("setOptimizerState", self._engine(), [[param, entries(own)] for param, own in shown.items() if own])

    def _update(self) -> None:
        # A script that has held on to the state, or to one parameter's, expects it to follow the steps.
        is_held = (
            self._shown is not None and max([getrefcount(self._shown), *map(getrefcount, self._shown.values())]) > 2
        )
        shown, self._shown = self._shown, None
        if shown is not None:
            self._hand_back(shown)
        shared = []
        if state.mode.settings.shares:
            shared = _sharing.before_use(param for group in self.param_groups for param in group["params"])
            _sharing.before_backward()
        turns = max(max(Counter(group["params"]).values(), default=1) for group in self.param_groups)
        for turn in range(turns):
            post("stepOptimizer", self._engine(), self._described(turn), *self._check)
        # The device starts on the step while the script makes its next batch.
        flush()
        _sharing.after_call(shared)
        if shown is not None and is_held:
            self._show(shown)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Moves the parameters by their gradients. `closure` computes the loss and the gradients first."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update()
        return loss
