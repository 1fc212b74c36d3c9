"""What the programs may use beside PyTorch. engine/testing/ported.ts has the same."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Json = Any
shown: list[Json] = []


def data(*shape: int) -> Tensor:
    """Fixed numbers between -1 and 1, which differ from shape to shape."""
    count = math.prod(shape)
    return torch.tensor([math.sin(1.7 * i * i + count) for i in range(count)]).reshape(shape)


def leaf(*shape: int) -> Tensor:
    return data(*shape).requires_grad_()


def ints(values: Json) -> Tensor:
    return torch.tensor(values, dtype=torch.int64)


def filled(module: nn.Module) -> Any:
    for position, parameter in enumerate(module.parameters()):
        parameter.detach().copy_(data(*parameter.shape).roll(position) * 0.5)
    return module


def wait(value: Any) -> Any:
    """Marks where JavaScript awaits."""
    return value


def compiled(function: Any) -> Any:
    """Marks what the compiled run compiles. Without it, that is the whole program."""
    return function


def encode(value: Json) -> Json:
    if isinstance(value, Tensor):
        parts = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
        values = [
            number if math.isfinite(number) else json_name(number) for number in parts.double().flatten().tolist()
        ]
        rounded = [float(f"{x:.7g}") if isinstance(x, float) and not x.is_integer() else x for x in values]
        kind = f"{encode(value.dtype)}[{','.join(map(str, value.shape))}]{' grad' * value.requires_grad}"
        return {"tensor": kind, "values": rounded}
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, dict):
        return {key: encode(entry) for key, entry in value.items()}
    return [encode(entry) for entry in value] if isinstance(value, list | tuple) else value


def json_name(number: float) -> str:
    return str(number).replace("inf", "Infinity").replace("nan", "NaN")


def show(value: Json) -> None:
    shown.append(encode(value))


def refuses(action: Callable[[], object]) -> None:
    try:
        action()
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, KeyError, NotImplementedError):
        shown.append("refused")
    else:
        raise AssertionError("PyTorch allows it")
