"""Models that a repository offers through its `hubconf.py`."""

from __future__ import annotations

import builtins
import runpy
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

_TRUSTED_OWNERS = ("facebookincubator", "facebookresearch", "fairinternal", "pytorch")


def _check_trust(folder: Path, owner: str, name: str, trust_repo: bool | str) -> None:
    listed = folder / "trusted_list"
    known = listed.read_text().split() if listed.exists() else []
    if f"{owner}_{name}" in known and trust_repo is not False or owner in _TRUSTED_OWNERS and trust_repo == "check":
        return
    question = f"Loading from {owner}/{name} runs its code. Do you trust it, now and later (y/N)? "
    if trust_repo is not True and input(question).lower() not in ("y", "yes"):
        raise RuntimeError(f"the repository {owner}/{name} is not trusted")
    listed.write_text("".join(f"{each}\n" for each in sorted({*known, f"{owner}_{name}"})))


def _fetch(github: str, force_reload: bool, skip_validation: bool, trust_repo: bool | str) -> Path:
    """The repository's folder in the cache."""
    from . import hub

    repository, _, ref = github.partition(":")
    owner, name = repository.split("/")
    folder = Path(hub.get_dir())
    folder.mkdir(parents=True, exist_ok=True)
    _check_trust(folder, owner, name, trust_repo)
    places = {
        each: folder / f"{owner}_{name}_{each.replace('/', '_')}" for each in ([ref] if ref else ["main", "master"])
    }
    if not force_reload and (kept := next((each for each in places.values() if each.exists()), None)):
        return kept
    # GitHub serves a commit of any fork under the owner's name, but branches and tags only if they are the owner's.
    for each, place in places.items():
        for kind in ("",) if skip_validation else ("refs/heads/", "refs/tags/"):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                try:
                    hub.download_url_to_file(
                        f"https://github.com/{repository}/archive/{kind}{each}.zip", f"{scratch}/zip"
                    )
                except HTTPError as error:
                    if error.code == 404:
                        continue
                    raise
                with zipfile.ZipFile(f"{scratch}/zip") as archive:
                    archive.extractall(f"{scratch}/files")
                shutil.rmtree(place, ignore_errors=True)
                return next(Path(scratch, "files").iterdir()).rename(place)
    raise ValueError(
        f"{repository} has no branch or tag {' or '.join(places)}. For a commit, pass skip_validation=True"
    )


@contextmanager
def _entries(folder: Path) -> Iterator[dict[str, Any]]:
    """While they are in use, the repository's modules can be imported."""
    sys.path.insert(0, str(folder))
    try:
        names = runpy.run_path(str(folder / "hubconf.py"), run_name="hubconf")
        if missing := [each for each in names.get("dependencies", ()) if find_spec(each) is None]:
            raise RuntimeError(f"Missing dependencies: {', '.join(missing)}")
        yield {name: each for name, each in names.items() if callable(each)}
    finally:
        sys.path.remove(str(folder))


def _entry(entries: dict[str, Any], model: str) -> Any:
    if model not in entries:
        raise RuntimeError(f"Cannot find callable {model} in hubconf")
    return entries[model]


def load(
    repo_or_dir: str | Path,
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: bool | str = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls an entry of "owner/name[:ref]" on GitHub, or with `source="local"` of a folder."""
    if source.lower() not in ("github", "local"):
        raise ValueError(f'source is "github" or "local", not {source!r}')
    is_local = source.lower() == "local"
    folder = Path(repo_or_dir) if is_local else _fetch(str(repo_or_dir), force_reload, skip_validation, trust_repo)
    with _entries(folder) as entries:
        return _entry(entries, model)(*args, **kwargs)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    with _entries(_fetch(github, force_reload, skip_validation, trust_repo)) as entries:
        return sorted(name for name in entries if not name.startswith("_"))


def help(
    github: str, model: str, force_reload: bool = False, skip_validation: bool = False, trust_repo: bool | str = "check"
) -> str | None:
    with _entries(_fetch(github, force_reload, skip_validation, trust_repo)) as entries:
        return _entry(entries, model).__doc__
