"""The standard streams: output goes to the console, with the line that printed it."""

import builtins
import codecs
import io
import sys
from collections.abc import Buffer
from typing import Literal

import _brazier_app as app
from brazier.playground import call_helper

from . import project


class _Console(io.RawIOBase):
    def __init__(self, name: str, level: Literal["log", "warn"]) -> None:
        self.name = name
        self._level: Literal["log", "warn"] = level
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer, /) -> int:
        content = bytes(data)
        app.write(self._level, self._decoder.decode(content), project.current_site())
        return len(content)


class _NoInput(io.RawIOBase):
    name = "<stdin>"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer, /) -> int:
        raise EOFError("The playground has no standard input but input(). Give the script arguments, or a file.")


def _output(name: str, level: Literal["log", "warn"]) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_Console(name, level))
    return io.TextIOWrapper(buffer, encoding="utf-8", errors="backslashreplace", line_buffering=True)


def _input(prompt: object = "", /) -> str:
    sys.stdout.flush()
    return str(call_helper("input", str(prompt)))


def install() -> None:
    builtins.input = _input
    streams = {
        "stdin": io.TextIOWrapper(io.BufferedReader(_NoInput()), encoding="utf-8"),
        "stdout": _output("<stdout>", "log"),
        "stderr": _output("<stderr>", "warn"),
    }
    for name, stream in streams.items():
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
