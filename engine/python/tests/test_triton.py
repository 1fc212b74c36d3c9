"""Kernels against plain operators. With TRITON_INTERPRET=1, the real Triton passes the same tests."""

from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")
tl = triton.language
close = torch.testing.assert_close


@triton.jit
def apply_to_block(x, y, out, F: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
    result = tl.ravel(F(tl.load(x + at), tl.load(y + at)))
    tl.store(out + tl.arange(0, result.shape[0]), result)


@triton.jit
def affine(a1, b1, a2, b2):
    return a1 * a2, a2 * b1 + b2


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def pointwise(x, y):
    return tl.where(x > y, tl.sigmoid(x) * tl.exp2(y), tl.clamp(-x, -0.5, 0.5) + tl.sqrt(tl.abs(y)))


@triton.jit
def integers(x, y):
    a, b = (x * 20).to(tl.int32), (y * 3).to(tl.int32) * 2 + 1
    return a // b * 100 + a % b + ((a << 2) ^ b & 7) + (a >> 1)


@triton.jit
def reductions(x, y):
    return tl.sum(x, 1) + tl.max(y, axis=1) + tl.argmin(x, 1) + tl.min(y) + tl.reduce(x, 1, larger)


@triton.jit
def scans(x, y):
    return tl.associative_scan((x, y), 1, affine)[1] + tl.cumsum(x, 0, reverse=True)


@triton.jit
def without_nans(x, y):
    holes = tl.where(x > 1, float("nan"), x)
    kept = tl.maximum(holes, y, propagate_nan=tl.PropagateNan.ALL)
    return tl.minimum(y, holes) + tl.clamp(holes, -0.5, 0.5) + tl.max(holes, 0) + ~(kept < 9) + ((x > 0) + (y > 0))


@triton.jit
def orders(x, y):
    return tl.sort(x, descending=True) + tl.flip(y, 1)


@triton.jit
def shapes(x, y):
    even, odd = tl.split(tl.reshape(x, (16, 8, 2)))
    return tl.interleave(odd, even) + tl.permute(tl.join(y, x), (2, 1, 0)).sum(0)


@triton.jit
def products(x, y):
    return tl.dot(x, y.T, acc=y, input_precision="ieee")


@triton.jit
def gathers(x, y):
    places = (tl.abs(y) * 4).to(tl.int32) % 16
    return tl.gather(x, places, 1) + tl.histogram(tl.ravel(places), 16)[None, :]


@triton.jit
def bits(x, y):
    return ((x.to(tl.int32, bitcast=True) >> 23) & 255) + x.to(tl.float16).to(tl.float32)


def integers_expected(x, y):
    a, b = (x * 20).int(), (y * 3).int() * 2 + 1
    return a.div(b, rounding_mode="trunc") * 100 + a.fmod(b) + ((a << 2) ^ b & 7) + (a >> 1)


def scans_expected(x, y):
    states = [y[:, 0]]
    for step in range(1, 16):
        states.append(x[:, step] * states[-1] + y[:, step])
    return torch.stack(states, 1) + x.flip(0).cumsum(0).flip(0)


def gathers_expected(x, y):
    places = (y.abs() * 4).long() % 16
    return x.gather(1, places) + places.flatten().bincount(minlength=16)


EXPECTED = {
    "pointwise": lambda x, y: torch.where(x > y, x.sigmoid() * y.exp2(), (-x).clamp(-0.5, 0.5) + y.abs().sqrt()),
    "integers": integers_expected,
    "reductions": lambda x, y: x.sum(1) + y.amax(1) + x.argmin(1) + y.min() + x.amax(1),
    "scans": scans_expected,
    "without_nans": lambda x, y: (
        y.minimum(x).where(x <= 1, y)
        + x.clamp(-0.5, 0.5).where(x <= 1, -0.5)
        + x.where(x <= 1, -9).amax(0)
        + (x > 1)
        + ((x > 0) ^ (y > 0))
    ),
    "orders": lambda x, y: x.sort(descending=True)[0] + y.flip(1),
    "shapes": lambda x, y: x.view(16, 8, 2).flip(2).view(16, 16) + (x + y).T,
    "products": lambda x, y: x @ y.T + y,
    "gathers": gathers_expected,
    "bits": lambda x, y: (x.view(torch.int32) >> 23 & 255) + x.half().float(),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_block_operations(name, device):
    x, y = torch.randn(2, 16, 16)
    expected = EXPECTED[name](x, y).flatten().float()
    out = torch.empty_like(expected, device=device)
    apply_to_block[(1,)](x.to(device), y.to(device), out, globals()[name], 16, 16)
    close(out.cpu(), expected, atol=1e-4, rtol=1e-4)


@triton.jit
def collatz(x, out, n, limit: tl.constexpr):
    program = tl.program_id(0)
    if program >= n:
        return
    value, steps = tl.load(x + program), 0
    while value != 1 and steps < limit:
        if value % 2 == 0:
            value //= 2
        else:
            value = 3 * value + 1
        steps += 1
    for extra in tl.static_range(2):
        steps += extra * 1000
    tl.store(out + program, steps)


def test_control_flow(device):
    out = torch.zeros(5, dtype=torch.int32, device=device)
    collatz[(5,)](torch.tensor([1, 6, 7, 27, 3], dtype=torch.int32, device=device), out, 4, limit=50)
    assert out.tolist() == [1000, 1008, 1016, 1050, 0]


@triton.jit
def transposed_sums(x, out, rows, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    window = tl.make_block_ptr(x, (rows, columns), (row_stride, column_stride), (0, 0), (BLOCK, 8), (1, 0))
    total = tl.zeros((8,), tl.float32)
    for _ in range(0, rows, BLOCK):
        total += tl.sum(tl.load(window, boundary_check=(0, 1), padding_option="zero"), 0)
        window = tl.advance(window, (BLOCK, 0))
    tl.store(out + tl.arange(0, 8), total, tl.arange(0, 8) < columns)


@pytest.mark.brazier
def test_block_pointers_over_a_view(device):
    x, out = torch.randn(9, 12, device=device)[2:7, 1:].T, torch.empty(5, device=device)
    transposed_sums[(1,)](x, out, *x.shape, *x.stride(), BLOCK=4)
    close(out, x.sum(0))


@triton.jit
def tally(x, lock, counts, peak, tickets, total):
    program = tl.program_id(0)
    values = tl.load(x + program * 8 + tl.arange(0, 8))
    tl.atomic_add(counts + (values > 0).to(tl.int32), 1)
    tl.atomic_max(peak, tl.max(values))
    tl.store(tickets + program, tl.atomic_add(counts + 2, 1))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.sum(values))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_atomics_and_a_lock(device):
    x = torch.randn(48, device=device)
    lock, counts, tickets = (torch.zeros(size, dtype=torch.int32, device=device) for size in (1, 3, 6))
    peak, total = torch.full((1,), -9.0, device=device), torch.zeros(1, device=device)
    tally[(6,)](x, lock, counts, peak, tickets, total)
    assert counts.tolist() == [(x <= 0).sum(), (x > 0).sum(), 6] and sorted(tickets.tolist()) == list(range(6))
    close(torch.cat([peak, total]), torch.stack([x.max(), x.sum()]))


@triton.jit
def draw(out, seed):
    at = tl.arange(0, 2)
    tl.store(out + at, tl.rand(seed, at))
    tl.store(out + 2 + at, tl.randn(seed, at + 7))


def test_random_numbers_are_tritons(device):
    out = torch.empty(4, device=device)
    draw[(1,)](out, 123)
    close(out.cpu(), torch.tensor([0.133895, 0.720701, 0.041089, -0.322261]), atol=1e-4, rtol=1e-4)


@triton.jit
def scale(x, out, factor, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if EVEN else at < n
    tl.store(out + at, tl.load(out + at, mask) + tl.load(x + at, mask) * factor, mask)


@pytest.mark.brazier
def test_tuning_inside_a_function(device, maybe_compile):
    configs = [triton.Config({"BLOCK": size}, num_warps=2) for size in (16, 64)]
    even = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    tuned = triton.autotune(configs, key=["n"], restore_value=["out"])(even(scale))

    def add_scaled(x, factor):
        out = torch.ones_like(x)
        tuned[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, factor, x.numel())
        return out

    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: add_scaled(x, 3.0))
        backward = staticmethod(lambda ctx, grad: add_scaled(grad, 3.0) - 1)

    x = torch.randn(48, device=device, requires_grad=True)
    step = maybe_compile(lambda x: Scaled.apply(x.sin()).square().sum())
    for _ in range(2):
        close(torch.autograd.grad(step(x), x)[0], 6 * (3 * x.sin() + 1) * x.cos(), atol=1e-4, rtol=1e-4)


@triton.jit
def blend(x, y, a, b, SHIFT: tl.constexpr):
    at = tl.program_id(0)
    tl.store(y + at, tl.load(y + at) * a + SHIFT)
    tl.store(y + at, tl.load(y + at) + tl.load(x + at) * b)


def test_repeated_launches_follow_their_arguments(device):
    same, count = 0.5, torch.tensor(0)
    for a, b, shift in [(same, same, 1.5), (2.0, 3.0, 1.5), (4.0, 5.0, 1.5), (4.0, 5.0, 2.5), (same, same, 2.5)]:
        x, y, z, w = torch.arange(1.0, 25.0, device=device).view(4, 6).unbind()
        expected = [y * a + shift + x * b, (z * a + shift) * (1 + b), w.clone()]
        count += 1
        expected[2][:count] = (w * a + shift + x * b)[:count]
        blend[(6,)](x, b=b, y=y, SHIFT=shift, a=a)
        blend[(6,)](z, b=b, y=z, SHIFT=shift, a=a)
        blend[(count,)](x, w, a, b, shift)
        close([y, z, w], expected)


@pytest.mark.brazier
def test_a_report_gives_its_table(capsys):
    @triton.testing.perf_report(
        triton.testing.Benchmark(["n"], [2, 4], "power", [1, 2], ["linear", "square"], "Growth", {})
    )
    def measure(n, power):
        assert triton.testing.do_bench(lambda: None, 0, 0) >= 0
        return n**power

    measure.run(print_data=True, save_path=".")
    assert capsys.readouterr().out == "Growth:\nn  linear  square\n2       2       4\n4       4      16\n"
    assert Path("Growth.csv").read_text().split()[-1] == "4,4,16"


@triton.jit
def misshapen(x):
    tl.store(x + tl.arange(0, 4), tl.zeros((8,), tl.float32))


@triton.jit
def talkative(x):
    tl.device_print("at", tl.load(x + 1))
    tl.store(x + 9, 1.0)


@pytest.mark.brazier
def test_faults_name_their_line(device, capsys):
    x = torch.arange(4.0, device=device)
    for kernel, words, line in (misshapen, r"\[8\]|\(8,\)", 2), (talkative, "9", 3):
        with pytest.raises(triton.TritonError, match=words) as caught:
            kernel[(1,)](x)
        assert caught.traceback[-1].lineno + 1 == kernel.fn.__code__.co_firstlineno + line
    assert "at" in capsys.readouterr().out
    with pytest.raises(TypeError, match="missing the argument x"):
        misshapen[(1,)]()


@triton.jit
def extremes(x, out):
    rows = tl.arange(0, 4)
    block = tl.load(x + rows[:, None] * 4 + tl.arange(0, 4)[None, :])
    tl.store(out + rows, tl.max(block, 1))
    tl.store(out + 4 + rows, tl.min(block, 1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_the_extreme_of_nothing_but_nan_is_nan(device, dtype):
    if (device, dtype) == ("cuda", torch.float64):
        pytest.skip("a GPU has no float64")
    nan, inf = float("nan"), float("inf")
    x = torch.tensor([[nan] * 4, [nan, -inf, nan, -inf], [-3, -2, nan, -7], [inf, 0.5, -1, 2]], dtype=dtype)
    out = torch.empty(8, dtype=dtype, device=device)
    extremes[(1,)](x.to(device), out)
    close(out.cpu(), torch.tensor([nan, -inf, -2, inf, nan, -inf, -7, -1], dtype=dtype), equal_nan=True)
