"""Records the dtype that each operator gives under autocast. Usage: python scripts/record/autocast.py

CUDA's rules are read from fake tensors, so no GPU is needed.
"""

import contextlib
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

OUTPUT = Path(__file__).parents[2] / "engine/torch/amp/fixtures/dtypes.json"

# An argument is a dtype and a rank, such as "h2" for a half-precision 4 x 4 tensor, or a plain value.
CALLS: list[tuple[str, list[Any]]] = [
    ("exp expm1 log log2 log10 log1p rsqrt reciprocal sqrt sin tan sinh cosh tanh asin acos atan erf erfinv", ["h2"]),
    ("sigmoid square sum mean prod var std norm amax trace linalg.vector_norm linalg.matrix_norm linalg.inv", ["h2"]),
    ("F.gelu F.silu F.relu F.softplus F.normalize F.pdist F.logsigmoid F.dropout", ["h2"]),
    ("softmax log_softmax cumsum cumprod logsumexp F.softmin F.log_softmax", ["h2", 1]),
    ("pow", ["h2", 3]),
    ("renorm", ["h2", 2, 0, 1]),
    ("F.layer_norm F.rms_norm", ["h2", [4]]),
    ("F.group_norm F.max_pool2d F.avg_pool2d F.adaptive_avg_pool2d F.interpolate", ["h4", 2]),
    ("F.instance_norm", ["h3"]),
    ("F.batch_norm", ["h2", "f1", "f1", "f1", "f1", True]),
    ("F.mse_loss F.l1_loss F.smooth_l1_loss F.huber_loss F.kl_div F.binary_cross_entropy_with_logits", ["h2", "h2"]),
    ("F.cosine_similarity F.soft_margin_loss dist cdist", ["h2", "h2"]),
    ("F.cross_entropy F.nll_loss", ["h2", "i1"]),
    ("matmul mm F.linear add atan2 tensordot", ["h2", "f2"]),
    ("mv F.prelu", ["f2", "f1"]),
    ("dot vdot outer", ["h1", "f1"]),
    ("bmm F.conv1d F.conv_transpose1d", ["f3", "f3"]),
    ("F.conv2d", ["f4", "f4"]),
    ("addmm addcmul", ["h2", "f2", "f2"]),
    ("baddbmm addbmm", ["f2", "f3", "f3"]),
    ("F.scaled_dot_product_attention", ["f4", "h4", "f4"]),
    ("F.bilinear", ["h2", "h2", "f3"]),
    ("F.embedding", ["i1", "f2"]),
    ("scatter_add", ["f2", 0, "i2", "h2"]),
]
DTYPES = {"h": torch.bfloat16, "f": torch.float32, "i": torch.int64}


def make(argument: Any, device: str) -> Any:
    if not isinstance(argument, str):
        return argument
    return (
        torch.eye(4, device=device).to(DTYPES[argument[0]])
        if argument[1] == "2"
        else torch.ones([4] * int(argument[1]), dtype=DTYPES[argument[0]], device=device)
    )


def dtype_of(name: str, arguments: list[Any], device: str) -> str | None:
    function: Any = F if name.startswith("F.") else torch
    for part in name.removeprefix("F.").split("."):
        function = getattr(function, part)
    with FakeTensorMode() if device == "cuda" else contextlib.nullcontext():
        values = [make(argument, device) for argument in arguments]
        torch.set_autocast_enabled(device, True)
        torch.set_autocast_dtype(device, torch.bfloat16)
        try:
            return str(function(*values).dtype).removeprefix("torch.")
        except RuntimeError:
            return None
        finally:
            torch.set_autocast_enabled(device, False)


warnings.simplefilter("ignore")
logging.disable()
rows = [
    [
        name.replace("F.", "nn.functional."),
        arguments,
        dtype_of(name, arguments, "cpu"),
        dtype_of(name, arguments, "cuda"),
    ]
    for names, arguments in CALLS
    for name in names.split()
]
OUTPUT.write_text(json.dumps(rows) + "\n")
