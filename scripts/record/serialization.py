"""Writes the files that the tests of torch.load read. Usage: python scripts/record/serialization.py"""

import argparse
import collections
import datetime
import io
import os
import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[2] / "engine/torch/serialization/fixtures"


class Command:
    """Python would call a function to unpickle this."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.getcwd, ()


def save(name: str, value: Any, **options: Any) -> None:
    # Saving to a buffer keeps the file's name out of the archive.
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    (FOLDER / name).write_bytes(buffer.getvalue())


def main() -> None:
    torch.manual_seed(0)
    base = torch.arange(12.0).view(3, 4)
    values = torch.tensor([0, 1, 100])
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    typed = {name: values.to(getattr(torch, name)) for name in dtypes}
    checkpoint = {
        "model": collections.OrderedDict(
            base=base,
            transposed=base.t(),
            slice=base[1:, 1::2],
            expanded=torch.tensor([1.0, 2.0]).expand(2, 2),
            scalar=torch.tensor(-2.5),
            empty=torch.zeros(0, 3),
        ),
        "typed": typed,
        "parameter": torch.nn.Parameter(torch.tensor([0.5])),
        "state": {0: {"betas": (0.9, 0.999)}},
        "plain": [None, True, -7, 70000, 2**40, 2**70, float("inf"), "modèle", b"\x00\xff", {3}],
        "named": [torch.Size([2, 3]), torch.float16, torch.device("cuda", 1), collections.Counter([4, 4])],
        "numpy": [np.float64(0.25), np.int64(-3), np.bool_(True), np.array([[1, 2], [3, 4]], ">i2").T],
        "args": argparse.Namespace(lr=0.1),
        "__proto__": {"polluted": 1},
    }
    save("checkpoint.pt", checkpoint)
    save("checkpoint-protocol-4.pt", checkpoint, pickle_protocol=4)
    save("checkpoint-legacy.pt", checkpoint, _use_new_zipfile_serialization=False)
    extras = {
        "args": SimpleNamespace(out=Path("/runs/a")),
        "names": [np.array(["cat", "modèle"]), np.str_("a"), np.array([{"a": 1}])],
        "recent": collections.deque([1, 2], 5),
        "buffer": torch.nn.Buffer(torch.tensor([1.5])),
    }
    save("extras.pt", extras)
    signs = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    unsigned = {name: torch.tensor([0, 7, 65535]).to(getattr(torch, name)) for name in ("uint16", "uint32", "uint64")}
    flagged = unsigned | {"tail": unsigned["uint16"][1:], "negated": signs, "parameter": torch.nn.Parameter(signs)}
    save("flagged.pt", flagged)
    save("float8.pt", torch.ones(2, dtype=torch.float8_e4m3fn))
    cube = np.arange(12, dtype=np.int16).reshape(2, 3, 2)
    words = np.array([["cat", "modèle"], ["", "🧀"]])
    arrays = {"plain": cube[0], "fortran": cube[0].T, "permuted": cube.transpose(1, 2, 0), "words": words.T}
    save("protocol-5.pt", arrays, pickle_protocol=5)
    np.savez(FOLDER / "strings.npz", x=cube[0, 0], words=words, swapped=words.T.astype(">U6"), name="run", raw=[b"ab"])
    save("strangers.pt", {"weight": base[0], "date": datetime.date(2020, 1, 1), "loss": torch.nn.MSELoss()})
    save("whole-model.pt", torch.nn.Sequential(torch.nn.Linear(2, 2)))
    save("command.pt", {"weights": Command()})
    save("sparse.pt", torch.eye(2).to_sparse())
    z = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]])
    save("complex.pt", [z, z.T[1], z.conj(), z.to(torch.complex128)])
    torch.serialization.set_crc32_options(False)
    save("no-checksums.pt", base)
    (FOLDER / "plain.pkl").write_bytes(pickle.dumps({"a": 1}))
    save_file(typed, FOLDER / "typed.safetensors")
    np.save(FOLDER / "fortran.npy", base.numpy().T)
    np.save(FOLDER / "objects.npy", np.array([{}], dtype=object))
    np.savez_compressed(
        FOLDER / "arrays.npz",
        big_endian=np.array([1.5, -2], ">f4"),
        tokens=np.array([0, 65535], np.uint16),
        wide=np.array([4_000_000_000], np.uint32),
        scalar=np.float16(0.5),
    )


if __name__ == "__main__":
    main()
