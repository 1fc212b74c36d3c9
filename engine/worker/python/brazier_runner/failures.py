"""Describes the error that ended a script, as the app shows it."""

import json
import os
import sys
import traceback
from pathlib import Path

from . import project

_MAX_FRAMES = 20


def describe(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    places = [(frame.filename, frame.lineno) for frame in summary.stack]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    named = ((project.name_of(path), line) for path, line in reversed(places))
    trace = [{"file": name, "line": line} for name, line in dict.fromkeys(named) if name and line]
    if _needs_traceback(summary):
        sys.stderr.write("".join(summary.format()))
    message = " ".join(filter(None, [_message(error, summary), _remedy(error)]))
    return json.dumps({"name": type(error).__name__, "message": message, "trace": trace[:_MAX_FRAMES]})


def _needs_traceback(summary: traceback.TracebackException) -> bool:
    """The app lists only the project's lines, which is too little where the error came from deeper down."""
    is_chained = summary.__cause__ or (summary.__context__ and not summary.__suppress_context__)
    return bool(is_chained or summary.exceptions or (summary.stack and "site-packages" in summary.stack[-1].filename))


def _message(error: BaseException, summary: traceback.TracebackException) -> str:
    if isinstance(error, SystemExit):
        return f"The script exited with status {error.code}." if isinstance(error.code, int) else str(error.code)
    if isinstance(error, SyntaxError):
        return error.msg
    # This form has Python's "Did you mean", and the error's notes.
    return "".join(summary.format_exception_only()).removeprefix(summary.exc_type_str).removeprefix(":").strip()


def _remedy(error: BaseException) -> str | None:
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        wanted = os.path.relpath(error.filename, project.folder)
        if wanted.startswith(".."):
            return "\nA script can read only the project's files, which are in its current folder."
        for path in Path(project.folder).rglob("*"):
            if path.name == os.path.basename(wanted):
                return f"\nThe project has {path.relative_to(project.folder)}. Rename it to {wanted}."
        return "\nDrop the file, or the folder that holds it, onto the page."
    if isinstance(error, RuntimeError) and "start new thread" in str(error):
        return "\nPython in a browser has one thread and one process."
    return None
