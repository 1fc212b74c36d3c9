"""Schedules for learning rates. Most scale the rate that they find, so that several can act on one optimizer."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .._absent import absent
from ._cyclic import CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts
from ._cyclic import CyclicLR as CyclicLR
from ._cyclic import OneCycleLR as OneCycleLR
from ._scheduler import LRScheduler as LRScheduler
from ._scheduler import per_group
from .optimizer import Optimizer

_LRScheduler = LRScheduler
__getattr__ = absent(__name__)


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group("lr_lambda", optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> Sequence[Any]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """The last rate times `lr_lambda(epoch)`."""

    def get_lr(self) -> Sequence[Any]:
        if self._is_initial:
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas, strict=True)]


class _ByFactor(LRScheduler):
    """The first rate times `_factor(epoch)`."""

    def _factor(self, epoch: float) -> float:
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """From the epoch before."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1

    def get_lr(self) -> Sequence[Any]:
        if self.last_epoch == 0:
            return self._scaled(self._factor(0))
        return self._rates() if self._is_initial else self._scaled(self._change(self.last_epoch))

    def _get_closed_form_lr(self) -> Sequence[Any]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_ByFactor):
    """Scales the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return float(self.gamma ** (epoch // self.step_size))

    def _change(self, epoch: int) -> float:
        return 1 if epoch % self.step_size else self.gamma


class ExponentialLR(StepLR):
    """Scales the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_ByFactor):
    """Scales the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ConstantLR(_ByFactor):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError("Constant multiplicative factor expected to be between 0 and 1.")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1


class LinearLR(_ByFactor):
    """A factor that goes from `start_factor` to `end_factor` in `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError("The factors are expected to be between 0 and 1, and the first greater than 0.")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * min(
            epoch / (self.total_iters or math.inf), 1
        )


class PolynomialLR(_ByFactor):
    """Falls to zero in `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: float) -> float:
        return float((1 - min(epoch / self.total_iters, 1)) ** self.power)


class CosineAnnealingLR(LRScheduler):
    """Falls along a cosine to `eta_min` in `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def _get_closed_form_lr(self) -> Sequence[Any]:
        return [self.eta_min + (base - self.eta_min) * self._height(self.last_epoch) for base in self.base_lrs]

    def get_lr(self) -> Sequence[Any]:
        epoch, floor = self.last_epoch, self.eta_min
        if self._is_initial:
            return self._rates()
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - floor) * self._height(epoch) for rate, base in pairs]
        return [floor + (rate - floor) * self._height(epoch) / self._height(epoch - 1) for rate in self._rates()]


class _Several(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        if not schedulers or any(each.optimizer is not optimizer for each in schedulers):
            raise ValueError(f"{type(self).__name__} expects one or more schedulers, all of the same optimizer")
        self.optimizer, self._schedulers = optimizer, list(schedulers)
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)


class ChainedScheduler(_Several):
    """Steps all of its schedulers."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def step(self, epoch: Any = None) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_Several):
    """Goes over to the next of its schedulers at each milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"expected one milestone less than the {len(schedulers)} schedulers, not {len(milestones)}"
            )
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        # Each has taken its first step already.
        self._set_rates([group["initial_lr"] for group in optimizer.param_groups])
        self._undo(self)
        schedulers[0]._initial_step()
        self._last_lr = self._rates()

    def _undo(self, scheduler: LRScheduler) -> None:
        if not isinstance(scheduler, _Several):
            scheduler.last_epoch -= 1
        for each in getattr(scheduler, "_schedulers", ()):
            self._undo(each)

    def step(self, epoch: Any = None) -> None:
        self.last_epoch += 1
        self._schedulers[bisect_right(self._milestones, self.last_epoch)].step(
            *[0] * (self.last_epoch in self._milestones)
        )
        self._last_lr = self._rates()


class ReduceLROnPlateau(LRScheduler):
    """Scales the rate by `factor` once a metric has not improved for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0,
        eps: float = 1e-8,
        verbose: Any = None,
    ) -> None:
        if factor >= 1:
            raise ValueError("Factor should be < 1.0.")
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(f"mode {mode} or threshold mode {threshold_mode} is unknown!")
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = threshold, threshold_mode, cooldown, eps
        self.min_lrs = per_group("min_lr", optimizer, min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def is_better(self, a: float, best: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        goal = best * (1 + sign * self.threshold) if self.threshold_mode == "rel" else best + sign * self.threshold
        return sign * a > sign * goal

    def step(self, metrics: Any, epoch: Any = None) -> None:  # type: ignore[override]
        current, rates = float(metrics), self._rates()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self.is_better(current, self.best):
            self.best, self.num_bad_epochs = current, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = [max(float(rate) * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)]
        self._set_rates(rates)
