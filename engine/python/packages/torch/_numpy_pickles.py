"""Stand-ins for the functions that NumPy's pickles name. They make only arrays of numbers, so any file may call them."""

from __future__ import annotations

import pickle
from typing import Any

import numpy


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.real = numpy.dtype(str(code))
        if self.real.kind not in "biufc":
            raise pickle.UnpicklingError(f"Weights only load failed: an array holds {self.real}. See `weights_only`.")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class array(numpy.ndarray[Any, Any]):
    """A pickle fills an array in place, so it is one of a subclass."""

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        super().__setstate__((version, shape, dtype.real, is_fortran, data))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return numpy.asarray(self).__reduce_ex__(protocol)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return result[()] if return_scalar else numpy.asarray(result)


STAND_INS: dict[str, Any] = {
    "dtype": _Dtype,
    "ndarray": None,
    "_reconstruct": lambda *_: array(0),
    "scalar": lambda dtype, data: numpy.frombuffer(data, dtype.real)[0],
}
