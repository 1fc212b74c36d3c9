"""Installs a package when the script imports it: Pyodide's build if there is one, and else PyPI's."""

import ast
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType

import _brazier_app as app
from pyodide.ffi import can_run_sync, run_sync

from . import project

_LIBRARY = os.path.dirname(os.path.dirname(__file__))
_METADATA = re.compile(r"^# /// script\s*\n((?:#.*\n)+?)# ///\s*$", re.MULTILINE)
_problems: dict[str, str | None] = {}
"""Each module that was tried, with why it could not be had."""


async def _load_from_pyodide(package: str) -> str | None:
    """Gives what went wrong, if anything."""
    app.begin_installing(None)
    problem = await app.load_package(package)
    refusal = app.end_installing()
    return (refusal or problem) if problem else None


async def _install_from_pypi(requirement: str) -> str | None:
    if problem := await _load_from_pyodide("micropip"):
        return problem
    app.begin_installing(requirement)
    try:
        await importlib.import_module("micropip").install(requirement)
    except Exception as error:  # noqa: BLE001
        reason = str(error).strip().split("\n")[0]
        if missing := re.match(r"Can't fetch metadata for '(.*?)'", reason):
            reason = f"PyPI has no package named {missing[1]}."
        elif native := re.match(r"Can't find a pure Python 3 wheel for:? '(.*?)'", reason):
            reason = f"PyPI has no wheel of {native[1]} that runs in a browser."
        return app.end_installing() or reason
    app.end_installing()
    return None


async def _provide(module: str) -> None:
    package = app.package_of(module)
    _problems[module] = await (_load_from_pyodide(package) if package else _install_from_pypi(module))
    importlib.invalidate_caches()


def _importer() -> str:
    """The file whose import is being served."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib", __package__)):
        # A script that only asks whether a package is there does not want it downloaded.
        if frame.f_globals["__name__"] == "importlib.util":
            return ""
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""


class _Finder:
    """The last on `sys.meta_path`. Other packages try many imports that they can do without, and those just fail."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None or name in sys.stdlib_module_names:
            return None
        importer = _importer()
        if not (project.name_of(importer) or (importer.startswith(_LIBRARY) and app.package_of(name))):
            return None
        if name not in _problems:
            if can_run_sync():
                run_sync(_provide(name))
            else:
                _problems[name] = "This browser cannot wait for a download here. Import it at the top of the script."
        if problem := _problems[name]:
            raise ModuleNotFoundError(f"No module named '{name}'. {problem}", name=name)
        return PathFinder.find_spec(name)


def _read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def _declared_requirements(source: str) -> list[str]:
    """Those in the script's inline metadata (PEP 723)."""
    block = _METADATA.search(source)
    if not block:
        return []
    import tomllib

    return list(tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])).get("dependencies", []))


def _imports(path: str, seen: set[str]) -> Iterator[tuple[str, bool]]:
    """The outside modules that a file and the project's files behind it import, and whether they always do."""
    seen.add(path)
    try:
        tree = ast.parse(_read(path))
    except SyntaxError:
        return
    root = os.path.dirname(project.entry_path())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            start, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = os.path.normpath(path + "/.." * node.level) if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            stems = [os.path.join(start, *parts[: depth + 1]) for depth in range(len(parts))]
            own = [file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py") if os.path.isfile(file)]
            for file in own:
                if file not in seen:
                    yield from ((module, always and node in tree.body) for module, always in _imports(file, seen))
            if not own and not os.path.isdir(stems[0]) and not getattr(node, "level", 0):
                yield parts[0], node in tree.body


async def prepare(can_wait: bool) -> None:
    """Where an import cannot wait for a download, what the script may import is installed ahead of it."""
    sys.meta_path.append(_Finder())
    for requirement in _declared_requirements(_read(project.entry_path())):
        name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
        # Ours stand in for every version.
        if os.path.isdir(f"{_LIBRARY}/{name}"):
            continue
        if problem := await _install_from_pypi(requirement):
            raise ImportError(f"{requirement} could not be installed. {problem}")
    if can_wait:
        return
    for module, always in _imports(project.entry_path(), set()):
        is_missing = module not in {*_problems, *sys.stdlib_module_names} and not importlib.util.find_spec(module)
        if is_missing and (always or app.package_of(module)):
            await _provide(module)
