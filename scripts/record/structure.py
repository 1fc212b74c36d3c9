"""Records what the conformance corpus leaves out of indexing, sorting, linear algebra, FFTs and sparse products.

Run it from the repository root. It writes engine/ops/fixtures/structure.json.gz.
Inputs are not stored: both sides compute them from a seed and the position.
"""

import gzip
import json
import math
import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import torch

Case = dict[str, object]
SAMPLES = 48
rng = random.Random(0)


@dataclass
class Made:
    """A tensor of `low + hash(seed, position) % count` divided by `scale`, as `madeTensor` in the tests makes it."""

    shape: list[int]
    dtype: str
    low: int
    count: int
    scale: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self.seed = rng.randrange(1, 1000)

    def tensor(self) -> torch.Tensor:
        x = (torch.arange(math.prod(self.shape)) + self.seed * 0x9E3779B1) & 0xFFFFFFFF
        x = ((x ^ (x >> 16)) * 0x85EBCA6B) & 0xFFFFFFFF
        x = ((x ^ (x >> 13)) * 0xC2B2AE35) & 0xFFFFFFFF
        values = ((x ^ (x >> 16)) % self.count + self.low).double() / self.scale
        return values.to(getattr(torch, self.dtype)).view(self.shape)


def floats(*shape: int, dtype: str = "float32") -> Made:
    return Made(list(shape), dtype, -(2**22), 2**23, 2**21)


def integers(low: int, high: int, *shape: int, dtype: str = "int64") -> Made:
    return Made(list(shape), dtype, low, high - low)


def mask(*shape: int) -> Made:
    return Made(list(shape), "bool", 0, 2)


def plain(number: float) -> object:
    if not math.isfinite(number):
        return {"number": str(number).replace("inf", "Infinity").replace("nan", "NaN")}
    return number if number == int(number) else float(f"{number:.8g}")


def describe(value: object) -> object:
    if isinstance(value, Made):
        return {"made": vars(value)}
    if isinstance(value, (list, tuple)):
        return [describe(entry) for entry in value]
    if isinstance(value, dict):
        return {name: describe(entry) for name, entry in value.items()}
    return plain(value) if isinstance(value, float) else value


