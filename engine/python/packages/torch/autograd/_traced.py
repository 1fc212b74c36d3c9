"""`autograd.Function` under the transforms of `torch.func`. Its own `backward` is always the derivative."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .. import _link
from .._link import request
from .._tensor import Tensor
from ..generated.functions import zeros_like
from .function import Function, FunctionCtx, as_tuple

Grads = Sequence[Tensor | None]


def _refill(values: Sequence[Any], tensors: Sequence[Any], other: Any = ...) -> tuple[Any, ...]:
    """The values with their tensors replaced in order, and the rest by `other` if that is given."""
    given = iter(tensors)
    return tuple(next(given) if isinstance(each, Tensor) else each if other is ... else other for each in values)


def _held(tensors: list[Any]) -> list[Any]:
    """A transform refers to them without a handle of its own."""
    request("holdForTransforms", [each for each in tensors if each is not None])
    return tensors


class _Plain(Function):
    """Connects a call's rules, as the transforms have wrapped them, to ordinary autograd."""

    @staticmethod
    def forward(ctx: Any, rules: dict[str, Any], varying: list[bool], *inputs: Tensor) -> Any:
        ctx.rules, outputs = rules, request("runRule", rules["forward"], [inputs])
        ctx.save_for_backward(*inputs, *outputs)
        ctx.mark_non_differentiable(*(each for each, varies in zip(outputs, varying, strict=True) if not varies))
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return (
            None,
            None,
            *request("runRule", ctx.rules["backward"], [ctx.saved_tensors, grads, ctx.needs_input_grad[2:]]),
        )


class _Call:
    def __init__(self, cls: Any, args: tuple[Any, ...]) -> None:
        self.cls, self.args = cls, args
        self.varying: list[bool] = []
        self.remote = request("customRules")
        self.returned: Any = None

    def result(self, outputs: Sequence[Tensor]) -> Any:
        results = _refill(as_tuple(self.returned), outputs)
        return results if isinstance(self.returned, tuple) else results[0]

    def _context(self, values: Sequence[Tensor], wanted: Sequence[bool]) -> FunctionCtx:
        """As the level that has these inputs and outputs would have filled it."""
        ctx = FunctionCtx(_refill(self.args, wanted, False))
        self.cls.setup_context(ctx, _refill(self.args, values), self.result(values[len(wanted) :]))
        return ctx

    def _finish(self, inputs: Sequence[Tensor], returned: Any) -> list[Tensor]:
        self.returned = returned
        outputs = [each for each in as_tuple(returned) if isinstance(each, Tensor)]
        ctx = self._context([*inputs, *outputs], [True] * len(inputs))
        if ctx.dirty_tensors:
            raise RuntimeError(f"{self.cls.__name__} overwrites an input, which a torch.func transform cannot follow")
        constant = set(map(id, ctx.non_differentiable))
        self.varying[:] = [each.is_floating_point() and id(each) not in constant for each in outputs]
        request("setVarying", self.remote, self.varying)
        return _held(outputs)

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self._finish(inputs, self.cls.forward(*_refill(self.args, inputs)))

    def batched(self, inputs: Sequence[Tensor], mapped: Sequence[bool], level: dict[str, Any]) -> list[Tensor]:
        info = SimpleNamespace(batch_size=level["size"], randomness=level["randomness"])
        dims = _refill(self.args, [0 if each else None for each in mapped], None)
        returned, out_dims = self.cls.vmap(info, dims, *_refill(self.args, inputs))
        outputs = list(as_tuple(returned))
        for at, each in enumerate(outputs):
            dim = out_dims[at] if isinstance(out_dims, tuple) else out_dims
            if isinstance(each, Tensor):
                outputs[at] = each.expand(info.batch_size, *each.shape) if dim is None else each.movedim(dim, 0)
        return self._finish(inputs, tuple(outputs) if isinstance(returned, tuple) else outputs[0])

    @staticmethod
    def _or_zeros(ctx: FunctionCtx, given: Grads, like: Sequence[Tensor]) -> Grads:
        return [zeros_like(x) if g is None and ctx.materialize_grads else g for g, x in zip(given, like, strict=False)]

    def backward(self, values: Sequence[Tensor], grads: Grads, wanted: Sequence[bool]) -> Grads:
        ctx = self._context(values, wanted)
        given = _refill(as_tuple(self.returned), self._or_zeros(ctx, grads, values[len(wanted) :]), None)
        found = (
            g for g, arg in zip(self.cls._run_backward(ctx, given), self.args, strict=True) if isinstance(arg, Tensor)
        )
        return _held(
            [None if g is None else g.sum_to_size(x.shape).to(x.dtype) for g, x in zip(found, values, strict=False)]
        )

    def jvp(self, values: Sequence[Tensor], tangents: Grads) -> Grads:
        ctx = self._context(values, [each is not None for each in tangents])
        ctx.to_save = ctx.to_save if ctx.saved_for_forward is None else ctx.saved_for_forward
        found = as_tuple(self.cls.jvp(ctx, *_refill(self.args, self._or_zeros(ctx, tangents, values), None)))
        own = (t for t, y in zip(found, as_tuple(self.returned), strict=True) if isinstance(y, Tensor))
        return _held([each if varies else None for each, varies in zip(own, self.varying, strict=True)])

    def plain(self, rules: dict[str, Any], inputs: Sequence[Tensor]) -> list[Tensor]:
        # The backward pass of ordinary autograd may come after the transform has gone.
        return _held(list(_Plain._apply_plain((rules | {"kept": self.functions}, self.varying, *inputs))))

    def run(self) -> Any:
        rules: dict[str, Any] = {"forward": self.forward, "backward": self.backward, "applyPlain": self.plain}
        rules |= {"jvp": self.jvp} if self.cls.jvp is not Function.jvp else {}
        rules |= {"batchedForward": self.batched} if self.cls.vmap is not Function.vmap else {}
        self.functions = {name: _link.Function(rule).keep() for name, rule in rules.items()}
        inputs = [each for each in self.args if isinstance(each, Tensor)]
        return self.result(request("applyCustomRules", self.remote, self.cls.__name__, self.functions, inputs))


def apply_traced(cls: type[Function], args: tuple[Any, ...]) -> Any:
    if cls.setup_context is Function.setup_context:
        raise RuntimeError(
            "In order to use an autograd.Function with functorch transforms (vmap, grad, jvp, jacrev, ...), "
            "it must override the setup_context staticmethod."
        )
    return _Call(cls, args).run()
