"""Records operators at extreme values: integers past 32 and 53 bits, infinities, NaN, and lengths of one or two.

Run it from the repository root. It writes engine/ops/fixtures/extremes.json.gz.
"""

import gzip
import json
import math
import random
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import torch

Case = dict[str, object]
rng = random.Random(0)


def longs(values: list[int], *shape: int) -> torch.Tensor:
    return torch.tensor(values).view(shape or (-1,))


def wide(*shape: int, bits: int = 63) -> torch.Tensor:
    """Of every length up to `bits`, and never zero."""
    lengths = [rng.choice([3, 31, 32, 33, bits, bits]) for _ in range(math.prod(shape))]
    return longs(
        [rng.choice([-1, 1]) * rng.randrange(1, 2**n) for n in lengths], *shape
    )


def crowded(*shape: int) -> torch.Tensor:
    """With ties, and with neighbours that a double cannot tell apart or whose low words are equal."""
    pool = [
        s * (2**60 + h * 2**32) + low
        for s in (-1, 1)
        for h in (0, 1)
        for low in (0, 1, 2**31)
    ]
    return longs(rng.choices(pool, k=math.prod(shape)), *shape)


def below(limit: int, *shape: int) -> torch.Tensor:
    return longs([rng.randrange(limit) for _ in range(math.prod(shape))], *shape)


def floats(*shape: int) -> torch.Tensor:
    return (below(17, *shape) - 8) / 4


def describe(value: object) -> object:
    """Elements are text, since JSON's numbers hold neither all integers nor infinities."""
    if isinstance(value, torch.Tensor):
        real = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        elements = (real.int() if real.dtype == torch.bool else real).flatten().tolist()
        return {
            "dtype": str(value.dtype)[6:],
            "shape": list(value.shape),
            "elements": json.dumps(elements, separators=(",", ":"))[1:-1],
        }
    if isinstance(value, (list, tuple)):
        return [describe(entry) for entry in value]
    if isinstance(value, dict):
        return {name: describe(entry) for name, entry in value.items()}
    return str(value)[6:] if isinstance(value, torch.dtype) else value


def record(op: str, *args: object, **options: object) -> Case:
    """A name with a leading dot is a method."""
    case: Case = {"op": op, "args": describe([*args, options] if options else args)}
    function: Callable[..., Any] = (
        getattr(torch.Tensor, op[1:])
        if op.startswith(".")
        else reduce(getattr, op.split("."), torch)
    )
    try:
        result = function(*args, **options)
    except (IndexError, RuntimeError):
        return case
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    leaves = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    gradients = torch.autograd.grad(outputs[0].sum(), leaves) if leaves else []
    return case | {"out": describe(outputs), "grads": describe(gradients)}


