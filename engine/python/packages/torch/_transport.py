"""The two ways to the engine: a pipe to Node, and Pyodide's memory."""

from __future__ import annotations

import os
import struct
import sys
from array import array
from typing import Any, Protocol

Reply = tuple[str, memoryview]

_HEADER = struct.Struct("<II")


class Transport(Protocol):
    def send(self, numbers: array[float], data: array[int], wants_reply: bool) -> Reply | None: ...


class Pipe:
    """Each message, either way, is two lengths and then the two parts."""

    def __init__(self, descriptor: int) -> None:
        if hasattr(os, "register_at_fork"):
            os.set_blocking(descriptor, True)
            os.register_at_fork(after_in_child=self._disown)
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self._reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self._is_owed = False

    def _disown(self) -> None:
        self._descriptor = -1

    def _write(self, message: bytes | array[int]) -> None:
        rest = memoryview(message)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def _receive(self) -> Reply:
        header = self._reader.read(_HEADER.size)
        self._is_owed = False
        if len(header) < _HEADER.size:
            raise RuntimeError("Brazier's engine has stopped")
        text_length, data_length = _HEADER.unpack(header)
        return self._reader.read(text_length).decode(), memoryview(self._reader.read(data_length))

    def send(self, numbers: array[float], data: array[int], wants_reply: bool) -> Reply | None:
        if self._descriptor < 0:
            raise RuntimeError("a forked process cannot use tensors: the engine belongs to the first process")
        # A script may go on after Ctrl+C has cut a wait short.
        if self._is_owed:
            self._receive()
        start = _HEADER.pack(len(numbers), len(data)) + numbers.tobytes()
        if len(data) < 65536:
            self._write(start + data.tobytes())
        else:
            self._write(start)
            self._write(data)
        self._is_owed = wants_reply
        return self._receive() if wants_reply else None


class Memory:
    """The engine reads the queue where it lies."""

    def __init__(self) -> None:
        import _brazier_bridge
        from pyodide import ffi

        self._send, self._take, self._ffi = _brazier_bridge.send, _brazier_bridge.take, ffi

    def _wait(self, promise: Any) -> Any:
        if not self._ffi.can_run_sync():
            raise RuntimeError("this call has to wait, which Python cannot do in a browser without JSPI")
        return self._ffi.run_sync(promise)

    def send(self, numbers: array[float], data: array[int], wants_reply: bool) -> Reply | None:
        answer = self._send(*numbers.buffer_info(), *data.buffer_info())
        if answer is not None and not isinstance(answer, str):
            answer = self._wait(answer)
        if answer is None:
            return None
        length, _, text = answer.partition(" ")
        received = array("B", bytes(int(length)))
        if received:
            self._take(received.buffer_info()[0])
        return text, memoryview(received)


def connect() -> Transport:
    if sys.platform == "emscripten":
        return Memory()
    descriptor = getattr(sys.modules.get("brazier._run"), "engine_descriptor", None)
    if descriptor is None:
        raise RuntimeError("this is Brazier's torch, which needs its engine: start the script with `brazier run`")
    return Pipe(descriptor)
