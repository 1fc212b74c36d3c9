"""PyTorch's API, on Brazier's engine."""

# ruff: noqa: F401
from __future__ import annotations

import importlib as _importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING
from typing import Any as _Any

from ._tensor import Tensor
from .generated.functions import *

# isort: split
from . import __config__, __future__, _convert, _functions, _rare, random, storage
from ._absent import absent as _absent
from ._convert import set_printoptions
from ._from_data import as_tensor, asarray, frombuffer, promote_types, tensor
from ._functions import (
    _assert,
    broadcast_shapes,
    can_cast,
    empty_strided,
    is_complex,
    is_floating_point,
    is_nonzero,
    is_same_size,
    is_tensor,
    numel,
    qr,
    result_type,
    set_default_tensor_type,
    svd,
    typename,
)
from ._link import AcceleratorError, OutOfMemoryError
from ._modes import (
    enable_grad,
    get_default_device,
    get_default_dtype,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_default_device,
    set_default_dtype,
    set_grad_enabled,
)
from ._settings import (
    __version__,
    are_deterministic_algorithms_enabled,
    get_float32_matmul_precision,
    get_num_interop_threads,
    get_num_threads,
    set_float32_matmul_precision,
    set_flush_denormal,
    set_num_interop_threads,
    set_num_threads,
    use_deterministic_algorithms,
)
from ._sharing import from_numpy
from ._types import (
    Size,
    bfloat16,
    channels_last,
    channels_last_3d,
    complex64,
    complex128,
    contiguous_format,
    device,
    dtype,
    finfo,
    float8_e5m2,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    jagged,
    layout,
    memory_format,
    per_channel_affine,
    per_channel_symmetric,
    per_tensor_affine,
    per_tensor_symmetric,
    preserve_format,
    qint8,
    qint32,
    qscheme,
    quint2x4,
    quint4x2,
    quint8,
    sparse_bsc,
    sparse_bsr,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
    uint8,
)
from ._types import bool_ as bool
from .random import Generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state

half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long = int16, int32, int64
newaxis = None

# Each is imported when it is first used.
_MEMBERS = {
    "amp": "autocast GradScaler is_autocast_enabled get_autocast_dtype get_autocast_gpu_dtype",
    "autograd": "is_anomaly_enabled",
    "compiler": "compile",
    "cuda": "Event Stream",
    "func": "vmap",
    "library": "ops",
    "serialization": "load save",
    "sparse": "sparse_coo_tensor sparse_csr_tensor sparse_compressed_tensor spmm hspmm smm sspaddmm",
    "storage": "Storage TypedStorage UntypedStorage",
    "utils.dlpack": "from_dlpack",
    "_compressed": "sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor",
    "_factorizations": "lobpcg pca_lowrank svd_lowrank",
    "_quantized": "quantize_per_channel quantize_per_tensor quantized_batch_norm quantized_max_pool1d quantized_max_pool2d",
    "nn.functional": "adaptive_avg_pool1d adaptive_max_pool1d avg_pool1d",
}

if TYPE_CHECKING:
    from . import (
        amp,
        autograd,
        backends,
        compiler,
        cuda,
        distributions,
        fft,
        func,
        jit,
        linalg,
        nn,
        optim,
        special,
        utils,
    )
    from .amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
    from .compiler import compile
    from .func import vmap
    from .serialization import load, save
else:
    # These take the places of operators, whose signatures they have.
    from ._functions import (
        arange,
        bernoulli,
        empty,
        empty_like,
        eye,
        full,
        linspace,
        logspace,
        multinomial,
        normal,
        ones,
        rand,
        randn,
        where,
        zeros,
    )


def _find(name: str) -> _Any:
    for module, members in _MEMBERS.items():
        if name in members.split():
            return getattr(_importlib.import_module(f"torch.{module}"), name)
    if name in _rare.functions:
        return _rare.functions[name]
    if name == "default_generator":
        return random.the_generator()
    if name.startswith("_foreach_") and hasattr(Tensor, name[9:]):
        return _functions.for_each(name[9:])
    if name in ("get_device", "is_signed", "zero_") or (
        name.endswith("_") and name[:-1] in globals() and hasattr(Tensor, name)
    ):
        return getattr(Tensor, name)
    return _convert.LEGACY_TYPES.get(f"torch.{name}") or storage.STORAGE_TYPES.get(name) or _absent(__name__)(name)


def __getattr__(name: str) -> _Any:
    found = globals()[name] = _find(name)
    return found