def arithmetic() -> Iterator[Case]:
    binary = "add sub mul floor_divide remainder fmod bitwise_and bitwise_or bitwise_xor true_divide logical_and"
    for op in binary.split():
        yield record(op, wide(12), wide(12))
        yield (
            record(op, wide(5), 3 - 2**40)
            if op != "logical_and"
            else record("logical_not", wide(5) << 40)
        )
    yield record("div", wide(12), wide(12), rounding_mode="trunc")
    yield record("add", wide(6), wide(6), alpha=2**35)
    yield record("mul", wide(6), wide(6).int())
    orderings = "eq ne lt le gt ge minimum maximum fmin fmax heaviside"
    for op in orderings.split():
        yield record(op, crowded(16), crowded(16))
    unary = (
        "abs neg sign square bitwise_not round signbit .float .int .bool .short .half"
    )
    for op in unary.split():
        yield record(op, torch.cat([wide(9), longs([2**32, -(2**63), 2**63 - 1])]))
    for op in ["bitwise_left_shift", "bitwise_right_shift"]:
        yield record(op, wide(9), longs([0, 1, 31, 32, 33, 63, 64, 70, -1]))
        yield record(op, wide(6).int(), longs([0, 1, 31, 32, 40, -1]).int())
    exponents = longs(
        [0, 1, 5, 39, 63, 64, 65, 100, 2**20, 2**21 + 3, 2**30 + 77, 2**62 + 2**25 + 1]
    )
    for dtype in [torch.int64, torch.int32, torch.int16, torch.uint8]:
        bases = longs([0, 1, -1, 2, 3, -6, 31, 2**33 + 5], 8, 1)
        yield record("pow", bases.to(dtype), exponents.to(dtype))
    yield record("pow", longs([10, 3, -7]), 18)
    yield record("gcd", wide(5, bits=40) * 720720, wide(5, bits=40) * 1001)
    yield record("lcm", longs([2**31 - 1, 3 * 2**33]), longs([2**31 - 19, 5 * 2**20]))
    yield record("clamp", wide(12), -(2**40), 2**45)
    yield record("where", below(2, 8).bool(), wide(8), 2**40)
    yield record("masked_fill", wide(8), below(2, 8).bool(), -(2**50))
    yield record(".long", torch.tensor([3e9, -3e9, 2.0**31, 1e18, -(2.0**63), -0.9]))
    yield record("full", [3], 2**52 + 1, dtype=torch.int64)
    yield record("arange", 2**40, 2**43, 2**40 + 1)
    yield record("linspace", -(2**40), 2**40, 5, dtype=torch.int64)
    yield record("logspace", 0, 18, 7, dtype=torch.int64)
    yield record("matmul", wide(6, 9), wide(9, 7))
    yield record("dot", wide(30), wide(30))
    yield record("nn.functional.conv1d", wide(1, 2, 9), wide(3, 2, 3))


def reductions() -> Iterator[Case]:
    running = "sum prod cumsum cumprod diff"
    for op in running.split():
        yield record(op, wide(3, 20) | 1, dim=1)
    extremes = (
        "max min amax amin argmax argmin aminmax median cummax cummin count_nonzero"
    )
    for op in extremes.split():
        yield record(op, crowded(3, 9) + below(2**20, 3, 9) * 2**33, dim=1)
        yield record(op, 2**60 + longs(rng.sample(range(27), 27), 3, 9), dim=0)
    yield record("sum", torch.full((40,), 2**31 - 1, dtype=torch.int32))
    yield record("cumsum", torch.full((9,), 2**31 - 1, dtype=torch.int32), 0)
    yield record("prod", torch.full((7,), 255, dtype=torch.uint8))
    yield record("any", longs([0, 2**32]))
    yield record("trace", wide(4, 4))
    yield record("sort", crowded(2, 30), stable=True)
    yield record("sort", crowded(30), stable=True, descending=True)
    distinct = 2**60 + longs(rng.sample(range(20), 20)) * (2**31 + 1)
    yield record("topk", distinct, 4)
    yield record("kthvalue", distinct, 7)
    yield record("unique", crowded(30), return_inverse=True, return_counts=True)
    yield record("unique_consecutive", crowded(30), return_counts=True)
    yield record("searchsorted", crowded(20).sort().values, crowded(9))
    yield record("isin", crowded(12), crowded(4))
    yield record("nonzero", longs([0, 2**32, 0, -(2**63), 1]))
    yield record("nn.functional.max_pool2d", crowded(1, 4, 4), 3, 1, 1)


