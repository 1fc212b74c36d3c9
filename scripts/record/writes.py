"""Records which tensors of an operator call PyTorch lets a program overwrite before the backward pass.

Usage: python scripts/record/writes.py CORPUS, where CORPUS is a folder of operator files.
"""

import base64
import gzip
import json
import sys
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

OUTPUT = Path(__file__).parents[1] / "conformance/writable.json.gz"


def decode(value: Any, tensors: list[Tensor]) -> Any:
    if isinstance(value, list):
        return [decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" not in value:
        return float(value["float"]) if "float" in value else getattr(torch, value["dtype"])
    dtype, data = getattr(torch, value["tensor"]), bytearray(base64.b64decode(value["data"]))
    flat = torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)
    tensors.append(flat.reshape(value["shape"]).requires_grad_(value.get("requires_grad", False)))
    return tensors[-1]


def leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, (list, tuple)) else [value]


def writable(op: str, case: dict[str, Any]) -> str:
    """A 1 or a 0 for each tensor argument, and then for each leaf of the result."""
    inputs: list[Tensor] = []
    args = decode(case["args"], inputs)
    kwargs = {name: decode(value, inputs) for name, value in case["kwargs"].items()}
    function = getattr(Tensor, op) if case["call"] == "method" else reduce(getattr, op.split("."), torch)
    saved: list[Tensor] = []

    def pack(tensor: Tensor) -> Tensor:
        saved.append(tensor)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        result = function(*args, **kwargs)
    held = {tensor.untyped_storage().data_ptr() for tensor in saved}
    marks = [isinstance(x, Tensor) and x.untyped_storage().data_ptr() not in held for x in inputs + leaves(result)]
    return "".join(str(int(mark)) for mark in marks)


def main(folder: Path) -> None:
    recorded = {}
    for path in sorted(folder.glob("*.json.gz")):
        file = json.loads(gzip.decompress(path.read_bytes()))
        for case in file["cases"]:
            if case.get("grads"):
                recorded[case["id"]] = writable(file["op"], case)
    OUTPUT.write_bytes(gzip.compress(json.dumps(recorded, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
