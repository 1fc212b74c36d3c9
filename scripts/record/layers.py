"""Records PyTorch's modules for engine/torch/nn/layers.test.ts. Usage: python scripts/record/layers.py"""

import gzip
import json
import math
from pathlib import Path
from typing import Any

import torch
from torch import nn

OUTPUT = Path(__file__).parents[2] / "engine/torch/nn/testing/layers.json.gz"
Json = Any


def wave(shape: list[int], seed: int) -> torch.Tensor:
    """Values that the test can make again, so that they need not be stored."""
    steps = torch.arange(math.prod(shape), dtype=torch.float64)
    return torch.sin(steps * steps * 0.37 + steps * 1.3 + seed).float().reshape(shape)


def x(*shape: int) -> Json:
    return {"wave": list(shape)}


def data(values: Json, dtype: str = "float32") -> Json:
    return {"values": values, "dtype": dtype}


def build(value: Json, leaves: list[torch.Tensor]) -> Json:
    if isinstance(value, list):
        return tuple(build(entry, leaves) for entry in value)
    if not isinstance(value, dict):
        return value
    if "wave" in value:
        leaves.append(wave(value["wave"], 100 + len(leaves)).requires_grad_())
        return leaves[-1]
    if "values" in value:
        return torch.tensor(value["values"], dtype=getattr(torch, value["dtype"]))
    return {name: build(entry, leaves) for name, entry in value.items()}


def split(args: tuple[Json, ...]) -> tuple[tuple[Json, ...], dict[str, Json]]:
    return (args[:-1], args[-1]) if args and isinstance(args[-1], dict) else (args, {})


def flatten(value: Json) -> list[torch.Tensor]:
    if isinstance(value, tuple):
        return [leaf for entry in value for leaf in flatten(entry)]
    return [] if value is None else [value]


def store(tensor: torch.Tensor) -> Json:
    return {"shape": list(tensor.shape), "values": [float(f"{v:.6g}") for v in tensor.flatten().tolist()]}


