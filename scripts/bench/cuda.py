"""Times the GPU workloads in PyTorch, with TF32 off. Usage: python scripts/bench/cuda.py [MODE...]

A mode is operators, eager, default or reduce-overhead. Without any, all run.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAYERS, HEADS, WIDTH, BLOCK, VOCABULARY, BATCH = 6, 6, 384, 256, 65, 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = (nn.LayerNorm(WIDTH, bias=False) for _ in range(2))
        self.c_attn, self.c_proj, self.c_fc = (nn.Linear(WIDTH, n * WIDTH, bias=False) for n in (3, 1, 4))
        self.c_out = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.c_attn(self.ln_1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.c_proj(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.c_out(F.gelu(self.c_fc(self.ln_2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = (nn.Parameter(torch.randn(rows, WIDTH) / 32) for rows in (VOCABULARY, BLOCK))
        self.body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.body(F.embedding(tokens, self.wte) + self.wpe), self.wte)


def report(name: str, call: Callable[[], object]) -> None:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start) / calls

    batch(3)
    calls = max(1, round(50 / batch(3)))
    times = [batch(calls) for _ in range(5)]
    print(f"{name:30} {statistics.median(times):8.3f} ms  ({min(times):.3f} to {max(times):.3f})")


def training_step(tokens: Tensor, amp: bool, mode: str | None) -> Callable[[], float]:
    model = Gpt().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(enabled=amp)
    targets = tokens.roll(1).flatten()

    @torch.compile(mode=mode, disable=mode is None)
    def forward() -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=amp):
            return F.cross_entropy(model(tokens).flatten(0, 1), targets)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    return step


def time_operators() -> None:
    torch.set_default_device("cuda")
    for suffix, dtype in (("f32", torch.float32), ("f16", torch.float16)):
        matrices, heads = torch.randn(2, 4096, 4096, dtype=dtype), torch.randn(3, 4, 12, 2048, 64, dtype=dtype)
        report(f"matmul-{suffix}", lambda x=matrices: x[0] @ x[1])
        report(f"attention-{suffix}", lambda x=heads: F.scaled_dot_product_attention(*x, is_causal=True))
    images, filters, rows = torch.randn(32, 128, 56, 56), torch.randn(128, 128, 3, 3), torch.randn(16384, 4096)
    report("conv-f32", lambda: F.conv2d(images, filters, padding=1))
    report("softmax-f32", lambda: rows.softmax(-1))
    # A default device is a mode that every call passes through, which would slow the host.
    torch.set_default_device(None)


def time_gpt(mode: str | None) -> None:
    tokens = torch.randint(VOCABULARY, (BATCH, BLOCK), device="cuda")
    torch.compiler.reset()
    model = torch.compile(Gpt().cuda().requires_grad_(False), mode=mode, disable=mode is None)
    report(f"gpt-forward, {mode or 'eager'}", lambda: model(tokens))
    report(f"gpt-step, {mode or 'eager'}", training_step(tokens, False, mode))
    report(f"gpt-step-amp, {mode or 'eager'}", training_step(tokens, True, mode))


def main() -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")
    for mode in sys.argv[1:] or ["operators", "eager", "default", "reduce-overhead"]:
        if mode == "operators":
            time_operators()
        else:
            time_gpt(None if mode == "eager" else mode)


if __name__ == "__main__":
    main()
