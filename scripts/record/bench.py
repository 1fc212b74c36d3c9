"""Records what the GPT workloads must give. Usage: python scripts/record/bench.py"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

OUTPUT = Path(__file__).parents[2] / "engine/bench/fixtures/gpt.json"
# Layers, heads, width, block, vocabulary and batch.
SIZES = [(6, 6, 384, 256, 65, 16), (2, 4, 64, 64, 65, 16), (6, 2, 8, 4, 65, 2)]
SIZES_WITH_BIASES = [(4, 4, 128, 128, 65, 16), (2, 4, 64, 32, 65, 16)]


def hashes(seed: int, count: int) -> Tensor:
    """The same numbers as `hash` in engine/bench/problems.ts."""
    x = np.arange(count, dtype=np.uint32) + np.uint32(seed * 0x9E3779B1 % 2**32)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return torch.from_numpy((x ^ (x >> 16)).astype(np.int64))


def weight(seed: int, shape: tuple[int, ...], is_gain: bool) -> Tensor:
    unit = (hashes(seed, int(np.prod(shape))) >> 8).double().view(shape) / 2**23 - 1
    return (1 + unit / 8 if is_gain else unit / 16).float().requires_grad_()


def record(sizes: tuple[int, ...], bias: bool) -> dict[str, Any]:
    layers, heads, width, block, vocabulary, batch = sizes
    layer = [(width,), (3 * width, width), (width, width), (width,), (4 * width, width), (width, 4 * width)]
    shapes = [(vocabulary, width), (block, width), *layer * layers, (width,)]
    weights = [weight(index + 3, shape, len(shape) == 1) for index, shape in enumerate(shapes)]
    biases = {index: weight(index + 1000, shapes[index][:1], False) for index in range(2, len(shapes)) if bias}
    tokens, targets = (hashes(seed, batch * block).view(batch, block) % vocabulary for seed in (1, 2))

    def layer_at(index: int, x: Tensor) -> Tensor:
        if weights[index].dim() == 1:
            return F.layer_norm(x, (width,), weights[index], biases.get(index))
        return F.linear(x, weights[index], biases.get(index))

    def logits() -> Tensor:
        x = weights[0][tokens] + weights[1]
        for first in range(2, 2 + 6 * layers, 6):
            q, k, v = layer_at(first + 1, layer_at(first, x)).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + layer_at(first + 2, attended.transpose(1, 2).flatten(2))
            x = x + layer_at(first + 5, F.gelu(layer_at(first + 4, layer_at(first + 3, x)), approximate="tanh"))
        return F.linear(layer_at(len(weights) - 1, x), weights[0])

    optimizer = torch.optim.AdamW([*weights, *biases.values()], lr=1e-3)
    losses: list[float] = []
    samples: list[list[float]] = []
    for _ in range(3):
        output = logits()
        positions = [*(hashes(0, 63) % output.numel()).tolist(), output.numel() - 1]
        samples = samples or [[position, round(output.flatten()[position].item(), 7)] for position in positions]
        loss = F.cross_entropy(output.flatten(0, 1), targets.flatten())
        losses.append(round(loss.item(), 7))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return {"sizes": sizes, "losses": losses, "logits": samples}


if __name__ == "__main__":
    recordings = [record(sizes, sizes in SIZES_WITH_BIASES) for sizes in SIZES + SIZES_WITH_BIASES]
    OUTPUT.write_text(json.dumps(recordings, separators=(",", ":")) + "\n")
