"""Python's operators on a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._calls import as_operand, binary, operator

if TYPE_CHECKING:
    from ._tensor import Tensor


def _reflected(path: str) -> Callable[[Any, Any], Tensor]:
    call = operator(path)

    def reflected(self: Tensor, other: Any) -> Any:
        other = as_operand(other, self)
        return NotImplemented if other is None else call(other, self)

    return reflected


class TensorOperators:
    __add__ = __radd__ = binary(".add")
    __mul__ = __rmul__ = binary(".mul")
    __and__ = __rand__ = binary(".bitwise_and")
    __or__ = __ror__ = binary(".bitwise_or")
    __xor__ = __rxor__ = binary(".bitwise_xor")
    __sub__, __rsub__, __isub__ = binary(".sub"), binary("rsub"), binary(".sub_")
    __truediv__, __rtruediv__, __itruediv__ = binary(".div"), _reflected("div"), binary(".div_")
    __floordiv__, __rfloordiv__ = binary(".floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__, __imod__ = binary(".remainder"), _reflected("remainder"), binary(".remainder_")
    __pow__, __rpow__, __ipow__ = binary(".pow"), _reflected("pow"), binary(".pow_")
    __matmul__, __rmatmul__ = binary(".matmul"), _reflected("matmul")
    __lshift__, __rlshift__ = binary(".bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = binary(".bitwise_right_shift"), _reflected("bitwise_right_shift")
    __ilshift__, __irshift__ = binary(".bitwise_left_shift_"), binary(".bitwise_right_shift_")
    __iadd__, __imul__, __ifloordiv__ = binary(".add_"), binary(".mul_"), binary(".floor_divide_")
    __iand__, __ior__, __ixor__ = binary(".bitwise_and_"), binary(".bitwise_or_"), binary(".bitwise_xor_")
    __eq__, __ne__ = binary(".eq"), binary(".ne")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = binary(".lt"), binary(".le"), binary(".gt"), binary(".ge")
    __neg__, __pos__, __abs__ = operator(".neg"), operator(".positive"), operator(".abs")
    __invert__ = operator(".bitwise_not")
    __rdiv__ = __rtruediv__
    # `==` compares elements, so a tensor is a key by its identity.
    __hash__ = object.__hash__
