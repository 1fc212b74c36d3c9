"""Runs a script as `python FILE ARG...` does."""

from __future__ import annotations

import builtins
import json
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any

PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# Where the engine is at the other end of a pipe, its descriptor.
engine_descriptor: int | None = None


def _is_ours(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(PACKAGES + os.sep)


def _trimmed(error: BaseException | None, seen: set[int]) -> None:
    """Leaves Brazier's own frames out, so that the traceback ends at the user's line."""
    if error is None or id(error) in seen or os.environ.get("BRAZIER_FULL_TRACEBACKS"):
        return
    seen.add(id(error))
    entries = []
    entry = error.__traceback__
    while entry:
        if not _is_ours(entry):
            entries.append(entry)
        entry = entry.tb_next
    for each in reversed(entries):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = entry
    _trimmed(error.__cause__, seen)
    _trimmed(error.__context__, seen)


def execute(argv: list[str]) -> BaseException | None:
    """Runs the file as `__main__`, and gives what it raised."""
    path = os.path.abspath(argv[0])
    main = ModuleType("__main__")
    main.__dict__.update(__file__=path, __builtins__=builtins, __cached__=None)
    main.__loader__ = SourceFileLoader("__main__", path)
    sys.modules["__main__"] = main
    sys.argv = argv
    folder = os.path.dirname(os.path.realpath(path))
    sys.path[:] = [folder, PACKAGES, *(entry for entry in sys.path if entry not in (folder, PACKAGES))]
    try:
        try:
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), main.__dict__)
        except SystemExit as stop:
            _catch_up()
            return stop
        _catch_up()
    except BaseException as error:
        _trimmed(error, set())
        return error
    return None


def _catch_up() -> None:
    """Runs the calls that are still in the queue, which may fail."""
    link = sys.modules.get("torch._link")
    if link and (link.queue or link.state.transport):
        link.request("catchUp")


def _failure(error: BaseException) -> dict[str, Any]:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    trace = [{"file": frame.filename, "line": frame.lineno or 0, "function": frame.name} for frame in frames]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        trace.insert(0, {"file": error.filename, "line": error.lineno or 0, "function": "<module>"})
        message = error.msg
    text = "".join(traceback.format_exception(error))
    return {"name": type(error).__name__, "message": message, "trace": trace, "text": text}


def run_as_json(argv: str) -> str:
    """For an embedder: the exit status, and the failure if there was one."""
    error = execute(json.loads(argv))
    status, failure = 0, None
    if not isinstance(error, SystemExit):
        status, failure = (0, None) if error is None else (1, _failure(error))
    elif isinstance(error.code, int):
        status = error.code
    elif error.code is not None:
        status = 1
        print(error.code, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    return json.dumps({"status": status, "failure": failure})


def run_in_terminal(descriptor: int, argv: list[str]) -> None:
    global engine_descriptor
    engine_descriptor = descriptor
    error = execute(argv)
    if isinstance(error, SystemExit):
        raise error
    if error is not None:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
