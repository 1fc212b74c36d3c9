"""A launch like an earlier one goes straight into the engine's queue: it is not bound or specialized again."""

from __future__ import annotations

from sys import _getframe
from typing import Any, NamedTuple

from torch._calls import _UNKNOWN, Template, _describe, _known
from torch._link import flush, queue, request, site_of, state


class Shortcut(NamedTuple):
    # The key of the operator's call that the launch comes down to.
    call: tuple[Any, ...]
    # The places of that call's tensors and floats among the launch's.
    tensors: list[int]
    floats: list[int]
    # The other floats, which may be built into the code.
    constants: list[tuple[int, float]]

    @staticmethod
    def between(key: list[Any], tensors: list[Any], floats: list[float], call: tuple[Any, ...]) -> Shortcut | None:
        """`call` is the operator's path and arguments. None if a launch with the same key could make another call."""
        places = {id(each): at for given in (tensors, floats) for at, each in enumerate(given)}
        call_key, call_tensors, call_floats = [call[0], state.mode], list[Any](), list[float]()
        _describe(call[1:], call_key, call_tensors, call_floats)
        if _UNKNOWN in key or len(places) < len(tensors) + len(floats):
            return None
        if not all(id(each) in places for each in (*call_tensors, *call_floats)):
            return None
        passed = [places[id(each)] for each in call_floats]
        constants = [(at, value) for at, value in enumerate(floats) if at not in passed]
        return Shortcut(tuple(call_key), [places[id(each)] for each in call_tensors], passed, constants)

    def take(self, tensors: list[Any], floats: list[float]) -> bool:
        """Whether it could queue the launch."""
        call, tensor_places, float_places, constants = self
        template = _known.get(call)
        if type(template) is not Template or state.known_sites is not None or call[1].is_careful:
            return False
        if len(tensors) > 1 and len(set(map(id, tensors))) < len(tensors):
            return False
        command: list[float] = [template.number, site_of(_getframe(2)), 0]
        for at in tensor_places:
            command.append(tensors[at]._handle)
        if floats:
            if any(floats[at] != value for at, value in constants):
                return False
            command += [floats[at] for at in float_places]
        queue.extend(command)
        if template.waits:
            request("catchUp")
        elif len(queue) > state.batch:
            flush()
        return True
