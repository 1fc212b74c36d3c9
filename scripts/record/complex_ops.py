"""Record PyTorch's OpInfo samples in complex64, in the format of the operator corpus.

    python scripts/record/complex_ops.py OPERATORS FOLDER [--per-op N] [--elements N]

OPERATORS is a file with one name a line. OpInfo needs the package `expecttest`.
"""

import argparse
import base64
import functools
import gzip
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

Case = dict[str, Any]

RTOL, ATOL = 1e-3, 1e-4
DTYPES = {torch.complex64, torch.complex128, torch.float32, torch.float64, torch.int64, torch.int32, torch.bool}
# OpInfo wants a tensor first, and so reorders the arguments of these.
PUBLIC_ORDER: dict[str, Callable[[list[Any]], list[Any]]] = {
    "where": lambda args: [args[1], args[0], *args[2:]],
    "einsum": lambda args: [args[1], *args[0]],
}


def of_svd(U: torch.Tensor, S: torch.Tensor, Vh: torch.Tensor) -> list[torch.Tensor]:
    U, Vh = U[..., : S.size(-1)], Vh[..., : S.size(-1), :]
    return [U.abs(), S, Vh.abs(), U * S.unsqueeze(-2) @ Vh]


# Each vector is unique only up to a phase, so what is kept is its magnitudes, and the product of the factors.
INVARIANTS: dict[str, Callable[..., list[torch.Tensor]]] = {
    "linalg.svd": of_svd,
    "linalg.eigh": lambda L, V: of_svd(V, L, V.mH),
}


class Unfit(Exception):
    """The format cannot hold the sample, or it has more than one right answer."""


def encode(value: object, most: int) -> object:
    if isinstance(value, torch.Tensor):
        if value.dtype not in DTYPES or value.numel() > most or value.is_sparse:
            raise Unfit
        data = value.detach().resolve_conj().resolve_neg().contiguous().numpy()
        return {
            "tensor": str(value.dtype)[6:],
            "shape": list(value.shape),
            "data": base64.b64encode(data.tobytes()).decode(),
        } | ({"requires_grad": True} if value.requires_grad else {})
    if isinstance(value, (list, tuple)):
        return [encode(item, most) for item in value]
    if isinstance(value, dict):
        return {name: encode(item, most) for name, item in value.items()}
    if isinstance(value, torch.dtype) and value in DTYPES:
        return {"dtype": str(value)[6:]}
    if isinstance(value, complex):
        return encode(torch.tensor(value, dtype=torch.complex64), most)
    if isinstance(value, float) and str(value) in ("inf", "-inf", "nan", "-0.0"):
        return {"float": str(value).removesuffix(".0")}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise Unfit


def is_inexact(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def run(name: str, given: tuple[list[Any], Case], wide: bool) -> tuple[Any, list[Any], list[Any], Any]:
    """Gives the result, its cotangents, the gradients and the arguments, from fresh copies."""

    def fresh(value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        copy = value.detach().resolve_conj().clone(memory_format=torch.contiguous_format)
        if wide and is_inexact(copy):
            copy = copy.to(torch.promote_types(copy.dtype, torch.float64))
        return copy.requires_grad_(value.requires_grad)

    args, kwargs = tree_map(fresh, given)
    function = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), torch)
    out = (function if callable(function) else getattr(torch.Tensor, name))(*args, **kwargs)
    if name in INVARIANTS:
        out = INVARIANTS[name](*out)
    seeded = torch.Generator().manual_seed(0)
    cotangents = [
        torch.randn(
            leaf.shape,
            dtype=torch.complex64 if leaf.is_complex() else torch.float32,
            generator=seeded,
        )
        if is_inexact(leaf) and leaf.requires_grad
        else None
        for leaf in tree_leaves(out)
    ]
    pairs = [(y, c.to(y.dtype)) for y, c in zip(tree_leaves(out), cotangents) if c is not None]
    if pairs:
        torch.autograd.backward(*zip(*pairs))
    inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, (torch.Tensor, complex))]
    grads = [getattr(x, "grad", None) for x in inputs]
    out = tree_map(lambda y: y.detach() if isinstance(y, torch.Tensor) else y, out)
    return out, cotangents, grads, callable(function)


def is_stable(narrow: object, wide: object) -> bool:
    """Whether PyTorch's own rounding stays well within the tolerance."""
    parts = lambda x: torch.view_as_real(x.to(torch.complex128).resolve_conj())
    return all(
        torch.allclose(parts(a), parts(b), RTOL / 4, ATOL / 4)
        for a, b in zip(tree_leaves(narrow), tree_leaves(wide))
        if is_inexact(a)
    )


def record(name: str, args: list[Any], kwargs: Case, most: int) -> Case:
    kwargs = {key: value for key, value in kwargs.items() if key != "device"}
    case = {"args": encode(args, most), "kwargs": encode(kwargs, most)}
    out, cotangents, grads, is_function = run(name, (args, kwargs), False)
    wide_out, _, wide_grads, _ = run(name, (args, kwargs), True)
    if not is_stable(out, wide_out):
        raise Unfit
    case |= {"call": "function" if is_function else "method", "out": encode(out, most)}
    if name in INVARIANTS:
        case["invariants"] = True
    if any(c is not None for c in cotangents) and is_stable(grads, wide_grads):
        case |= {"cotangents": encode(cotangents, most), "grads": encode(grads, most)}
    return case | {"rtol": RTOL, "atol": ATOL}


def cases_of(name: str, count: int, most: int) -> list[Case]:
    cases: list[Case] = []
    for info in (info for info in op_db if info.name == name):
        dtype = next((d for d in (torch.complex64, torch.float32) if d in info.dtypes), None)
        torch.manual_seed(0)
        samples = info.sample_inputs("cpu", dtype, requires_grad=info.supports_autograd)
        for number, sample in enumerate(samples):
            args = PUBLIC_ORDER.get(name, list)([sample.input, *sample.args])
            try:
                case = record(name, args, sample.kwargs, most)
            except (Unfit, AttributeError, RuntimeError, TypeError):
                continue
            if "complex64" in json.dumps(case):
                cases.append({"id": f"{info.full_name}/complex64/s{number}"} | case)
    # The later samples use more of the parameters.
    return cases[:: -max(1, len(cases) // count)][:count]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("operators", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--per-op", type=int, default=16)
    parser.add_argument("--elements", type=int, default=4096)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.operators.read_text().split():
        # Uninitialised memory has no value to compare.
        if "empty" in name:
            continue
        if cases := cases_of(name, options.per_op, options.elements):
            text = json.dumps({"op": name, "cases": cases}, separators=(",", ":"))
            (options.folder / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
