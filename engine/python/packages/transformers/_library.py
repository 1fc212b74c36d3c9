"""Calls into `brazier/models`. `engine/python/services/models.ts` is the other end."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor
from torch._link import Remote, request
from torch._sharing import before_use

Source = str | os.PathLike[str]

# They choose how transformers itself works, and change no result.
_WITHOUT_EFFECT = {"attn_implementation", "low_cpu_mem_usage", "trust_remote_code", "use_fast", "use_safetensors"}
DOWNLOAD_OPTIONS = {"cache_dir", "force_download", "gguf_file", "local_files_only", "revision", "subfolder", "token"}


@cache
def library() -> tuple[Remote, list[str]]:
    """The module, and the names of its classes that have `from_pretrained`."""
    module, names = request("modelLibrary")
    return module, names


def _ready(args: tuple[Any, ...]) -> tuple[Any, ...]:
    values = [value for arg in args for value in (arg.values() if isinstance(arg, dict) else [arg])]
    before_use([value for value in values if isinstance(value, Tensor)])
    return args


def call(owner: Remote, path: str, *args: Any) -> Any:
    return request("callMember", owner, path.split(".") if path else [], _ready(args))


def wait_for(owner: Remote, path: str, *args: Any) -> Any:
    return request("awaitMember", owner, path.split("."), _ready(args))


def source_of(given: Source) -> Any:
    if not os.path.exists(given):
        return os.fspath(given)
    path = Path(given).resolve()
    if sys.platform != "emscripten":
        return str(path)
    # The app streams the files at the top of a project. Those in a folder are the script's own.
    if path == Path.cwd():
        return "."
    files = [path] if path.is_file() else [file for file in path.iterdir() if file.is_file()]
    return {file.name: file.read_bytes() for file in files}


def load(class_name: str, source: Source, options: Mapping[str, Any]) -> Any:
    given = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT and value is not None}
    if "cache_dir" in given:
        given["cache_dir"] = os.path.abspath(given["cache_dir"])
    return wait_for(library()[0], f"{class_name}.from_pretrained", source_of(source), given)


def write_files(folder: Source, files: Mapping[str, bytes]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, name).write_bytes(content)


class Record(dict[str, Any]):
    """A dict whose entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{type(self).__name__} has no {name}", name=name, obj=self)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def to_dict(self) -> dict[str, Any]:
        return dict(self)
