"""Records what the conformance corpus leaves out of the pointwise operators, reductions and losses.

Run it from the repository root. It writes engine/ops/fixtures/elementwise.json.gz.
"""

import gzip
import json
import math
import warnings
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import torch

Case = dict[str, object]

NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES: list[torch.dtype] = [getattr(torch, name) for name in NAMES.split()]
F = "nn.functional."
INF, NAN = math.inf, math.nan
EDGES = [
    NAN,
    INF,
    -INF,
    0.0,
    -0.0,
    1e-20,
    -1e-6,
    0.01,
    0.3,
    -0.5,
    0.999,
    1.0,
    -1.0,
    1.001,
    1.5,
    2.0,
    -2.5,
    3.0,
]
EDGES += [-3.0, 6.0, 8.0, -9.3, 20.5, -44.0, 50.0, 89.0, -100.0, 1000.0, -1000.0, 1e20]

UNARY = """abs acos acosh angle asin asinh atan atanh ceil cosh digamma erf erfc erfinv exp exp2 expm1 floor frac
    isfinite isinf isnan lgamma log log10 log1p log2 logit nan_to_num reciprocal relu round rsqrt sigmoid sign signbit
    sinh sqrt tanh trunc frexp special.entr special.erfcx special.i0e special.i1e special.log_ndtr special.ndtri"""
ACTIVATIONS = "celu elu hardshrink hardsigmoid hardtanh leaky_relu logsigmoid relu6 selu softplus softshrink"
BESSEL = "airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 scaled_modified_bessel_k1"
BINARY = "atan2 clamp_min copysign fmax fmin hypot le logaddexp logaddexp2 nextafter pow xlogy"


def encode(value: object) -> object:
    if isinstance(value, torch.Tensor):
        values = [encode(element) for element in value.detach().flatten().tolist()]
        return {
            "dtype": str(value.dtype)[6:],
            "shape": list(value.shape),
            "values": values,
        }
    if isinstance(value, (list, tuple)):
        return [encode(entry) for entry in value]
    if isinstance(value, float) and (not math.isfinite(value) or str(value) == "-0.0"):
        return {"number": str(value).replace("inf", "Infinity").replace("nan", "NaN")}
    return value


def record(op: str, *args: object, grad: bool = False, **kwargs: object) -> Case:
    """With `grad`, also the gradient of the result's sum in the first argument."""
    case: Case = {
        "op": op,
        "args": encode(args),
        "kwargs": {name: encode(value) for name, value in kwargs.items()},
    }
    first = args[0]
    if grad and isinstance(first, torch.Tensor):
        first = first.clone().requires_grad_()
    try:
        out = reduce(getattr, op.split("."), torch)(first, *args[1:], **kwargs)  # type: ignore[operator]
    except (RuntimeError, TypeError):
        return {**case, "throws": True}
    if grad and isinstance(first, torch.Tensor):
        case["grad"] = encode(torch.autograd.grad(out.sum(), first)[0])
    return {**case, "out": encode(out)}


def promotion() -> Iterator[Case]:
    def vector(dtype: torch.dtype, *values: int) -> torch.Tensor:
        return torch.tensor(values).to(dtype)

    mask = torch.tensor([True, False, True])
    for left in DTYPES:
        x = vector(left, 0, 3, 100)
        for right in DTYPES:
            y = vector(right, 1, 5, 100)
            yield from (record(op, x, y) for op in ("mul", "lt", "true_divide"))
            yield record("where", mask, x, y)
            yield record("add", x, y[1])
        for number in (True, 2, 2.5):
            yield from (record(op, x, number) for op in ("add", "ge"))
            yield record("where", mask, x, number)
        yield from (
            record(op, x)
            for op in ("sqrt", "sum", "prod", "any", "square", "logical_not", "sign")
        )
        yield record("cumsum", x, 0)
        yield record("bitwise_xor", x, vector(left, 1, 5, 7))
        yield record("bitwise_left_shift", x, vector(left, 1, 5, 70))


def halves() -> Iterator[Case]:
    for dtype in (torch.float16, torch.bfloat16):
        x, y = (torch.randn(2, 4, 6) * 3).to(dtype)
        for op in (
            "exp",
            "var",
            f"{F}gelu",
            f"{F}silu",
            f"{F}softplus",
            "linalg.vector_norm",
        ):
            yield record(op, x, grad=True)
        # PyTorch takes this gradient from the rounded result, and we take it from the input.
        yield record("sigmoid", x)
        yield record("logsumexp", x, 1)
        yield record("cumsum", x, 1)
        yield record("lerp", x, y, 0.25)
        yield record("addcmul", x, y, y, value=0.5)
        yield record("clamp", x, -0.1, 1.7, grad=True)
        yield record("nextafter", x, y)
        yield record("nan_to_num", torch.tensor([NAN, INF, -INF, 1.0], dtype=dtype))
        yield record(f"{F}mse_loss", x, y, grad=True)
        yield record(f"{F}cross_entropy", x, torch.tensor([5, 0, -100, 2]), grad=True)
        # The sum of the squares is past float16's range.
        yield record("linalg.vector_norm", torch.full((64,), 200.0, dtype=dtype))


