"""Runs exported projects in one process, or one for each rank, to pay for importing torch once.

For each folder: the outputs before training, train.py's own main(), and the outputs after it.
Options are passed on to train.py.
"""

import contextlib
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

RANK = int(os.environ.get("RANK", "0"))


def save_outputs(train: ModuleType, folder: Path, name: str, weights: str, data: str) -> None:
    model = train.load_model()
    model.load_state_dict(load_file(folder / weights))
    outputs = train.forward_pass(model, **train.load_batches(folder / data)[0])
    named = outputs if isinstance(outputs, dict) else {"loss": outputs}
    save_file({key: x.detach().contiguous().clone() for key, x in named.items()}, folder / name)


def run(folder: Path, arguments: list[str]) -> None:
    for name in ("model", "parallel", "ranks", "train"):
        sys.modules.pop(name, None)
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        train = importlib.import_module("train")
    with (
        mock.patch.object(sys, "argv", ["train.py", "--device=cpu", *arguments]),
        mock.patch.object(dist, "init_process_group"),
        mock.patch.object(dist, "destroy_process_group"),
        open(folder / f"rank-{RANK}.log", "w") as log,
        contextlib.redirect_stdout(log),
    ):
        train.main()
    if RANK > 0:
        return
    save_outputs(train, folder, "before.safetensors", "model.safetensors", "batches.safetensors")
    save_outputs(train, folder, "after.safetensors", "trained.safetensors", "batches.safetensors")
    if (folder / "other.safetensors").exists():
        save_outputs(train, folder, "resized.safetensors", "model.safetensors", "other.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    arguments = [each for each in sys.argv[1:] if each.startswith("--")]
    for folder in (each for each in sys.argv[1:] if each not in arguments):
        print(f"Running {Path(folder).name}", file=sys.stderr, flush=True)
        run(Path(folder), arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
