# Attention, three ways
#
# The time and the peak memory of math, memory-efficient and flash
# attention as the sequence grows.
import torch
import torch.nn.functional as F
from brazier import playground as play
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.set_default_device(play.current_device())
heads, width = play.by_size(tiny=(1, 8), small=(4, 64), large=(12, 64))
lengths = play.by_size(
    tiny=[16], small=[64, 128, 256, 512], large=[256, 512, 1024, 2048]
)


def inputs(length: int) -> list[Tensor]:
    return [torch.randn(1, heads, length, width) for _ in "qkv"]


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


# Math stores length² scores for each head. The other two keep a running
# softmax instead; of them, only the memory-efficient one takes a mask.
variants = {
    "math": sdpa_kernel(SDPBackend.MATH)(attend),
    "memory-efficient": sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION)(attend),
    "flash": sdpa_kernel(SDPBackend.FLASH_ATTENTION)(attend),
}
play.benchmark(
    "Causal attention",
    variants,
    size_label="length",
    sizes=lengths,
    inputs=inputs,
)

# As in PyTorch, only a GPU tells its memory.
for length in lengths if torch.cuda.is_available() else []:
    given = inputs(length)
    for name, variant in variants.items():
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        variant(*given)
        peak = (torch.cuda.max_memory_allocated() - before) / 2**20
        play.plot("Peak memory", length, {name: peak}, y_label="MiB", log_y=True)
