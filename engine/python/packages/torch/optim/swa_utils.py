"""Averages of a model's weights over the steps of training."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._absent import absent
from .._from_data import tensor
from .._modes import no_grad
from .._tensor import Tensor
from ..nn import Module
from ..nn.modules.batchnorm import _BatchNorm
from ._scheduler import LRScheduler, per_group
from .optimizer import Optimizer

__getattr__ = absent(__name__)

Average = Callable[[Any, Any, Any], Any]


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    return lambda average, current, count: average.lerp(current, 1 - decay)


def get_swa_avg_fn() -> Average:
    return lambda average, current, count: average + (current - average) / (count + 1)


def _on_lists(step: Average) -> Average:
    def update(averages: list[Tensor], currents: list[Tensor], count: Tensor) -> None:
        for average, current in zip(averages, currents, strict=True):
            average.copy_(step(average if average.is_floating_point() else average.float(), current, count))

    return update


def get_ema_multi_avg_fn(decay: float = 0.999) -> Average:
    return _on_lists(get_ema_avg_fn(decay))


def get_swa_multi_avg_fn() -> Average:
    return _on_lists(get_swa_avg_fn())


class AveragedModel(Module):
    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: Average | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        own, given = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        count = 0 if self.n_averaged == 0 else len(own) if self.use_buffers else len(list(model.parameters()))
        given = [new.to(old.device) for old, new in zip(own, given, strict=True)]
        if count:
            update = self.multi_avg_fn or _on_lists(self.avg_fn or get_swa_avg_fn())
            update(own[:count], given[:count], self.n_averaged.to(own[0].device))
        for old, new in zip(own[count:], given[count:], strict=True):
            old.copy_(new)
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Sets the batch norms' statistics to their means over the data."""
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    model.train()
    for batch in loader if momenta else ():
        model((batch[0] if isinstance(batch, (list, tuple)) else batch).to(device))
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    model.train(was_training)


class SWALR(LRScheduler):
    """Goes from the rate that it finds to `swa_lr` in `anneal_epochs` epochs, and stays there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: Any,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        for group, rate in zip(optimizer.param_groups, per_group("swa_lr", optimizer, swa_lr), strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else float(step >= 0)
        return (1 + math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> Sequence[Any]:
        before, now = self._left(self._step_count - 2), self._left(self._step_count - 1)
        groups = self.optimizer.param_groups
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * (before and now / before) for group in groups]