def indexing() -> Iterator[Case]:
    for how in ["sum", "prod", "amin", "amax", "mean"]:
        for include_self in [True, False]:
            make = crowded if how in ("amin", "amax") else lambda n: wide(n, bits=58)
            yield record(
                "scatter_reduce",
                make(7),
                0,
                below(6, 20),
                make(20),
                how,
                include_self=include_self,
            )
    yield record("scatter", wide(9), 0, longs([7, 2, 4]), wide(3))
    yield record("index_add", wide(4, 4), 0, below(4, 9), wide(9, 4))
    yield record(".index_put", wide(5), [below(5, 12)], wide(12), accumulate=True)
    yield record("gather", wide(3, 8), 1, below(8, 3, 4))
    yield record("masked_select", wide(9), below(2, 9).bool())
    yield record("cat", [wide(3), wide(4).int(), wide(5)])
    yield record("nn.functional.pad", wide(3), [1, 2], value=2**40)
    yield record("unravel_index", longs([2**40 + 5, 2**33, 7]), [2**15, 2**14, 2**13])
    # Its low word alone would be in range.
    far = longs([0, 2**32 + 1])
    yield record("index_select", floats(3), 0, far)
    yield record("take", floats(3), -far)
    yield record("scatter_add", floats(3), 0, far, floats(2))
    yield record("nn.functional.embedding", far, floats(3, 4))
    yield record("nn.functional.one_hot", far, 3)
    yield record("nn.functional.cross_entropy", floats(2, 3), far)
    yield record("repeat_interleave", floats(2), far, output_size=1)
    yield record(
        "nn.functional.ctc_loss", floats(4, 1, 3), longs([1], 1, 1), far[1:], longs([1])
    )


def ranges() -> Iterator[Case]:
    for bounds in [
        (0.1, -7.9, -4),
        (0, 5, 1.5),
        (0, 2, 0.7),
        (-2.5, 2.5, 2.5),
        (3.7,),
        (2**30 + 0.5, 2**30 + 3, 1),
    ]:
        for dtype in [torch.int64, torch.int32]:
            yield record("arange", *bounds, dtype=dtype)


def non_finite() -> Iterator[Case]:
    values = [math.nan, math.inf, -math.inf, 1.0, 2.0]
    for op in ["fmax", "fmin"]:
        x, y = torch.cartesian_prod(torch.tensor(values), torch.tensor(values)).T
        yield record(op, x.clone().requires_grad_(), y.clone().requires_grad_())
    for value in [math.inf, -math.inf, math.nan, 1e38]:
        image, filters = floats(1, 16, 8, 13), floats(16, 16, 3, 3)
        image[0, 3, 4, 6] = image[0, 9, 0, 12] = value
        yield record("nn.functional.conv2d", image, filters, floats(16), padding=1)
    image, filters = floats(1, 16, 10, 18), floats(16, 16, 3, 3)
    filters[2, 5, 1, 1] = math.inf
    yield record("nn.functional.conv2d", image, filters)


def fourier() -> Iterator[Case]:
    for name in ["fft", "ifft", "fft2", "fftn", "irfft", "hfft"]:
        yield record(f"fft.{name}", floats(3, 4, 2))
    yield record("fft.fft", floats(2))
    yield record("fft.fft", floats(4, 2), dim=1)
    yield record("fft.fft", torch.complex(floats(4, 2), floats(4, 2)))
    for name in ["irfft", "hfft"]:
        for bins in [1, 3]:
            z = torch.complex(floats(3, bins), floats(3, bins))
            for n in [None, -1, 0, 1, 2]:
                yield record(f"fft.{name}", z, n)
            for s in [None, [3, 1], [1, 1], [3, -1]]:
                yield record(f"fft.{name}2", z, s)
                yield record(f"fft.{name}n", z, s, norm="ortho")
        yield record(f"fft.{name}", floats(1), 1)
        yield record(f"fft.{name}", floats(1, 2))
        yield record(f"fft.{name}n", floats(3, 1, 2))
        yield record(f"fft.{name}n", below(9, 2, 2))
    yield record("fft.fft", below(9, 4, 2))
    yield record("fft.irfft", torch.complex(floats(3, 1), floats(3, 1)), 1)
    for name in ["rfft", "ihfft", "rfft2", "ihfft2", "ihfftn"]:
        yield record(f"fft.{name}", floats(3, 1))


def main() -> None:
    groups = [arithmetic, reductions, indexing, ranges, non_finite, fourier]
    text = json.dumps(
        {group.__name__: list(group()) for group in groups}, separators=(",", ":")
    )
    Path("engine/ops/fixtures/extremes.json.gz").write_bytes(
        gzip.compress(text.encode(), mtime=0)
    )


if __name__ == "__main__":
    main()
