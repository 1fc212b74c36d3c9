"""Runs a project of the playground as `python FILE ARGUMENTS` would."""

import atexit
import gc
import importlib
import io
import json
import os
import shlex
import sys
import types
from contextlib import suppress

# Nearly every script wants these, and a spare worker has the time.
import torch.nn.functional
import torch.optim
import torch.utils.data  # noqa: F401
from brazier import _run

from . import adapters, failures, packages, project, steps, streams
from .kernels import launch as launch_kernel  # noqa: F401


async def prepare(job: str, can_wait: bool) -> str | None:
    """Enters the project. Like `run`, it gives the failure as JSON, if there is one."""
    try:
        project.enter(**json.loads(job))
        streams.install()
        adapters.install()
        await packages.prepare(can_wait)
    except Exception as error:  # noqa: BLE001
        return failures.describe(error)
    return None


def run(command_line: str, watched: str | None) -> str | None:
    """`watched` is the kind of step that is timed, or "find"."""
    try:
        if watched:
            steps.install(times_training=watched == "training")
        try:
            _execute(command_line)
        except SystemExit as error:
            if error.code not in (None, 0):
                raise
        finally:
            _finish()
    except BaseException as error:  # noqa: BLE001
        _run.trim_traceback(error)
        return failures.describe(error)
    return None


def _execute(command_line: str) -> None:
    path = project.entry_path()
    try:
        arguments = shlex.split(command_line)
    except ValueError as error:
        raise ValueError(f"The script's arguments cannot be read: {str(error).lower()}") from None
    sys.argv = [os.path.relpath(path), *arguments]
    sys.path[:] = [os.path.dirname(path), *filter(None, sys.path)]
    importlib.invalidate_caches()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    try:
        exec(code, main.__dict__)
    except SystemExit:
        _run.catch_up()
        raise
    _run.catch_up()


def _finish() -> None:
    """Does what an interpreter does on its way out."""
    adapters.show_open_figures()
    atexit._run_exitfuncs()
    for item in gc.get_objects():
        if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(ValueError, OSError):
                item.flush()
