"""PyTorch's half of pt-files.ts. Usage: python scripts/checks/pt_files.py FOLDER"""

import json
import sys
import zipfile
from pathlib import Path

import torch
from torch import nn


def check_values(path: Path) -> None:
    assert zipfile.ZipFile(path).testzip() is None
    for mmap in (False, True):
        values = torch.load(path, weights_only=True, mmap=mmap)
        for name, tensor in values["typed"].items():
            torch.testing.assert_close(tensor, torch.tensor([0, 1, 100]).to(getattr(torch, name)))
        weight, tied, turned, scalar, empty = values["tensors"]
        assert isinstance(weight, nn.Parameter) and weight.requires_grad and weight.tolist() == [[0, 1, 2], [3, 4, 5]]
        assert tied.data_ptr() == weight.data_ptr() and not tied.requires_grad and turned.equal(tied.T)
        assert (scalar.shape, scalar.item(), empty.shape) == ((), 2.5, (0, 2))
        plain = [None, True, 3, -(2**40), 2**70, -(2**39), 0.1, float("-inf"), "modèle 🧀", b"\x00\xc8"]
        assert repr(values["plain"]) == repr(plain)
        assert [list(entry) for entry in values["keys"]] == [[0], ["0"], [(1, "b")]]


def check_many(path: Path) -> None:
    assert torch.stack(torch.load(path, weights_only=True)).sum() == 70_000


def check_run(path: Path) -> None:
    _, optimizer_name, scheduler_name = path.stem.split("-")
    saved = torch.load(path, weights_only=True)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    parameters = [one for one in model.parameters() if optimizer_name != "Muon" or one.ndim == 2]
    optimizer = getattr(torch.optim, optimizer_name)(parameters)
    scheduler = getattr(torch.optim.lr_scheduler, scheduler_name)(optimizer, *saved["args"])
    for name, part in (("model", model), ("optimizer", optimizer), ("scheduler", scheduler)):
        part.load_state_dict(saved[name])

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(saved["inputs"]), saved["targets"])
        loss.backward()
        if optimizer_name == "SparseAdam":
            for one in parameters:
                one.grad = one.grad.to_sparse()
        return loss

    losses = []
    for _ in range(3):
        loss = optimizer.step(closure)
        scheduler.step()
        losses.append(loss.item())
    torch.testing.assert_close(losses, json.loads(path.with_suffix(".json").read_text()), rtol=1e-5, atol=1e-6)


def main() -> None:
    failures = 0
    paths = sorted(Path(sys.argv[1]).glob("*.pt"))
    for path in paths:
        try:
            {"values": check_values, "many": check_many}.get(path.stem, check_run)(path)
        except Exception as error:  # noqa: BLE001
            failures += 1
            print(f"{path.stem}: {error!r}")
    print(f"{len(paths) - failures} passed, {failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
