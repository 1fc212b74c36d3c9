"""The benchmark's workloads in Python. Each gives the function that is timed, which hands its result to the engine."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from brazier._run import flush
from brazier.playground import call_helper
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool, gelu: str) -> None:
        super().__init__()
        self.heads, self.gelu = heads, gelu
        self.ln_1, self.c_attn = nn.LayerNorm(width, bias=bias), nn.Linear(width, 3 * width, bias)
        self.c_proj, self.ln_2 = nn.Linear(width, width, bias), nn.LayerNorm(width, bias=bias)
        self.c_fc, self.c_out = nn.Linear(width, 4 * width, bias), nn.Linear(4 * width, width, bias)

    def forward(self, x: Tensor) -> Any:
        batch, length, width = x.shape
        parts = self.c_attn(self.ln_1(x)).split(width, 2)
        q, k, v = (part.view(batch, length, self.heads, width // self.heads).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.c_proj(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.c_out(F.gelu(self.c_fc(self.ln_2(x)), approximate=self.gelu))


class Gpt(nn.Module):
    """The model of engine/bench/gpt.ts, with its head tied to the embedding."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, bias = config["width"], config["bias"]
        self.wte, self.wpe = nn.Embedding(config["vocabulary"], width), nn.Embedding(config["block"], width)
        self.h = nn.Sequential(*(Block(width, config["heads"], bias, config["gelu"]) for _ in range(config["layers"])))
        self.ln_f = nn.LayerNorm(width, bias=bias)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        logits = F.linear(self.ln_f(self.h(self.wte(tokens) + self.wpe(positions))), self.wte.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def gpt_step(compiled: bool) -> Callable[[], None]:
    config, weights, lr, amp = call_helper("job", owns_result=True)
    tokens, targets = weights.pop("tokens"), weights.pop("targets")
    with torch.device("meta"):
        module = Gpt(config)
    module.load_state_dict(weights, assign=True)
    model, device = torch.compile(module, disable=not compiled), tokens.device.type
    optimizer, scaler = torch.optim.AdamW(module.parameters(), lr), torch.amp.GradScaler(device, enabled=amp)

    def step() -> None:
        with torch.autocast(device, torch.float16, enabled=amp):
            loss = model(tokens, targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        call_helper("take", loss)

    return step


def small_op(compiled: bool) -> Callable[[], None]:
    start, addend, count = call_helper("job", owns_result=True)

    def add_all(total: Tensor) -> Tensor:
        for _ in range(count):
            total = total + addend
        return total

    chain = torch.compile(add_all, disable=not compiled)

    def run() -> None:
        call_helper("take", chain(start))
        flush()

    return run
