"""Downloads of weights, and of repositories of models."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import urlopen

from . import serialization
from ._absent import absent
from ._hub_repositories import help as help
from ._hub_repositories import list as list
from ._hub_repositories import load as load

__getattr__ = absent(__name__)

_chosen: dict[str, str] = {}


def set_dir(d: str | os.PathLike[str]) -> None:
    _chosen["dir"] = os.path.expanduser(d)


def get_dir() -> str:
    return (
        _chosen["dir"]
        if _chosen
        else os.path.expanduser(os.path.join(os.environ.get("TORCH_HOME", "~/.cache/torch"), "hub"))
    )


def download_url_to_file(url: str, dst: str | Path, hash_prefix: str | None = None, progress: bool = True) -> None:
    with urlopen(url) as response:
        content = response.read()
    if not (digest := hashlib.sha256(content).hexdigest()).startswith(hash_prefix or ""):
        raise RuntimeError(f'invalid hash value (expected "{hash_prefix}", got "{digest}")')
    partial = Path(f"{dst}.partial")
    partial.write_bytes(content)
    partial.replace(dst)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Keeps the file, and reads it from there the next time."""
    file = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or os.path.basename(urlparse(url).path))
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        named = re.search(r"-([a-f0-9]*)\.", file.name) if check_hash else None
        download_url_to_file(url, file, named[1] if named else None)
    return serialization.load(file, map_location, weights_only=weights_only)
