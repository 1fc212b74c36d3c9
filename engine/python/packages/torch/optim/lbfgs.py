"""Limited-memory BFGS."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._modes import enable_grad, no_grad
from .._tensor import Tensor
from ..generated.functions import cat
from .optimizer import Optimizer, ParamsT


class _Point(NamedTuple):
    """A step along the line, with the loss there, its slope, and the whole gradient."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Of the cubic through both points' values and slopes (Nocedal and Wright, equation 3.59)."""
    left, right = sorted((a, b), key=lambda point: point.step)
    mean = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
    square = mean**2 - a.slope * b.slope
    if not square >= 0 or right.slope - left.slope + 2 * math.sqrt(square) == 0:
        return (low + high) / 2
    root = math.sqrt(square)
    share = (right.slope + root - mean) / (right.slope - left.slope + 2 * root)
    return min(max(right.step - (right.step - left.step) * share, low), high)


def _strong_wolfe(at: Callable[[float], _Point], start: _Point, step: float, reach: float, limit: int) -> _Point:
    """Widens the step until it brackets a good point, and then narrows the bracket."""

    def is_too_far(point: _Point) -> bool:
        return point.loss > start.loss + 1e-4 * point.step * start.slope

    def is_flat(point: _Point) -> bool:
        return abs(point.slope) <= -0.9 * start.slope

    last, point, tries = start, at(step), 0
    while tries < limit:
        if is_too_far(point) or (tries > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        further = _cubic_minimum(last, point, point.step + 0.01 * (point.step - last.step), 10 * point.step)
        last, point, tries = point, at(further), tries + 1
    else:
        last = start

    best, worst = (last, point) if last.loss <= point.loss else (point, last)
    was_near_end = False
    while tries < limit and abs(best.step - worst.step) * reach >= 1e-9:
        low, high = sorted((best.step, worst.step))
        step, margin = _cubic_minimum(best, worst, low, high), 0.1 * (high - low)
        is_near_end = min(high - step, step - low) < margin
        if is_near_end and (was_near_end or not low < step < high):
            step, is_near_end = high - margin if high - step < step - low else low + margin, False
        was_near_end = is_near_end
        point, tries = at(step), tries + 1
        if is_too_far(point) or point.loss >= best.loss:
            best, worst = (best, point) if best.loss <= point.loss else (point, best)
        elif is_flat(point):
            return point
        else:
            best, worst = point, best if point.slope * (worst.step - best.step) >= 0 else worst
    return best


class LBFGS(Optimizer):
    """A quasi-Newton method. `step` takes a closure, which it calls several times."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise RuntimeError("only 'strong_wolfe' is supported")
        defaults = {"lr": lr, "max_iter": max_iter, "max_eval": max_eval or max_iter * 5 // 4}
        defaults |= {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {**defaults, "history_size": history_size, "line_search_fn": line_search_fn})
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")

    @property
    def _params(self) -> list[Tensor]:
        return list(self.param_groups[0]["params"])

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = closure()
        self.state[self._params[0]]["func_evals"] += 1
        return loss, cat([p.new_zeros(p.numel()) if p.grad is None else p.grad.reshape(-1) for p in self._params])

    def _move(self, step: float, direction: Tensor) -> None:
        for param, part in zip(self._params, direction.split([p.numel() for p in self._params]), strict=True):
            param.add_(part.view_as(param), alpha=step)

    def _direction(self, own: dict[str, Any], grad: Tensor) -> Tensor:
        """The two-loop recursion, after the last step has joined the history."""
        if own["n_iter"] == 1:
            own.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            return -grad
        change, moved = grad - own["prev_flat_grad"], own["d"] * own["t"]
        curvature = change.dot(moved)
        if curvature > 1e-10:
            for name, entry in (("old_dirs", change), ("old_stps", moved), ("ro", 1 / curvature)):
                own[name] = [*own[name], entry][-self.param_groups[0]["history_size"] :]
            own["H_diag"] = curvature / change.dot(change)
        history = list(zip(own["old_dirs"], own["old_stps"], own["ro"], strict=True))
        direction, weights = -grad, []
        for change, moved, rho in reversed(history):
            weights.append(moved.dot(direction) * rho)
            direction = direction - change * weights[-1]
        direction = direction * own["H_diag"]
        for change, moved, rho in history:
            direction = direction + moved * (weights.pop() - change.dot(direction) * rho)
        return direction

    def _search(self, closure: Callable[[], Any], start: _Point, step: float, direction: Tensor, limit: int) -> _Point:
        origin = [param.clone() for param in self._params]

        def at(step: float) -> _Point:
            self._move(step, direction)
            loss, grad = self._evaluate(closure)
            for param, old in zip(self._params, origin, strict=True):
                param.copy_(old)
            return _Point(step, float(loss), float(grad.dot(direction)), grad)

        return _strong_wolfe(at, start, step, float(direction.abs().max()), limit)

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if closure is None:
            raise TypeError("LBFGS.step() needs a closure, which computes the loss and its gradients")
        group, own = self.param_groups[0], self.state[self._params[0]]
        own.setdefault("n_iter", 0)
        last_evaluation = own.setdefault("func_evals", 0) + group["max_eval"]
        first_loss, grad = self._evaluate(closure)
        loss, tolerance = float(first_loss), group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            own["n_iter"] += 1
            direction = self._direction(own, grad)
            step = float(group["lr"]) * (min(1.0, 1 / float(grad.abs().sum())) if own["n_iter"] == 1 else 1)
            own.update(d=direction, t=step, prev_flat_grad=grad, prev_loss=loss)
            slope = float(grad.dot(direction))
            if slope > -tolerance:
                break
            if group["line_search_fn"]:
                limit = last_evaluation - own["func_evals"]
                step, loss, _, grad = self._search(closure, _Point(0, loss, slope, grad), step, direction, limit)
                own["t"] = step
            self._move(step, direction)
            if remaining and not group["line_search_fn"]:
                found, grad = self._evaluate(closure)
                loss = float(found)
            has_settled = (direction * step).abs().max() <= tolerance or abs(loss - own["prev_loss"]) < tolerance
            if own["func_evals"] >= last_evaluation or has_settled:
                break
        return first_loss
