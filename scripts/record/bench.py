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


def hashes(seed: int, count: int) -> Tensor:
    """The same numbers as `hash` in engine/bench/problems.ts."""
    x = np.arange(count, dtype=np.uint32) + np.uint32(seed * 0x9E3779B1 % 2**32)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return torch.from_numpy((x ^ (x >> 16)).astype(np.int64))


def weight(seed: int, shape: tuple[int, ...]) -> Tensor:
    unit = (hashes(seed, int(np.prod(shape))) >> 8).double().view(shape) / 2**23 - 1
    return (1 + unit / 8 if len(shape) == 1 else unit / 16).float().requires_grad_()


def record(layers: int, heads: int, width: int, block: int, vocabulary: int, batch: int) -> dict[str, Any]:
    layer = [(width,), (3 * width, width), (width, width), (width,), (4 * width, width), (width, 4 * width)]
    shapes = [(vocabulary, width), (block, width), *layer * layers, (width,)]
    weights = [weight(index + 3, shape) for index, shape in enumerate(shapes)]
    tokens, targets = (hashes(seed, batch * block).view(batch, block) % vocabulary for seed in (1, 2))

    def logits() -> Tensor:
        x = weights[0][tokens] + weights[1]
        for index in range(layers):
            ln_1, c_attn, c_proj, ln_2, c_fc, c_out = weights[2 + 6 * index : 8 + 6 * index]
            qkv = F.linear(F.layer_norm(x, (width,), ln_1), c_attn)
            q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            x = x + F.linear(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2), c_proj)
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, (width,), ln_2), c_fc), approximate="tanh"), c_out)
        return F.linear(F.layer_norm(x, (width,), weights[-1]), weights[0])

    optimizer = torch.optim.AdamW(weights, lr=1e-3)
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
    return {"sizes": [layers, heads, width, block, vocabulary, batch], "losses": losses, "logits": samples}


if __name__ == "__main__":
    OUTPUT.write_text(json.dumps([record(*sizes) for sizes in SIZES], separators=(",", ":")) + "\n")
