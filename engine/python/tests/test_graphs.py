import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.features(x).reshape(x.size(0), -1)) * torch.tensor([1.0, 2.0, 3.0], device=x.device)


def test_compiled_body_is_ordinary_python(device, maybe_compile, like_pytorch):
    kept, state = [], torch.zeros(3, device=device)

    @maybe_compile
    def step(x, scale):
        y = x.sin() * scale
        kept.append(y)
        state.add_(y)
        if y.sum() > 0:
            y = y[y > 0] * y.max().item()
        if scale == 4:
            raise KeyError("on purpose")
        return {"y": y + 1}

    for scale in (1, 1, -2.5, 1.0, 3):
        like_pytorch(step(torch.randn(3).to(device), scale))
    with pytest.raises(KeyError):
        step(state.clone(), 4)
    like_pytorch(kept, state)


def test_compiled_training(device, maybe_compile, like_pytorch):
    model = Small().to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)

    @maybe_compile
    def step(x, y):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [
        step(torch.randn(size, 1, 6, 6).to(device), torch.randint(3, (size,)).to(device)) for size in (4, 4, 5, 6)
    ]
    like_pytorch(losses, model.head.weight, model.features[1].running_var, tolerance=1e-3)


@pytest.mark.brazier
def test_compile_in_all_its_forms():
    model, x = Small().eval(), torch.randn(2, 1, 6, 6)
    expected, wrapped = model(x), torch.compile(model, mode="reduce-overhead", dynamic=True)
    assert wrapped.head is model.head and next(iter(wrapped.state_dict())) == "_orig_mod.features.0.weight"
    model.compile(fullgraph=True)
    for run in (wrapped, model, copy.deepcopy(wrapped), torch.compile(backend="aot_eager")(model.forward)):
        torch.testing.assert_close(run(x), expected)
    with pytest.raises(RuntimeError, match=r"graph breaks at test_graphs.py:\d+: item"):
        torch.compile(lambda x: x.sum().item(), fullgraph=True)(x)
    explained = torch._dynamo.explain(lambda x: torch.compiler.disable(torch.cos)(x.sin()).exp())(x)
    assert (explained.graph_count, explained.break_reasons) == (2, ["cos is disabled"])


@pytest.mark.filterwarnings("ignore")
def test_trace_and_freeze(device, like_pytorch):
    model = Small().to(device)
    model(torch.randn(8, 1, 6, 6).to(device))
    x = torch.randn(5, 1, 6, 6).to(device)
    traced = torch.jit.trace(model.eval(), x[:2])
    frozen, scripted = torch.jit.freeze(traced), torch.jit.freeze(torch.jit.script(model))
    frozen.save("frozen.pt")
    with torch.no_grad():
        like_pytorch(frozen(x), frozen(x[:1]), scripted(x), torch.jit.load("frozen.pt", device)(x[:3]))
        model.head.bias += 1
        like_pytorch(traced(x))
    traced(x).sum().backward()
    like_pytorch(model.head.weight.grad, list(traced.state_dict()))


def test_trace_tells_a_float_from_an_int(like_pytorch):
    whole = torch.arange(3)
    traced = torch.jit.trace(lambda x: (x * 2.0, x * 2, x**2.0, x + (2**60 + 1)), whole)
    traced.save("traced.pt")
    like_pytorch(traced(whole), torch.jit.load("traced.pt")(whole))


def test_export(like_pytorch):
    class Pair(nn.Module):
        def forward(self, x, *, bias):
            return {"sum": x.sum(1) / x.shape[0] + bias, "rest": (x.cos(), 3)}

    shapes = {"x": {0: torch.export.Dim("batch", max=64)}, "bias": None}
    program = torch.export.export(Pair(), (torch.ones(4, 2),), {"bias": torch.ones(1)}, dynamic_shapes=shapes)
    like_pytorch(program.module()(torch.randn(7, 2), bias=torch.ones(1)))
    with pytest.raises((RuntimeError, AssertionError)):
        program.module()(torch.randn(7, 3), bias=torch.ones(1))


@pytest.mark.brazier
def test_what_cannot_be_traced_says_why():
    with pytest.raises(RuntimeError, match=r"cannot be traced as one graph: item\(\) reads a value at test_graphs.py"):
        torch.jit.trace(lambda x: x * x.sum().item(), torch.ones(2))
    with pytest.raises(ZeroDivisionError):
        torch.jit.trace(lambda x: 1 / 0, torch.ones(2))


@pytest.mark.filterwarnings("ignore")
def test_quantization(like_pytorch):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_dynamic
    from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

    model, x = Small().eval(), torch.randn(16, 1, 8, 8)
    prepared = prepare_fx(model, get_default_qconfig_mapping("x86").set_module_name("head", None), (x[:1],))
    prepared(x)
    with torch.no_grad():
        exact, static, dynamic = model(x), convert_fx(prepared)(x), quantize_dynamic(model, {nn.Linear})(x)
    # PyTorch's own error is 0.031.
    assert 0 < (static - exact).abs().max() < 0.031
    like_pytorch(dynamic, tolerance=1e-3)
