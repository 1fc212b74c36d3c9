"""What this build is made of, for bug reports."""

import platform

from ._link import has_gpu
from ._settings import __version__, get_num_interop_threads, get_num_threads


def show() -> str:
    devices = "cpu (WebAssembly SIMD)" + (", cuda (WebGPU)" if has_gpu() else "")
    return f"PyTorch's API on Brazier:\n  - Version {__version__}\n  - Python {platform.python_version()}\n  - Devices: {devices}\n"


def parallel_info() -> str:
    return f"ATen/Parallel:\n\tat::get_num_threads() : {get_num_threads()}\n\tat::get_num_interop_threads() : {get_num_interop_threads()}\n"
