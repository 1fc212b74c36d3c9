"""What scripts ask of the hardware."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import torch


class GPUTarget(NamedTuple):
    backend: str
    arch: str
    warp_size: int


def _properties(device: Any = None) -> dict[str, int]:
    """WebGPU tells none of these. Scripts size their grids by them, so they are those of a large GPU, which any can run."""
    return {
        "multiprocessor_count": 128,
        "max_num_regs": 65536,
        "max_shared_mem": 49152,
        "warpSize": 32,
        "max_threads_per_sm": 2048,
    }


class Driver:
    utils = SimpleNamespace(get_device_properties=_properties)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")

    def get_current_device(self) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("webgpu", "wgsl", 32) if torch.cuda.is_available() else GPUTarget("cpu", "wasm", 1)


active = Driver()
