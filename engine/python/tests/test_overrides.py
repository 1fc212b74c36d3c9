"""Subclasses of Tensor, `__torch_function__`, threads, and memory that is shared with a buffer."""

import copy
import threading
from array import array

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode


class Marked(torch.Tensor):
    pass


class Logged(torch.Tensor):
    names = None

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if cls.names is not None:
            cls.names.append(func.__name__)
        return super().__torch_function__(func, types, args, kwargs)


class Diagonal:
    def __init__(self, size, value):
        self.size, self.value = size, value

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.mean:
            return args[0].value / args[0].size
        if func is torch.sum:
            return NotImplemented
        return func(*(torch.eye(x.size) * x.value if isinstance(x, cls) else x for x in args), **kwargs or {})


class Swapping(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return (torch.cos if func is torch.sin else func)(*args, **kwargs or {})


def kinds(*values):
    return [type(each).__name__ for each in values]


def logged(work):
    Logged.names = names = []
    try:
        work()
    finally:
        Logged.names = None
    return names


def under(block, work):
    with block:
        return work()


SUBCLASSES = """
m = x.as_subclass(Marked); kinds(x + x, m + x, x + m, m * 2, 2 - m, m[0], m[:, [0]], m.T, m.sum(), m.double(), m.data), m * x
m = x.as_subclass(Marked); kinds(torch.cat([x, m]), F.relu(m), nn.Linear(3, 1)(m), *m.max(0), *m.split(1), copy.deepcopy(x))
m = Marked([1, 2]); m[0] = 5; m += 1; repr(m), repr(m.expand(2, 2)), m.tolist(), kinds(m, torch.tensor([0]).add_(m[:1].long()))
m = x.requires_grad_().as_subclass(Marked); (m * m).sum().backward(); x.grad, kinds(x.grad, nn.Parameter(x) * 2)
m = x.as_subclass(Logged); logged(lambda: (m + 1, torch.sin(m), m[0], x.matmul(m), F.linear(x, m)))
x.as_subclass(Logged) + x.as_subclass(Marked)  # fails
torch.mean(Diagonal(4, 2.0)), torch.add(x, Diagonal(3, 2.0)), torch.mul(Diagonal(3, 2.0), x), x @ Diagonal(3, 2.0)
torch.sum(Diagonal(4, 2.0))  # fails
torch.sin(x), under(Swapping(), lambda: torch.sin(x) + x), torch.sin(x)
data = array("f", [1, 2, 3]); t = torch.frombuffer(data, dtype=torch.float32); data[0] = 7; t[2] = 9; t + 0, list(data)
a = np.arange(6, dtype="uint16"); t = torch.from_numpy(a[::2]); a[2] = 65535; t.long(), torch.tensor(a.astype("uint32")).long(), x[a[:2]]
data = bytearray(16); t = torch.frombuffer(data, dtype=torch.complex64); t += 1j; list(data)
"""


@pytest.mark.parametrize("source", SUBCLASSES.strip().splitlines())
def test_subclasses(source, evaluates_like_pytorch):
    for _ in range(2):
        evaluates_like_pytorch(
            source, globals() | {"x": torch.randn(3, 3), "F": F, "copy": copy, "array": array, "np": np}
        )


@pytest.mark.brazier
def test_a_view_as_another_dtype_is_never_stale():
    x = torch.ones(2)
    bits = x.view(torch.int32)
    assert (bits >> 23).tolist() == [127, 127]
    x.zero_()
    with pytest.raises(RuntimeError, match="take the view again"):
        bits[0] + 1
    assert x.view(torch.int32).tolist() == [0, 0]


def test_each_thread_has_its_own_modes(like_pytorch):
    weight, turns, seen = nn.Parameter(torch.ones(2, 2)), threading.Barrier(2), {}

    def work(name, block):
        with block:
            for _ in range(3):
                turns.wait()
                seen[name] = weight @ weight, torch.is_grad_enabled()
                turns.wait()

    other = threading.Thread(target=work, args=("other", torch.autocast("cpu")))
    other.start()
    work("main", torch.no_grad())
    other.join()
    like_pytorch(seen["main"], seen["other"], weight @ weight)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("padding", [[0, 0, 1, 1], [0, 1, 0, 1]])
def test_an_encoder_gives_zeros_at_the_padding_in_inference(padding, like_pytorch):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 4, 4)
    mask = torch.tensor([padding, [0] * 4]).bool()
    like_pytorch(encoder(x, src_key_padding_mask=mask), torch.no_grad()(encoder)(x, src_key_padding_mask=mask))