def summarise(value: torch.Tensor) -> Case:
    """A large tensor is stood for by evenly spaced samples, the last element among them."""
    value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    flat = value.detach().flatten().double()
    count = min(len(flat), SAMPLES)
    picked = [flat[(i + 1) * len(flat) // count - 1].item() for i in range(count)]
    return {
        "dtype": str(value.dtype)[6:],
        "shape": list(value.shape),
        "samples": [plain(number) for number in picked],
        "magnitude": plain(flat.abs().sum().item()),
    }


def record(
    op: str,
    *args: object,
    call: Callable[..., Any] | None = None,
    grad: bool = True,
    **options: object,
) -> Case:
    """`call` stands in for `op` where the test has a function of that name too."""
    leaves: list[torch.Tensor] = []

    def make(value: object) -> object:
        if isinstance(value, list):
            return [make(entry) for entry in value]
        if not isinstance(value, Made):
            return value
        tensor = value.tensor()
        if grad and tensor.is_floating_point():
            leaves.append(tensor.requires_grad_())
        return tensor

    case: Case = {"op": op, "args": describe([*args, options] if options else args)}
    function = call or reduce(getattr, op.split("."), torch)
    positional, named = (
        [make(value) for value in args],
        {name: make(value) for name, value in options.items()},
    )
    try:
        result = function(*positional, **named)
    except (IndexError, RuntimeError, ValueError) as error:
        return case | {"error": type(error).__name__}
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    case["out"] = [summarise(output) for output in outputs]
    real = [
        torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
        for x in outputs
        if x.requires_grad
    ]
    if real:
        seeds = [
            (torch.arange(x.numel()) % 7 - 2).to(x.dtype).view(x.shape) for x in real
        ]
        gradients = torch.autograd.grad(real, leaves, seeds, materialize_grads=True)
        case["grads"] = [summarise(gradient) for gradient in gradients]
    return case


def brackets(indices: list[object]) -> tuple[object, ...]:
    def convert(index: object) -> object:
        if not isinstance(index, str):
            return index
        return (
            ...
            if index == "..."
            else slice(*(int(part) if part else None for part in index.split(":")))
        )

    return tuple(map(convert, indices))


def get(x: torch.Tensor, indices: list[object]) -> torch.Tensor:
    return x[brackets(indices)]


def put(
    x: torch.Tensor, indices: list[object], value: torch.Tensor | float
) -> torch.Tensor:
    copy = x.clone()
    copy[brackets(indices)] = value
    return copy


def random_indices(shape: list[int]) -> list[object]:
    indices: list[object] = []
    dim, block = 0, rng.choice([1, 2, 3])
    while dim < len(shape) and rng.random() < 0.85:
        size = shape[dim]
        kind = rng.choice(
            [
                "int",
                "slice",
                "slice",
                "whole",
                "none",
                "ellipsis",
                "tensor",
                "tensor",
                "list",
                "scalar",
                "mask",
                "flag",
            ]
        )
        bound = [
            rng.choice(["", str(rng.randint(-size - 1, size + 1))]) for _ in range(2)
        ]
        if kind == "ellipsis" and "..." not in indices:
            indices.append("...")
            dim = rng.randint(dim, len(shape))
            indices += [
                rng.choice([":", 0, integers(0, 2, block)]) for _ in shape[dim:]
            ]
            break
        if kind == "mask":
            rank = rng.randint(1, min(2, len(shape) - dim))
            indices.append(mask(*shape[dim : dim + rank]))
            dim += rank
        elif kind in ("none", "flag", "ellipsis"):
            indices.append(True if kind == "flag" else None)
        else:
            choices = {
                "int": rng.randrange(-size, size),
                "slice": f"{bound[0]}:{bound[1]}:{rng.choice(['', 2, 3])}",
                "whole": ":",
                "tensor": integers(
                    -size, size, *rng.choice([[block], [2, 1], [1], [2, block]])
                ),
                "list": [rng.randrange(-size, size) for _ in range(block)],
                "scalar": integers(-size, size),
            }
            indices.append(choices[kind])
            dim += 1
    return indices


def realised(indices: list[object]) -> list[object]:
    return [index.tensor() if isinstance(index, Made) else index for index in indices]


def indexing() -> Iterator[Case]:
    shape = [3, 4, 2, 5]
    listed: list[list[object]] = [
        [],
        [0, ":", integers(0, 2, 3)],
        [integers(0, 3), ":", integers(0, 2, 3)],
        [":", integers(0, 4, 2), integers(0, 2), integers(0, 5, 2)],
        [":", integers(0, 4, 2), None, integers(0, 2, 2)],
        [mask(3, 4, 2, 5)],
        ["...", mask(2, 5)],
        [":", mask(4), ":", integers(0, 5, 1)],
        [[True, False, True], ":", ":", [True, False, False, False, True]],
        [[True, False, False], ":", ":", [True, True, False, False, True]],
        [[True, False, True], ":", ":", [4, 0]],
        [[False, False, False]],
        [":", False],
        [mask()],
        [":", []],
        [integers(0, 3, 2, dtype="int32")],
        [3],
        [0, 0, 0, 0, 0],
        [mask(4)],
        [[0, 1], [0, 1, 2]],
        [[0, 3]],
        [[-4]],
        ["::0"],
    ]
    for indices in [*listed, *(random_indices(shape) for _ in range(45))]:
        reading = record("get", floats(*shape), indices, call=get)
        yield reading
        if "error" in reading:
            continue
        yield record("set", floats(*shape), indices, 2.5, call=put)
        picked = get(torch.arange(math.prod(shape)).view(shape), realised(indices))
        # Which of several writes to one element wins is not defined.
        if len(picked.unique()) == picked.numel():
            value = [
                size if rng.random() < 0.8 else 1
                for size in picked.shape[rng.choice([0, 0, 1]) :]
            ]
            yield record("set", floats(*shape), indices, floats(*value), call=put)
    yield record(
        "set", floats(4, 2), [[True, False, True, False]], floats(3, 2), call=put
    )
    yield record(
        "set", floats(4, 2), [[True, True, True, False]], floats(2, 2), call=put
    )
    yield record("set", integers(0, 9, 4, 2), [[1, 3]], 7.9, call=put)
    yield record("set", mask(4, 2), [":", 1], True, call=put)


def shapes() -> Iterator[Case]:
    for dtype in ["float16", "bfloat16", "uint8", "int8", "int16", "int32", "float32"]:
        x, source = (integers(0, 9, *shape, dtype=dtype) for shape in ([4, 5], [6, 5]))
        yield record("cat", [x, integers(0, 9, 2, 5, dtype="int8")], grad=False)
        yield record("sort", x, stable=True, descending=True, grad=False)
        yield record("index_add", x, 0, integers(0, 4, 6), source, grad=False)
        yield record(
            "scatter_reduce",
            x,
            0,
            integers(0, 4, 6, 5),
            source,
            "amax",
            include_self=False,
            grad=False,
        )
        yield record("unique", x, return_inverse=True, return_counts=True, grad=False)
    yield record(
        "unique", integers(0, 2, 40, 5), dim=0, return_inverse=True, return_counts=True
    )
    yield record("mode", integers(0, 4, 3, 12), call=lambda x: x.mode().values) | {
        "op": "mode.values"
    }
    yield record("topk", floats(3, 50), 1)
    yield record("roll", floats(4, 6), [-7, 2], [0, 1])
    yield record("combinations", floats(7), 3)
    yield record("combinations", floats(4), 3, True)
    yield record("diagonal", floats(3, 4, 5), -1, 2, 0)
    yield record("kron", floats(2, 3), floats(2, 1, 2))
    yield record("isin", integers(0, 200, 60), integers(0, 200, 100))
    yield record(
        "quantile",
        floats(9, 4),
        Made([3], "float32", 0, 17, 16),
        0,
        interpolation="nearest",
    )
    yield record(
        "einsum",
        "bij,jk,bkl,l->bi",
        floats(2, 3, 4),
        floats(4, 5),
        floats(2, 5, 6),
        floats(6),
    )
    yield record("einsum", "...ii,...j", floats(2, 1, 3, 3), floats(4, 2))
    yield record("masked_scatter", floats(40), mask(40), floats(3))
    yield record("repeat_interleave", floats(3), integers(-3, 0, 3))
    yield record("nn.functional.one_hot", integers(3, 9, 5), 3)


def signs_fixed(name: str) -> Callable[..., list[torch.Tensor]]:
    """Singular vectors and eigenvectors may have either sign, so their squares are compared."""
    return lambda *args: [x.square() for x in getattr(torch.linalg, name)(*args)]


def linear_algebra() -> Iterator[Case]:
    for shape in [[7, 4], [2, 3, 6], [12, 12]]:
        yield record("linalg.qr", floats(*shape))
        yield record("linalg.svdvals", floats(*shape))
        yield record("squared.svd", floats(*shape), False, call=signs_fixed("svd"))
    yield record("squared.eigh", floats(2, 5, 5), call=signs_fixed("eigh"))
    for order in ["nuc", 2]:
        yield record("linalg.matrix_norm", floats(60, 90), order)
    yield record("linalg.solve", floats(12, 12), floats(12, 3))
    yield record("linalg.inv", integers(1, 2, 3, 3, dtype="float32"))
    yield record("linalg.cholesky", integers(-2, 0, 3, 3, dtype="float32"))
    yield record("linalg.det", integers(1, 2, 2, 2, dtype="float32"))
    yield record("linalg.matrix_exp", floats(4, 4))


def complex_input(name: str) -> Callable[..., torch.Tensor]:
    function = reduce(getattr, name.split("."), torch)
    return lambda x, *args, complex=True, **options: function(
        torch.view_as_complex(x), *args, **options
    )


def fourier() -> Iterator[Case]:
    for length in [1, 7, 64, 67, 400, 1024, 2 * 131]:
        yield record("fft.rfft", floats(3, length))
        yield record(
            "fft.irfft",
            floats(3, length // 2 + 1, 2),
            length,
            call=complex_input("fft.irfft"),
        )
    yield record("fft.rfft", floats(9, 3), n=12, dim=0, norm="ortho")
    yield record("fft.ihfft", floats(10), norm="forward")
    yield record("fft.rfft2", floats(3, 6, 10))
    for name in ["fft.fft", "fft.ifft", "fft.fftn", "fft.irfft2"]:
        yield record(name, floats(5, 70, 2), call=complex_input(name), complex=True)
    yield record("fft.fftfreq", 7, 0.5)
    window = Made([48], "float32", 8, 8, 16)
    yield record(
        "stft", floats(2, 1600), 400, 160, window=floats(400), return_complex=True
    )
    yield record(
        "stft",
        floats(300),
        64,
        10,
        48,
        window,
        False,
        normalized=True,
        onesided=False,
        return_complex=True,
    )
    yield record("stft", floats(100), 15, pad_mode="constant", return_complex=True)
    yield record(
        "istft",
        floats(2, 33, 9, 2),
        64,
        16,
        48,
        window,
        length=140,
        call=complex_input("istft"),
    )
    yield record("istft", floats(9, 4, 2), 16, 20, call=complex_input("istft"))
    for name in ["hann", "hamming", "blackman", "bartlett", "kaiser"]:
        yield record(f"{name}_window", 21)


def sparse_product(
    rows: torch.Tensor,
    columns: torch.Tensor,
    values: torch.Tensor,
    dense: torch.Tensor,
    how: str,
) -> torch.Tensor:
    """Cubing the rows makes the first very long, and leaves some of the last empty."""
    indices = torch.stack([rows**3 // 1000, columns])
    matrix = (
        torch.sparse_coo_tensor(indices, values, (28, len(dense)))
        .coalesce()
        .to_sparse_csr()
    )
    return torch.sparse.mm(matrix, dense, how)


def sparse() -> Iterator[Case]:
    for count, width in [(60, 5), (3000, 36)]:
        for how in ["sum", "mean", "amax", "amin"]:
            entries = integers(0, 30, count), integers(0, 900, count), floats(count)
            yield record(
                "sparse_product", *entries, floats(900, width), how, call=sparse_product
            )


def millions() -> Iterator[Case]:
    n = 2_000_000
    yield record("sort", floats(n), stable=True)
    yield record("topk", floats(4, n // 4), 5)
    yield record("median", floats(n + 1), grad=False)
    yield record("unique", integers(0, n, n), return_counts=True)
    yield record("nonzero", mask(2000, 1000))
    yield record("bincount", integers(0, 5000, n))
    yield record("isin", integers(0, n, n // 2), integers(0, n, n // 2))
    yield record("get", floats(2000, 1000), [mask(2000, 1000)], call=get)
    yield record("scatter_add", floats(1000), 0, integers(0, 1000, n), floats(n))
    yield record(
        "nn.functional.embedding", integers(0, 50_000, 60_000), floats(50_000, 32)
    )
    yield record("repeat_interleave", floats(n // 2), integers(0, 4, n // 2))
    yield record(
        "linspace",
        -5,
        n - 3,
        n,
        call=lambda *args: torch.linspace(*args, dtype=torch.int64),
    ) | {"op": "whole_linspace"}
    yield record("fft.rfft", floats(2**20), grad=False)
    yield record("fft.rfft", floats(100_003), grad=False)


def main() -> None:
    warnings.simplefilter("ignore")
    groups = [indexing, shapes, linear_algebra, fourier, sparse, millions]
    text = json.dumps(
        {group.__name__: list(group()) for group in groups}, separators=(",", ":")
    )
    Path("engine/ops/fixtures/structure.json.gz").write_bytes(
        gzip.compress(text.encode(), mtime=0)
    )


if __name__ == "__main__":
    main()
