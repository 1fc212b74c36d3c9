"""Records what the kernels of engine/python/tests/triton_kernels.py give. It needs PyTorch, Triton and a CUDA GPU.

python scripts/record/triton_kernels.py
"""

import gzip
import json
import runpy
from pathlib import Path

import torch
import triton

TESTS = Path(__file__).parents[2] / "engine/python/tests"


def listed(result: torch.Tensor) -> list[float]:
    values = result.flatten().tolist()
    return [float(f"{value:.8g}") for value in values] if result.is_floating_point() else values


cases = runpy.run_path(str(TESTS / "triton_kernels.py"))["CASES"]
recording = {
    "source": f"Triton {triton.__version__}, {torch.cuda.get_device_name()}",
    "results": {name: [listed(result) for result in launch("cuda")] for name, launch in cases.items()},
}
(TESTS / "triton_results.json.gz").write_bytes(gzip.compress(json.dumps(recording).encode(), mtime=0))