class Function(nn.Module):
    """A function of nn.functional, for what no module reaches."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.forward = getattr(nn.functional, name)


def record(name: str, args: list[Json], inputs: list[Json], training: bool = True) -> Json:
    positional, named = split(build(args, []))
    module = getattr(nn, name)(*positional, **named) if hasattr(nn, name) else Function(name)
    module.train(training)
    with torch.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            parameter.copy_(wave(list(parameter.shape), seed) * 0.5)
    leaves: list[torch.Tensor] = []
    positional, named = split(build(inputs, leaves))
    outputs = flatten(module(*positional, **named))
    terms = [(out * wave(list(out.shape), 200 + i)).sum() for i, out in enumerate(outputs) if out.requires_grad]
    if terms:
        torch.stack(terms).sum().backward()
    return {
        "name": name,
        "args": args,
        "inputs": inputs,
        "training": training,
        "printed": repr(module),
        "keys": list(module.state_dict()),
        "outputs": [store(out) for out in outputs],
        "grads": [store(leaf.grad) for leaf in [*leaves, *module.parameters()]],
        "buffers": [store(buffer) for buffer in module.buffers()],
    }


IMAGE, ROWS = [x(2, 2, 5, 4)], [x(3, 4)]
CLASSES, SIGNS = data([2, 0, 3], "int64"), data([1, -1, 1])
SHARES = data([[0.1, 0.2, 0.3, 0.4]] * 3)
PADDING = data([[False, False, True], [False, False, False]], "bool")
CAUSAL = data([[False, True, True], [False, False, True], [False, False, False]], "bool")
ACTIVATIONS = "ReLU SiLU Mish SELU Hardswish Hardsigmoid Sigmoid Tanh LogSigmoid Softsign Tanhshrink GELU ELU CELU"
ACTIVATIONS += " ReLU6 LeakyReLU Hardtanh Softplus Hardshrink Softshrink GLU PReLU Identity"

CASES: list[tuple[Json, ...]] = [
    *[(name, [], ROWS) for name in ACTIVATIONS.split()],
    *[(name, [1], ROWS) for name in ["Softmax", "Softmin", "LogSoftmax"]],
    ("GELU", ["tanh"], ROWS),
    ("Threshold", [0.1, 2.5], ROWS),
    ("RReLU", [], ROWS, False),
    ("Dropout", [0.25], ROWS, False),
    ("Linear", [4, 2], ROWS),
    ("Linear", [{"in_features": 4, "out_features": 2, "bias": False}], ROWS),
    ("Bilinear", [4, 2, 3], [x(3, 4), x(3, 2)]),
    ("Embedding", [4, 3, {"padding_idx": -2}], [CLASSES]),
    ("EmbeddingBag", [4, 3, {"mode": "sum"}], [CLASSES, data([0, 2], "int64")]),
    ("Conv1d", [2, 3, 4, {"padding": "same", "padding_mode": "circular"}], [x(2, 2, 6)]),
    ("Conv1d", [2, 2, 2, 5, 1], [x(1, 2, 13)]),
    ("Conv2d", [2, 3, 3, 2, 1], IMAGE),
    ("Conv2d", [2, 4, [3, 2], {"groups": 2, "stride": [2, 1], "dilation": [2, 1], "padding": 2}], IMAGE),
    ("Conv2d", [2, 2, 3, {"padding": [1, 2], "padding_mode": "reflect", "bias": False}], IMAGE),
    ("Conv2d", [2, 3, 2, 2], IMAGE),
    ("Conv3d", [1, 2, 2, [1, 2, 1]], [x(1, 3, 4, 3)]),
    ("ConvTranspose1d", [2, 2, 3, 3, 2, 1, {"dilation": 2}], [x(2, 2, 4)]),
    ("ConvTranspose2d", [2, 2, 3, 2, 1, {"groups": 2}], [x(1, 2, 3, 2), {"output_size": [6, 3]}]),
    ("ConvTranspose3d", [2, 1, 2, 2], [x(1, 2, 2, 1, 2)]),
    ("MaxPool1d", [3, 2, 1, {"return_indices": True}], [x(2, 7)]),
    ("MaxPool2d", [3, 2], IMAGE),
    ("MaxPool2d", [2, {"ceil_mode": True}], [x(1, 2, 5, 3)]),
    ("MaxUnpool1d", [2], [x(1, 2), data([[1, 2]], "int64")]),
    ("AvgPool1d", [3, 2], [x(2, 7)]),
    ("AvgPool2d", [3, 2, 1, True, False], IMAGE),
    ("LPPool2d", [2, 2, {"ceil_mode": True}], IMAGE),
    ("AdaptiveAvgPool2d", [[3, None]], IMAGE),
    ("AdaptiveAvgPool2d", [1], IMAGE),
    ("AdaptiveMaxPool2d", [3], IMAGE),
    ("BatchNorm1d", [4, {"momentum": None}], ROWS),
    ("BatchNorm2d", [2], IMAGE),
    ("BatchNorm2d", [2], IMAGE, False),
    ("BatchNorm2d", [2, {"affine": False, "track_running_stats": False}], IMAGE, False),
    ("InstanceNorm1d", [3], ROWS),
    ("InstanceNorm2d", [2, {"affine": True, "track_running_stats": True}], IMAGE),
    ("GroupNorm", [2, 4], [x(2, 4, 3)]),
    ("LayerNorm", [4, {"bias": False}], ROWS),
    ("LayerNorm", [[3, 4], 0.001], ROWS),
    ("RMSNorm", [4], ROWS),
    ("LocalResponseNorm", [2, 0.5], IMAGE),
    ("ZeroPad2d", [[1, 0, -1, 2]], [x(1, 3, 2)]),
    ("ConstantPad1d", [2, 3.5], ROWS),
    ("ReflectionPad1d", [[3, 1]], ROWS),
    ("ReplicationPad2d", [1], [x(1, 3, 2)]),
    ("CircularPad1d", [[-1, 2]], ROWS),
    ("Flatten", [], [x(2, 2, 3)]),
    ("Unflatten", [1, [2, 2]], ROWS),
    ("PixelShuffle", [2], [x(1, 4, 2, 1)]),
    ("PixelUnshuffle", [2], [x(1, 1, 2, 4)]),
    ("ChannelShuffle", [2], [x(1, 4, 2, 1)]),
    ("Unfold", [2, 2, 1, 2], [x(1, 2, 4, 3)]),
    ("Fold", [[4, 3], 2, 2, 1, 2], [x(1, 8, 4)]),
    ("Upsample", [{"scale_factor": 2}], [x(1, 2, 2, 3)]),
    ("Upsample", [[3, 5], None, "bilinear"], [x(1, 2, 2, 3)]),
    ("UpsamplingBilinear2d", [{"scale_factor": 1.5}], [x(1, 2, 2, 3)]),
    ("RNNCell", [4, 2, False, "relu"], ROWS),
    ("GRUCell", [4, 2], [x(4), x(2)]),
    ("LSTMCell", [4, 2], [x(3, 4), [x(3, 2), x(3, 2)]]),
    ("RNN", [4, 2, 2, "relu"], ROWS),
    ("GRU", [2, 3, {"bidirectional": True, "batch_first": True}], [x(2, 3, 2), x(2, 2, 3)]),
    ("LSTM", [2, 3], [x(4, 2, 2)]),
    ("LSTM", [2, 3, 2, {"bidirectional": True, "proj_size": 2, "bias": False}], [x(3, 2, 2)]),
    ("MultiheadAttention", [4, 2, {"add_bias_kv": True, "add_zero_attn": True}], [x(2, 2, 4), x(3, 2, 4), x(3, 2, 4), PADDING]),
    ("MultiheadAttention", [4, 2, {"kdim": 3, "vdim": 2}], [x(3, 4), x(3, 3), x(3, 2), {"attn_mask": CAUSAL, "need_weights": False}]),
    ("TransformerEncoderLayer", [4, 2, 6, 0.0, "gelu", {"batch_first": True}], [x(2, 3, 4), CAUSAL, PADDING]),
    ("TransformerDecoderLayer", [4, 2, 6, 0.0, {"norm_first": True}], [x(3, 2, 4), x(2, 2, 4), CAUSAL, {"tgt_is_causal": True}]),
    ("Transformer", [4, 2, 2, 1, 4, 0.0], [x(3, 2, 4), x(2, 2, 4), {"src_key_padding_mask": PADDING}]),
    *[(name, [], [*ROWS, *ROWS]) for name in ["L1Loss", "MSELoss", "PoissonNLLLoss", "CosineSimilarity", "PairwiseDistance"]],
    ("SmoothL1Loss", [{"beta": 0.5, "reduction": "sum"}], [*ROWS, *ROWS]),
    ("HuberLoss", ["none", 0.5], [*ROWS, *ROWS]),
    ("CrossEntropyLoss", [data([1, 2, 3, 4]), {"ignore_index": 0, "label_smoothing": 0.1}], [*ROWS, CLASSES]),
    ("NLLLoss", [], [*ROWS, CLASSES]),
    ("BCEWithLogitsLoss", [{"pos_weight": data([1, 2, 3, 4])}], [*ROWS, SHARES]),
    ("BCELoss", [], [SHARES, data([[0, 1, 1, 0.5]] * 3)]),
    ("KLDivLoss", [{"reduction": "batchmean"}], [*ROWS, SHARES]),
    ("GaussianNLLLoss", [], [*ROWS, *ROWS, SHARES]),
    ("SoftMarginLoss", [], [x(3), SIGNS]),
    ("HingeEmbeddingLoss", [0.5], [x(3), SIGNS]),
    ("CosineEmbeddingLoss", [], [*ROWS, *ROWS, SIGNS]),
    ("MarginRankingLoss", [0.5], [x(3), x(3), SIGNS]),
    ("MultiMarginLoss", [2], [*ROWS, CLASSES]),
    ("MultiLabelMarginLoss", [], [x(4), data([3, 0, -1, 1], "int64")]),
    ("MultiLabelSoftMarginLoss", [], [*ROWS, SHARES]),
    ("TripletMarginLoss", [{"swap": True}], ROWS * 3),
    ("TripletMarginWithDistanceLoss", [{"swap": True}], ROWS * 3),
    ("interpolate", [], [x(1, 1, 9, 4), [4, 7], {"mode": "bilinear", "antialias": True}]),
    ("interpolate", [], [x(1, 1, 9, 4), [4, 7], {"mode": "bicubic", "antialias": True}]),
    ("affine_grid", [], [x(2, 2, 3), [2, 1, 3, 2], False]),
    ("affine_grid", [], [x(1, 3, 4), [1, 1, 2, 3, 2], True]),
    ("scaled_dot_product_attention", [], [x(1, 4, 3, 2), x(1, 2, 5, 2), x(1, 2, 5, 3), x(4, 1, 5), {"enable_gqa": True}]),
    ("scaled_dot_product_attention", [], [x(2, 2, 1, 3, 2), x(2, 2, 4, 2), x(4, 2), {"is_causal": True, "scale": 0.3}]),
]

if __name__ == "__main__":
    text = json.dumps([record(*case) for case in CASES], separators=(",", ":"))
    OUTPUT.write_bytes(gzip.compress(text.encode(), mtime=0))
