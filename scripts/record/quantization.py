"""Records what PyTorch's observers and quantized layers give, for engine/torch/quantization.

Usage: python scripts/record/quantization.py
"""

import gzip
import json
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.ao import quantization

OUTPUT = Path(__file__).parents[2] / "engine/torch/quantization/testing/recorded.json.gz"

Json = dict[str, Any]

OBSERVERS: list[tuple[str, Json]] = [
    ("MinMaxObserver", {}),
    ("MinMaxObserver", {"reduce_range": True}),
    ("MinMaxObserver", {"quant_min": 0, "quant_max": 15, "qscheme": "per_tensor_symmetric"}),
    ("MinMaxObserver", {"dtype": "qint8", "qscheme": "per_tensor_symmetric"}),
    ("MinMaxObserver", {"dtype": "qint8", "reduce_range": True}),
    ("MovingAverageMinMaxObserver", {"averaging_constant": 0.25}),
    ("PerChannelMinMaxObserver", {"ch_axis": 1}),
    ("PerChannelMinMaxObserver", {"ch_axis": 1, "dtype": "qint8", "qscheme": "per_channel_symmetric"}),
    ("PerChannelMinMaxObserver", {"ch_axis": 1, "qscheme": "per_channel_affine_float_qparams"}),
    ("HistogramObserver", {}),
    ("HistogramObserver", {"reduce_range": True}),
    ("HistogramObserver", {"bins": 300, "dtype": "qint8", "qscheme": "per_tensor_symmetric"}),
]


def draw(*shape: int) -> torch.Tensor:
    """Normal values on a grid, which are short in JSON."""
    return (torch.randn(shape) * 256).round() / 256


def streams() -> dict[str, list[torch.Tensor]]:
    """Each stream is a few batches of four channels."""
    return {
        "normal": [draw(250, 4), draw(250, 4) * 2 + 1, draw(250, 4) / 2],
        "rectified": [draw(250, 4).relu(), draw(100, 4).relu() * 3],
        "constant first": [torch.full((2, 4), 2.0), draw(100, 4).abs() + 1],
        "zeros": [torch.zeros(2, 4)],
    }


def observe(name: str, settings: Json, batches: list[torch.Tensor]) -> list[list[float]]:
    resolved = {key: getattr(torch, value) if isinstance(value, str) else value for key, value in settings.items()}
    observer = getattr(quantization, name)(**resolved)
    for batch in batches:
        observer(batch)
    return [part.tolist() for part in observer.calculate_qparams()]


def tails() -> Json:
    """Outer products have long tails, and enough values for the histogram's search to cut both."""
    factors = [[draw(600), draw(500)], [draw(400) * 2, draw(300)]]
    batches = [torch.outer(a, b) for a, b in factors]
    return {
        "factors": [[factor.tolist() for factor in pair] for pair in factors],
        "plain": observe("HistogramObserver", {}, batches),
        "cubed": observe("HistogramObserver", {}, [x * x * x for x in batches]),
        "rectified": observe("HistogramObserver", {"reduce_range": True}, [x.relu() for x in batches]),
    }


def on_grid(module: nn.Module) -> Json:
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(draw(*parameter.shape) / 4)
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def dynamic(layer: nn.Module, x: torch.Tensor, qconfig: str) -> Json:
    state = on_grid(layer)
    model = quantization.quantize_dynamic(nn.Sequential(layer), {type(layer): getattr(quantization, qconfig)})
    y = model(x)
    return {"state": state, "x": x.tolist(), "y": (y[0] if isinstance(y, tuple) else y).tolist()}


def static_conv() -> Json:
    """A convolution of quantized operands, before its result is quantized. Its border must count as zero."""
    layer, x = nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), draw(1, 4, 5, 5)
    state = on_grid(layer)
    qconfig = quantization.default_per_channel_qconfig
    inputs, weights = qconfig.activation(), qconfig.weight()
    inputs(x)
    weights(layer.weight)
    scale, zero = inputs.calculate_qparams()
    qx = torch.quantize_per_tensor(x, float(scale), int(zero), torch.quint8)
    qw = torch.quantize_per_channel(layer.weight.detach(), *weights.calculate_qparams(), 0, torch.qint8)
    y = nn.functional.conv2d(qx.dequantize(), qw.dequantize(), layer.bias, 2, 1, 1, 2)
    return {"state": state, "x": x.tolist(), "y": y.tolist()}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.quantized.engine = "x86"
    inputs = streams()
    recorded = {
        "streams": {name: [batch.tolist() for batch in batches] for name, batches in inputs.items()},
        "observers": [
            {
                "name": name,
                "settings": settings,
                "qparams": {key: observe(name, settings, batches) for key, batches in inputs.items()},
            }
            for name, settings in OBSERVERS
        ],
        "tails": tails(),
        "linear": dynamic(nn.Linear(20, 6), draw(3, 20), "default_dynamic_qconfig"),
        "per_channel": dynamic(nn.Linear(20, 6), draw(3, 20), "per_channel_dynamic_qconfig"),
        "lstm": dynamic(nn.LSTM(5, 4), draw(3, 2, 5), "default_dynamic_qconfig"),
        "conv": static_conv(),
    }
    OUTPUT.write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))
