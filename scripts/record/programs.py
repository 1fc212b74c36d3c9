"""Run the random programs that scripts/checks/fuzz.ts wrote in PyTorch's eager mode, and record the results.

Usage: python programs.py PROGRAMS.json RESULTS.json.gz
"""

import gzip
import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Json = dict[str, Any]


def pattern(count: int, salt: int) -> Tensor:
    return torch.tensor([((i * 7 + salt * 5 + i * i % 11) % 17 - 8) / 4 for i in range(count)])


def make_input(spec: Json, index: int, sizes: dict[str, int]) -> Tensor:
    shape = [sizes[size] if isinstance(size, str) else size for size in spec["shape"]]
    values = pattern(math.prod(shape), index)
    typed = values > 0 if spec["dtype"] == "bool" else values.to(getattr(torch, spec["dtype"]))
    if "factor" in spec:
        typed.mul_(spec["factor"])
    order = list(reversed(range(len(shape))))
    laid_out = typed.view(shape[::-1]).permute(order) if spec["transposed"] else typed.view(shape)
    return laid_out.detach().requires_grad_(spec["requiresGrad"])


def run_step(step: Json, values: list[Tensor]) -> Tensor:
    def resolve(arg: object) -> object:
        if isinstance(arg, list):
            return [resolve(entry) for entry in arg]
        if isinstance(arg, dict):
            return values[arg["value"]] if "value" in arg else values[arg["size"][0]].size(arg["size"][1])
        return arg

    op, args = step["op"], [resolve(arg) for arg in step["args"]]
    with torch.set_grad_enabled(not step.get("noGrad")):
        if op == "slice":
            return torch.ops.aten.slice(*args)
        if op.startswith("torch."):
            return getattr(torch, op.removeprefix("torch."))(*args)
        return getattr(args[0], op)(*args[1:])


def outcome(tensor: Tensor) -> Json:
    names = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
    values = [float(f"{x:.7g}") if math.isfinite(x) else names[str(x)] for x in tensor.double().flatten().tolist()]
    if not tensor.is_floating_point():
        values = [int(x) if abs(x) < 2**53 else str(x) for x in tensor.flatten().tolist()]
    return {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch."), "values": values}


def run(program: Json, sizes: dict[str, int]) -> list[Json]:
    inputs = [make_input(spec, index, sizes) for index, spec in enumerate(program["inputs"])]
    values = list(inputs)
    for step in program["steps"]:
        values.append(run_step(step, values))
    seen = [values[index] for index in program["outputs"] + program["leaked"]]
    roots = [x for x in seen if x.requires_grad]
    cotangents = [pattern(x.numel(), index + 3).view(x.shape).to(x.dtype) for index, x in enumerate(roots)]
    if roots:
        torch.autograd.backward(roots, cotangents)
    grads = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad and x.is_leaf]
    return [outcome(x) for x in seen + inputs + grads]


def main() -> None:
    recorded = []
    for program in json.loads(Path(sys.argv[1]).read_text()):
        try:
            recorded.append({"program": program, "results": [run(program, sizes) for sizes in program["runs"]]})
        except (RuntimeError, IndexError, TypeError) as error:
            print(f"PyTorch rejects program {program['seed']}: {str(error)[:100]}")
    Path(sys.argv[2]).write_bytes(gzip.compress(json.dumps(recorded, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    main()
