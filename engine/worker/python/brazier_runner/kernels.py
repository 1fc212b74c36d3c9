"""Launches a Triton kernel that is to run in the place of a generated one, so that the worker can note the launch."""

import json
import runpy

import torch
from brazier import _run

from . import failures, project

# Triton takes a number's type from its value, and builds a 1 into the code.
_NUMBERS = {"bool": True, "int32": 3, "int64": 2**40}


def launch(file: str, interface: str) -> str | None:
    """Gives the failure as JSON, if there is one."""
    try:
        _launch(file, **json.loads(interface))
    except Exception as error:  # noqa: BLE001
        _run.trim_traceback(error)
        return failures.describe(error)
    return None


def _launch(file: str, tensors: list[dict[str, str]], scalars: list[dict[str, str]]) -> None:
    module = runpy.run_path(f"{project.folder}/{file}.py")
    for name in ("kernel", "grid"):
        if name not in module:
            raise NameError(f"It must define `{name}`.")
    offered = {
        **{each["name"]: torch.empty(1, dtype=getattr(torch, each["dtype"]), device="cpu") for each in tensors},
        **{each["name"]: _NUMBERS.get(each["dtype"], 0.5) for each in scalars},
    }
    kernel = module["kernel"]
    taken = {name: value for name, value in offered.items() if name in kernel.arg_names}
    kernel[module["grid"]](**module.get("sizes", {}), **taken)
    _run.catch_up()
