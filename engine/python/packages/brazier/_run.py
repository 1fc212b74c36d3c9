"""Runs a script as `python FILE ARG...` does."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

# Where the engine is at the other end of a pipe, its descriptor.
engine_descriptor: int | None = None


def _is_ours(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith(PACKAGES + os.sep)


def trim_traceback(error: BaseException | None, seen: frozenset[int] = frozenset()) -> None:
    """Leaves Brazier's own frames out, so that the traceback ends at the user's line."""
    if error is None or id(error) in seen or os.environ.get("BRAZIER_FULL_TRACEBACKS"):
        return
    entries = []
    entry = error.__traceback__
    while entry:
        if not _is_ours(entry):
            entries.append(entry)
        entry = entry.tb_next
    for each in reversed(entries):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = entry
    for earlier in (error.__cause__, error.__context__):
        trim_traceback(earlier, seen | {id(error)})


def flush() -> None:
    """Lets the engine start on the calls that are in the queue."""
    link = sys.modules.get("torch._link")
    if link and link.queue:
        link.flush()


def catch_up() -> None:
    """Runs the calls that are still in the queue, which may fail."""
    link = sys.modules.get("torch._link")
    if link and (link.queue or link.state.transport):
        link.request("catchUp")


def _execute(argv: list[str]) -> None:
    is_module = argv[0] == "-m"
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[0]))
    sys.path[:] = [folder, PACKAGES, *(entry for entry in sys.path if entry not in (folder, PACKAGES))]
    sys.argv = argv[is_module:]
    if is_module:
        runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
        return
    path = os.path.abspath(argv[0])
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__dict__.update(__file__=path, __builtins__=builtins, __cached__=None)
    main.__loader__ = SourceFileLoader("__main__", path)
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), main.__dict__)


def run_in_terminal(descriptor: int, argv: list[str]) -> None:
    global engine_descriptor
    engine_descriptor = descriptor
    try:
        try:
            _execute(argv)
        except SystemExit:
            catch_up()
            raise
        catch_up()
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001
        trim_traceback(error)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