def edges(dtype: torch.dtype) -> Iterator[Case]:
    x = torch.tensor(EDGES, dtype=dtype)
    yield from (
        record(op, x)
        for op in UNARY.split() + [F + name for name in ACTIVATIONS.split()]
    )
    # PyTorch's J, Y and Ai have only about 7 correct digits in float64, so they are no reference there.
    special = [op for op in BESSEL.split() if dtype != torch.float64 or "modified" in op]
    yield from (record(f"special.{op}", x[(x.abs() < 30) & (x != 1e-20)]) for op in special)
    few = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -2.0, 0.5, 3.0], dtype=dtype)
    # The neighbours of zero are subnormal, which a GPU may flush.
    yield from (
        record(op, few[few != 0, None] if op == "nextafter" else few[:, None], few)
        for op in BINARY.split()
    )
    rows = torch.tensor(
        [
            [-INF, -INF, -INF],
            [-INF, 1, 2],
            [1000, -1000, 999],
            [1, INF, 2],
            [1, NAN, 0],
        ],
        dtype=dtype,
    )
    yield from (
        record(op, rows, 1)
        for op in ("logsumexp", "logcumsumexp", "cummax", "cummin", "nansum")
    )


def gradients() -> Iterator[Case]:
    x = torch.tensor([-100.0, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0, 100.0])
    activations = f"{ACTIVATIONS} gelu hardswish mish relu silu softsign"
    for op in [
        "abs",
        "sigmoid",
        "sinc",
        "tanh",
        *(F + name for name in activations.split()),
    ]:
        yield record(op, x, grad=True)
    yield record(f"{F}gelu", x, approximate="tanh", grad=True)
    yield record("clamp", x, -1, 3, grad=True)
    yield record("clamp", x, torch.tensor(-1.0), torch.tensor(3.0), grad=True)
    yield record("clamp_min", x, torch.tensor(0.0), grad=True)
    yield record(f"{F}hinge_embedding_loss", x, -torch.ones(10), grad=True)
    zeros = torch.tensor(
        [[2.0, 0.0, 3.0, 4.0], [0.0, 5.0, 0.0, 1.0], [0.0, 0.0, 0.0, 0.0]]
    )
    yield from (record(op, zeros, 1, grad=True) for op in ("cumprod", "prod", "std"))
    yield from (
        record("linalg.vector_norm", zeros, order, 1, grad=True)
        for order in (0.5, 1, 2, 3)
    )
    chances, targets = (
        torch.tensor([0.0, 1.0, 0.0, 1.0]),
        torch.tensor([0.0, 1.0, 1.0, 0.0]),
    )
    yield record(
        f"{F}binary_cross_entropy", chances, targets, reduction="none", grad=True
    )
    scores, labels, weight = (
        torch.randn(4, 5),
        torch.tensor([4, 1, 0, 1]),
        torch.rand(5),
    )
    for target in (labels, torch.rand(4, 5).softmax(1)):
        yield record(
            f"{F}cross_entropy",
            scores,
            target,
            weight=weight,
            label_smoothing=0.2,
            grad=True,
        )
    yield record(
        f"{F}cross_entropy",
        scores,
        labels,
        ignore_index=1,
        label_smoothing=0.1,
        grad=True,
    )
    yield record(f"{F}cross_entropy", scores, torch.full((4,), -100), grad=True)
    yield record(
        f"{F}cross_entropy",
        scores.masked_fill(torch.arange(5) == 3, -INF),
        labels,
        grad=True,
    )
    log_probs = torch.randn(6, 3, 4).log_softmax(2)
    for joined, lengths in (
        ([1, 1, 2, 3], [3, 0, 1]),
        ([1, 1, 1, 2, 2, 2, 3], [3, 3, 1]),
    ):
        lists = ([6, 4, 5], lengths)
        yield record(
            f"{F}ctc_loss",
            log_probs,
            torch.tensor(joined),
            *lists,
            zero_infinity=True,
            grad=True,
        )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    groups = {
        "promotion": promotion(),
        "halves": halves(),
        "edges": edges(torch.float32),
        "doubles": edges(torch.float64),
        "gradients": gradients(),
    }
    text = json.dumps(
        {name: list(cases) for name, cases in groups.items()}, separators=(",", ":")
    )
    Path("engine/ops/fixtures/elementwise.json.gz").write_bytes(
        gzip.compress(text.encode(), mtime=0)
    )


if __name__ == "__main__":
    main()
