"""Replays the operator corpus through Python. Usage: brazier run scripts/conformance/operators.py DIR [OPTION...]"""

import argparse
import base64
import csv
import gzip
import json
import re
import sys
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

Case = dict[str, Any]
SPECIAL = {"inf": np.inf, "-inf": -np.inf, "nan": np.nan, "-0": -0.0}


class Mismatch(Exception):
    pass


def array_of(recorded: dict[str, Any]) -> Any:
    return np.frombuffer(base64.b64decode(recorded["data"]), recorded["tensor"]).reshape(recorded["shape"])


def decode(value: Any, tensors: list[Tensor]) -> Any:
    if isinstance(value, list):
        return [decode(each, tensors) for each in value]
    if not isinstance(value, dict):
        return value
    if "tensor" not in value:
        return SPECIAL[value["float"]] if "float" in value else getattr(torch, value["dtype"])
    tensors.append(torch.tensor(array_of(value), requires_grad=value.get("requires_grad", False)))
    return tensors[-1]


def leaves_of(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in leaves_of(each)] if isinstance(value, (list, tuple)) else [value]


def compare(label: str, got: Any, want: Any, case: Case) -> None:
    if isinstance(want, list):
        if not isinstance(got, (list, tuple)) or len(got) != len(want):
            raise Mismatch(f"{label} is not {len(want)} values")
        for place, pair in enumerate(zip(got, want, strict=True)):
            compare(f"{label}[{place}]", pair[0], pair[1], case)
        return
    if isinstance(want, dict) and "tensor" in want:
        if not isinstance(got, Tensor) or got.device != torch.get_default_device():
            raise Mismatch(f"{label} is no tensor on the device")
        got, want = got.numpy(force=True), array_of(want)
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Mismatch(f"{label} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    else:
        want = decode(want, [])
    is_float = np.asarray(want).dtype.kind in "fc"
    if not (np.allclose(got, want, case["rtol"], case["atol"], True) if is_float else np.array_equal(got, want)):
        raise Mismatch(f"{label} has other values")


def replay(op: str, case: Case, compiles: bool) -> None:
    target: Any = reduce(getattr, op.split("."), Tensor if case["call"] == "method" else torch)
    run = torch.compile(target, disable=not compiles)
    inputs: list[Tensor] = []
    args, kwargs = decode(case["args"], inputs), {name: decode(each, inputs) for name, each in case["kwargs"].items()}
    if "error" in case:
        try:
            run(*args, **kwargs)
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
            return
        raise Mismatch(f"the call was accepted, where PyTorch raises {case['error']}")
    result = run(*args, **kwargs)
    compare("out", result, case.get("out"), case)
    if "grads" in case:
        pairs = [
            (leaf, decode(seed, [])) for leaf, seed in zip(leaves_of(result), case["cotangents"], strict=True) if seed
        ]
        torch.autograd.backward([leaf for leaf, _ in pairs], [seed for _, seed in pairs])
        compare("grads", [each.grad for each in inputs], case["grads"], case)


def cases_of(folder: Path, tier: int, only: str, shard: str) -> Iterator[tuple[str, Case]]:
    index = folder / "INDEX.tsv"
    tiers = (
        {row[0]: int(row[1]) for row in list(csv.reader(index.open(), delimiter="\t"))[1:]} if index.exists() else {}
    )
    part, parts = map(int, shard.split("/"))
    for file in sorted(folder.glob("*.json.gz")):
        name = file.name.removesuffix(".json.gz")
        if tiers.get(name, 0) <= tier and re.search(only, name):
            content = json.loads(gzip.decompress(file.read_bytes()))
            yield from ((content["op"], case) for case in content["cases"][part - 1 :: parts])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--tier", type=int, default=3, help="only operators up to this tier")
    parser.add_argument("--only", default="", help="only files whose name matches")
    parser.add_argument("--shard", default="1/1", help="I/N: only the I-th of every N cases of a file")
    options = parser.parse_args()
    torch.set_default_device(options.device)
    count = failures = 0
    for op, case in cases_of(options.folder, options.tier, options.only, options.shard):
        count += 1
        try:
            # A call that has been seen before takes another way to the engine.
            replay(op, case, options.compile)
            replay(op, case, options.compile)
        except Exception as error:  # noqa: BLE001
            failures += 1
            print(f"{case['id']}: {type(error).__name__}: {error}", flush=True)
    print(f"{count - failures} of {count} cases pass on {options.device}, {'compiled' if options.compile else 'eager'}")
    return int(failures > 0 or count == 0)


if __name__ == "__main__":
    sys.exit(main())
