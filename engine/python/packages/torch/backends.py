"""The switches of PyTorch's libraries. They can be set and read, and only those for attention have an effect."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from ._absent import absent
from ._link import change_mode, has_gpu, state
from .nn.attention import SDPBackend, sdpa_kernel

# So that `import torch.backends.cudnn` looks for a module.
__path__: list[str] = []
__getattr__ = absent(__name__)

_ATTENTION = {"flash": "FLASH_ATTENTION", "mem_efficient": "EFFICIENT_ATTENTION", "math": "MATH"}


def _backend(name: str, **members: Any) -> Any:
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    module.__dict__.update({"is_available": lambda: False, "__getattr__": absent(module.__name__)} | members)
    return module


def _allowed() -> tuple[str, ...]:
    allowed = state.mode.settings.attention
    return tuple(_ATTENTION.values()) if allowed is None else allowed


def _allow(name: str, enabled: bool) -> None:
    change_mode(
        attention=tuple(each for each in _ATTENTION.values() if (enabled if each == name else each in _allowed()))
    )


def _sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> AbstractContextManager[None]:
    switches = zip(_ATTENTION.values(), (enable_flash, enable_mem_efficient, enable_math), strict=True)
    return sdpa_kernel([SDPBackend[name] for name, is_on in switches if is_on])


cuda = _backend(
    "cuda",
    is_built=has_gpu,
    matmul=SimpleNamespace(allow_tf32=False, fp32_precision="ieee", allow_fp16_reduced_precision_reduction=True),
    sdp_kernel=_sdp_kernel,
    SDPBackend=SDPBackend,
    enable_cudnn_sdp=lambda enabled: None,
    **{f"enable_{short}_sdp": partial(_allow, name) for short, name in _ATTENTION.items()},
    **{f"{short}_sdp_enabled": lambda name=name: name in _allowed() for short, name in _ATTENTION.items()},
)
cudnn = _backend(
    "cudnn",
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=False,
    conv=SimpleNamespace(fp32_precision="ieee"),
    version=lambda: None,
    flags=lambda *args, **kwargs: nullcontext(),
)
mps = _backend("mps", is_built=lambda: False)
mkl, mkldnn, openmp = _backend("mkl"), _backend("mkldnn", enabled=False), _backend("openmp")
mha: Any = _backend(
    "mha",
    _is_on=True,
    get_fastpath_enabled=lambda: mha._is_on,
    set_fastpath_enabled=lambda value: setattr(mha, "_is_on", value),
)
quantized = _backend("quantized", engine="x86", supported_engines=["x86", "fbgemm", "qnnpack"])
