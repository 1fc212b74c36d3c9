"""The few names of PyTorch's core that subclasses of `Tensor` use."""

# ruff: noqa: F401, N999
from ._absent import absent
from ._link import TensorBase
from ._link import no_torch_function as _disabled_torch_function_impl
from .overrides import plain_subclasses

__getattr__ = absent(__name__)

DisableTorchFunction = DisableTorchFunctionSubclass = plain_subclasses


def _get_tracing_state() -> None:
    """A traced function is not told so."""
