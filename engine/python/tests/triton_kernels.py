"""Kernels of the kinds that people write, each with a function that launches it and gives its results.

scripts/record/triton_kernels.py records what they give in the real Triton.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

CASES = {}


class Inputs:
    """The same numbers under any package."""

    def __init__(self, device):
        self.device, self.state = device, np.random.RandomState(0)

    def normal(self, *shape, dtype=torch.float32):
        return torch.tensor(self.state.standard_normal(shape).astype(np.float32)).to(self.device).to(dtype)

    def whole(self, low, high, *shape, dtype=torch.int32):
        return torch.tensor(self.state.randint(low, high, shape).tolist()).to(self.device).to(dtype)

    def zeros(self, *shape, dtype=torch.float32):
        return torch.zeros(shape, dtype=dtype, device=self.device)


def case(kernel):
    return lambda launch: CASES.setdefault(kernel.fn.__name__, lambda device: launch(kernel, Inputs(device)))


@triton.jit
def swiglu(gate, up, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(gate + at, at < n).to(tl.float32)
    tl.store(out + at, x * tl.sigmoid(x) * tl.load(up + at, at < n), at < n)


@case(swiglu)
def _(kernel, make):
    gate, up, out = *make.normal(2, 150, dtype=torch.bfloat16), make.zeros(160, dtype=torch.bfloat16)
    kernel[(3,)](gate, up, out, 150, 64)
    return [out]


@triton.jit
def special_functions(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    v = tl.load(x + at)
    tl.store(out + at, 0.5 * v * (1 + tl.math.erf(v * 0.70710678)))
    tl.store(out + N + at, libdevice.tanh(v) + libdevice.log1p(tl.abs(v)) + libdevice.atan2(v, 1.5 + v * 0))
    tl.store(out + 2 * N + at, tl.log2(1 + tl.exp2(v)) * tl.cos(v) + tl.floor(v) - tl.math.rsqrt(1 + v * v))


@case(special_functions)
def _(kernel, make):
    kernel[(1,)](make.normal(32) * 2, out := make.zeros(3, 32), 32)
    return [out]


@triton.jit
def rms_norm_backward(x, weight, grad, grad_x, grad_weight, n, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * n + columns, columns < n
    row, incoming = tl.load(x + at, inside, 0.0), tl.load(grad + at, inside, 0.0)
    inverse = tl.rsqrt(tl.sum(row * row) / n + eps)
    scaled = incoming * tl.load(weight + columns, inside, 0.0)
    tl.store(grad_x + at, inverse * (scaled - row * inverse * inverse * tl.sum(scaled * row) / n), inside)
    tl.atomic_add(grad_weight + columns, incoming * row * inverse, inside)


@case(rms_norm_backward)
def _(kernel, make):
    results = make.zeros(5, 37), make.zeros(37)
    kernel[(5,)](make.normal(5, 37), make.normal(37), make.normal(5, 37), *results, 37, 1e-5, 64)
    return results


@triton.jit
def cross_entropy(logits, targets, losses, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    target = tl.load(targets + row)
    if target == -100:
        tl.store(losses + row, -1.0)
        return
    logits += row * classes
    peak, total = -float("inf"), 0.0
    for first in range(0, classes, BLOCK):
        at = first + tl.arange(0, BLOCK)
        part = tl.load(logits + at, at < classes, -float("inf"))
        higher = tl.maximum(peak, tl.max(part))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(part - higher))
        peak = higher
    tl.store(losses + row, peak + tl.log(total) - tl.load(logits + target))


@case(cross_entropy)
def _(kernel, make):
    targets = make.whole(0, 100, 6, dtype=torch.int64)
    targets[2] = -100
    kernel[(6,)](make.normal(6, 100) * 4, targets, losses := make.zeros(6), 100, 32)
    return [losses]


@triton.jit
def rotary(x, out, base, TOKENS: tl.constexpr, WIDTH: tl.constexpr):
    tokens, pairs = tl.arange(0, TOKENS)[:, None], tl.arange(0, WIDTH // 2)[None, :]
    at = tokens * WIDTH + tl.arange(0, WIDTH)[None, :]
    even, odd = tl.split(tl.load(x + at).reshape(TOKENS, WIDTH // 2, 2))
    angle = tokens * tl.exp(-tl.log(base) * 2 * pairs / WIDTH)
    cos, sin = tl.cos(angle), tl.sin(angle)
    tl.store(out + at, tl.interleave(even * cos - odd * sin, even * sin + odd * cos))


@case(rotary)
def _(kernel, make):
    kernel[(1,)](make.normal(8, 16), out := make.zeros(8, 16), 10000.0, 8, 16)
    return [out]


@triton.jit
def adamw(weights, grads, means, squares, rate, step, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    grad = tl.load(grads + at, inside)
    mean = tl.fma(0.9, tl.load(means + at, inside), 0.1 * grad)
    square = 0.999 * tl.load(squares + at, inside) + 0.001 * grad * grad
    size = rate / (1 - tl.exp(step * tl.log(0.9)))
    tl.store(
        weights + at, tl.load(weights + at, inside) * (1 - rate * 0.01) - size * mean / (tl.sqrt(square) + 1e-8), inside
    )
    tl.store(means + at, mean, inside)
    tl.store(squares + at, square, inside)


@case(adamw)
def _(kernel, make):
    weights, means, squares = make.normal(50), make.zeros(50), make.zeros(50)
    for step in (1, 2, 3):
        kernel[(2,)](weights, make.normal(50), means, squares, 0.01, step, 50, 32)
    return weights, means, squares


@triton.jit
def half_linear(x, weight, bias, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    lefts = x + rows[:, None] % m * k + tl.arange(0, K)[None, :]
    rights = weight + columns[None, :] % n * k + tl.arange(0, K)[:, None]
    sums = tl.zeros((M, N), tl.float32)
    for left in range(k, 0, -K):
        sums += tl.dot(
            tl.load(lefts, tl.arange(0, K)[None, :] < left, 0.0), tl.load(rights, tl.arange(0, K)[:, None] < left, 0.0)
        )
        lefts += K
        rights += K
    result = tl.maximum(sums + tl.load(bias + columns, columns < n)[None, :], 0)
    tl.store(out + rows[:, None] * n + columns[None, :], result, (rows[:, None] < m) & (columns[None, :] < n))


@case(half_linear)
def _(kernel, make):
    x, weight, bias = (make.normal(*shape, dtype=torch.float16) for shape in ((19, 72), (24, 72), (24,)))
    kernel[(2, 1)](x, weight, bias, out := make.zeros(19, 24), 19, 24, 72, 16, 32, 32)
    return [out]


@triton.jit
def product_by_block_pointers(a, b, out, m, n, k, down, across, B: tl.constexpr):
    left = tl.make_block_ptr(a, (m, k), (k, 1), (tl.program_id(0) * B, 0), (B, B), (1, 0))
    right = tl.make_block_ptr(b, (k, n), (down, across), (0, 0), (B, B), (0, 1))
    sums = tl.zeros((B, B), tl.float32)
    for _ in range(tl.cdiv(k, B)):
        x = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        sums = tl.dot(x, tl.load(right, boundary_check=(0, 1), padding_option="zero"), sums)
        left, right = tl.advance(left, (0, B)), tl.advance(right, (B, 0))
    result = tl.make_block_ptr(out, (m, n), (n, 1), (tl.program_id(0) * B, 0), (B, B), (1, 0))
    tl.store(result, sums, boundary_check=(0, 1))


@case(product_by_block_pointers)
def _(kernel, make):
    a, b = make.normal(21, 43, dtype=torch.float16), make.normal(11, 43, dtype=torch.float16).T
    kernel[(2,)](a, b, out := make.zeros(21, 11), 21, 11, 43, *b.stride(), 16)
    return [out]


@triton.jit
def byte_product(a, b, out, N: tl.constexpr, K: tl.constexpr):
    outer, inner = tl.arange(0, N), tl.arange(0, K)
    x, y = tl.load(a + outer[:, None] * K + inner[None, :]), tl.load(b + inner[:, None] * N + outer[None, :])
    tl.store(out + outer[:, None] * N + outer[None, :], tl.dot(x, y))


@case(byte_product)
def _(kernel, make):
    a, b = make.whole(-128, 128, 2, 512, dtype=torch.int8)
    kernel[(1,)](a, b, out := make.zeros(16, 16, dtype=torch.int32), 16, 32)
    return [out]


@triton.jit
def windowed_attention(q, k, v, out, length, WINDOW: tl.constexpr, B: tl.constexpr):
    rows, widths = tl.program_id(0) * B + tl.arange(0, B), tl.arange(0, B)[None, :]
    queries = tl.load(q + rows[:, None] * B + widths, rows[:, None] < length, 0.0)
    peak, total, sums = tl.full((B,), -1e30, tl.float32), tl.zeros((B,), tl.float32), tl.zeros((B, B), tl.float32)
    for first in range(max(0, tl.program_id(0) * B - WINDOW), tl.program_id(0) * B + B, B):
        keys = first + tl.arange(0, B)
        at, inside = keys[:, None] * B + widths, keys[:, None] < length
        gaps = rows[:, None] - keys[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(k + at, inside, 0.0)), input_precision="ieee") / 4
        scores = tl.where((gaps >= 0) & (gaps < WINDOW), scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        sums = tl.dot(weights, tl.load(v + at, inside, 0.0), sums * decay[:, None], input_precision="ieee")
        peak, total = higher, total * decay + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * B + widths, sums / total[:, None], rows[:, None] < length)


@case(windowed_attention)
def _(kernel, make):
    kernel[(3,)](*make.normal(3, 40, 16), out := make.zeros(40, 16), 40, 16, 16)
    return [out]


@triton.jit
def convolution(image, weight, out, SIDE: tl.constexpr, CHANNELS: tl.constexpr):
    channel = tl.arange(0, CHANNELS)[:, None, None]
    y, x = tl.arange(0, SIDE)[None, :, None], tl.arange(0, SIDE)[None, None, :]
    sums = tl.zeros((CHANNELS, SIDE, SIDE), tl.float32)
    for tap in tl.static_range(9):
        row, column = y + tap // 3 - 1, x + tap % 3 - 1
        inside = (row >= 0) & (row < SIDE) & (column >= 0) & (column < SIDE)
        pixels = tl.load(image + (channel * SIDE + row) * SIDE + column, inside, 0.0)
        sums += pixels * tl.load(weight + channel * 9 + tap)
    tl.store(out + y * SIDE + x, tl.sum(sums, 0, keep_dims=True))


@case(convolution)
def _(kernel, make):
    kernel[(1,)](make.normal(4, 8, 8), make.normal(4, 9), out := make.zeros(8, 8), 8, 4)
    return [out]


@triton.jit
def chain(decay_before, state_before, decay, state):
    return decay_before * decay, state_before * decay + state


@triton.jit
def recurrence(gates, x, out, behind, LENGTH: tl.constexpr):
    at = (tl.program_id(0) * 4 + tl.arange(0, 4))[:, None] * LENGTH + tl.arange(0, LENGTH)[None, :]
    values = tl.load(x + at)
    tl.store(out + at, tl.associative_scan((tl.sigmoid(tl.load(gates + at)), values), 1, chain)[1])
    tl.store(behind + at, tl.cumsum(values, 1, reverse=True) + tl.cumprod(values, 0))


@case(recurrence)
def _(kernel, make):
    results = make.zeros(8, 16), make.zeros(8, 16)
    kernel[(2,)](make.normal(8, 16), make.normal(8, 16), *results, 16)
    return results


@triton.jit
def merge_moments(mean, spread, count, other_mean, other_spread, other_count):
    total, gap = count + other_count, other_mean - mean
    share = tl.where(total == 0, 0.0, other_count / total)
    return mean + gap * share, spread + other_spread + gap * gap * count * share, total


@triton.jit
def moments(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * n + at, at < n, 0.0)
    mean, spread, count = tl.reduce((values, tl.zeros_like(values), (at < n).to(tl.float32)), 0, merge_moments)
    tl.store(out + 2 * tl.program_id(0) + tl.arange(0, 2), tl.join(mean, spread / count))


@case(moments)
def _(kernel, make):
    kernel[(4,)](make.normal(4, 50) + 10, out := make.zeros(4, 2), 50, 64)
    return [out]


@triton.jit
def route_to_experts(scores, chosen, ordered, TOKENS: tl.constexpr, EXPERTS: tl.constexpr):
    tokens, experts = tl.arange(0, TOKENS), tl.arange(0, EXPERTS)[None, :]
    values = tl.load(scores + tokens[:, None] * EXPERTS + experts)
    tl.store(ordered + tokens[:, None] * EXPERTS + experts, tl.sort(values, descending=True))
    for rank in range(2):
        _, best = tl.max(values, 1, return_indices=True)
        tl.store(chosen + tokens * 3 + rank, best)
        values = tl.where(experts == best[:, None], -99, values)
    tl.store(chosen + tokens * 3 + 2, tl.argmin(tl.abs(values), 1))


@case(route_to_experts)
def _(kernel, make):
    results = make.zeros(8, 3, dtype=torch.int64), make.zeros(8, 8, dtype=torch.int32)
    kernel[(1,)](make.whole(-3, 4, 8, 8), *results, 8, 8)
    return results


@triton.jit
def quantize(x, codes, scales, restored, GROUP: tl.constexpr):
    at = tl.program_id(0) * GROUP + tl.arange(0, GROUP)
    values = tl.load(x + at)
    scale = tl.max(tl.abs(values)) / 7
    low, high = tl.split(tl.clamp(libdevice.rint(values / scale), -8, 7).to(tl.int8).reshape(GROUP // 2, 2))
    packed = (low & 15) | (high << 4)
    tl.store(codes + tl.program_id(0) * (GROUP // 2) + tl.arange(0, GROUP // 2), packed)
    tl.store(scales + tl.program_id(0), scale)
    tl.store(restored + at, tl.interleave((packed << 4) >> 4, packed >> 4) * scale)


@case(quantize)
def _(kernel, make):
    results = make.zeros(48, dtype=torch.int8), make.zeros(3, dtype=torch.float16), make.zeros(96)
    kernel[(3,)](make.normal(96), *results, 32)
    return results


@triton.jit
def hashes(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    signed = tl.load(x + at)
    mixed = signed.to(tl.uint32, bitcast=True) * 2654435761
    mixed ^= mixed >> 15
    tl.store(out + at, mixed)
    tl.store(out + N + at, tl.umulhi(mixed, mixed) % 1000)
    tl.store(out + 2 * N + at, signed // 7 * 100 + signed % -7 + (signed >> 3))
    tl.store(out + 3 * N + at, signed.to(tl.int64) * 3000000007 + tl.xor_sum(signed, 0))


@case(hashes)
def _(kernel, make):
    kernel[(1,)](make.whole(-(10**6), 10**6, 16), out := make.zeros(4, 16, dtype=torch.int64), 16)
    return [out]


@triton.jit
def noise(out, bits, seed, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + at, tl.where(tl.rand(seed, at) > 0.3, tl.randn(seed + 1, at), 0.0))
    first, _, _, last = tl.randint4x(seed, at)
    tl.store(bits + at, first ^ last)


@case(noise)
def _(kernel, make):
    results = make.zeros(64), make.zeros(64, dtype=torch.int32)
    kernel[(2,)](*results, 2**40 + 17, 32)
    return results


@triton.jit
def bucket_statistics(keys, values, counts, highest, flags, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys + at, at < n, 7)
    tl.atomic_add(counts + tl.arange(0, 8), tl.histogram(key, 8))
    tl.atomic_max(highest + key, tl.load(values + at, at < n), at < n)
    tl.atomic_or(flags + key, 1 << (at % 31), at < n)


@case(bucket_statistics)
def _(kernel, make):
    results = make.zeros(8, dtype=torch.int32), make.zeros(8) - 5, make.zeros(8, dtype=torch.int32)
    kernel[(3,)](make.whole(0, 7, 90), make.normal(90) - 1.5, *results, 90, 32)
    return results


@triton.jit
def embedding_bags(table, starts, indices, out, WIDTH: tl.constexpr):
    bag, columns = tl.program_id(0), tl.arange(0, WIDTH)
    at, end = tl.load(starts + bag), tl.load(starts + bag + 1)
    total, count = tl.zeros((WIDTH,), tl.float32), 0
    while at < end:
        index = tl.load(indices + at)
        if index != 0:
            total += tl.load(table + index * WIDTH + columns)
            count += 1
        at += 1
    tl.store(out + bag * WIDTH + columns, total / max(count, 1))


@case(embedding_bags)
def _(kernel, make):
    starts = torch.tensor([0, 3, 3, 11, 20], dtype=torch.int32).to(make.device)
    kernel[(4,)](make.normal(5, 8), starts, make.whole(0, 5, 20, dtype=torch.int64), out := make.zeros(4, 8), 8)
    return [out]


@triton.jit
def transpose_by_descriptors(x, out, rows, columns, B: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [B, B])
    target = tl.make_tensor_descriptor(out, [columns, rows], [rows, 1], [B, B])
    row, column = tl.program_id(0) * B, tl.program_id(1) * B
    target.store([column, row], tl.flip(source.load([row, column]), 1).T)


@case(transpose_by_descriptors)
def _(kernel, make):
    triton.set_allocator(lambda size, alignment, stream: make.zeros(size, dtype=torch.int8))
    kernel[(2, 1)](make.normal(20, 12), out := make.zeros(12, 20), 20, 12, 16)
    return [out]
