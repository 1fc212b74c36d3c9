"""Loss scaling for float16. The scale, and the decision to skip a step, stay with the engine."""

from __future__ import annotations

from typing import Any

from .._link import Handles, flush, has_gpu, post, request
from .._tensor import Tensor
from ..optim.built_in import BuiltInOptimizer
from ..optim.optimizer import Optimizer


class GradScaler:
    """Scales the loss so that float16 gradients do not underflow, and skips the steps where they overflow."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled) and (str(device) == "cpu" or has_gpu())
        self._remote = request("scaler", init_scale, growth_factor, backoff_factor, growth_interval)
        # For each optimizer since the last update: whether it has stepped.
        self._stepped: dict[Optimizer, bool] = {}

    def is_enabled(self) -> bool:
        return self._enabled

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return request("scaleLoss", self._remote, outputs)
        return type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer: Optimizer) -> None:
        """Gives the gradients their true size, as clipping needs. `step` does it otherwise."""
        if not self._enabled:
            return
        if optimizer in self._stepped:
            raise RuntimeError(
                "unscale_() or step() has already been called on this optimizer since the last update()."
            )
        params = [param for group in optimizer.param_groups for param in group["params"]]
        request("unscale", self._remote, len(self._stepped), Handles(params))
        self._stepped[optimizer] = False

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Steps the optimizer, unless a gradient is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if optimizer not in self._stepped:
            self.unscale_(optimizer)
        if self._stepped[optimizer]:
            raise RuntimeError("step() has already been called since the last update().")
        self._stepped[optimizer] = True
        check = (self._remote, list(self._stepped).index(optimizer))
        if not isinstance(optimizer, BuiltInOptimizer) or type(optimizer).step is not BuiltInOptimizer.step:
            return None if request("overflowOf", *check) else optimizer.step(*args, **kwargs)
        optimizer._check = check
        try:
            return optimizer.step(*args, **kwargs)
        finally:
            optimizer._check = ()

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        if new_scale is None and not self._stepped:
            raise AssertionError("No inf checks were recorded prior to update.")
        post("updateScale", self._remote, new_scale)
        flush()
        self._stepped.clear()

    def state_dict(self) -> dict[str, Any]:
        if not self._enabled:
            return {}
        whole = ("growth_interval", "_growth_tracker")
        return {
            name: (int if name in whole else float)(each) for name, each in request("scalerState", self._remote).items()
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled:
            request("loadScaler", self._remote, state_dict)

    def get_scale(self) -> float:
        return float(self.state_dict().get("scale", 1))

    def __getattr__(self, name: str) -> Any:
        """The getters and setters of `growth_factor`, `backoff_factor` and `growth_interval`."""
        verb, _, setting = name.partition("_")
        if verb not in ("get", "set") or setting not in ("growth_factor", "backoff_factor", "growth_interval"):
            raise AttributeError(f"'GradScaler' object has no attribute '{name}'")
        state = request("scalerState", self._remote)
        return (
            (lambda: state[setting]) if verb == "get" else lambda value: self.load_state_dict(state | {setting: value})
        )
