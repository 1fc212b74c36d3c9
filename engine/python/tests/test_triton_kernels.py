"""Kernels against what the real Triton gave on an NVIDIA GPU."""

import gzip
import json
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")
from triton_kernels import CASES

RECORDED = json.loads(gzip.decompress(Path(__file__).with_name("triton_results.json.gz").read_bytes()))["results"]


@pytest.mark.brazier
@pytest.mark.parametrize("name", CASES)
def test_gives_tritons_results(name, device):
    for result, expected in zip(CASES[name](device), RECORDED[name], strict=True):
        tolerance = 1e-5 if result.is_floating_point() else 0
        wanted = torch.tensor(expected, dtype=result.dtype)
        torch.testing.assert_close(result.flatten().cpu(), wanted, atol=tolerance, rtol=tolerance)
