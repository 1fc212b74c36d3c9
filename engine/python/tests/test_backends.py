"""Functions as back ends of `compile`. PyTorch's Dynamo records what they should see and give."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def keeping(graphs):
    def backend(gm: torch.fx.GraphModule, example_inputs):
        graphs.append(gm)
        return gm.forward

    return backend


def targets(gm):
    return [node.target for node in gm.graph.nodes if node.op == "call_function"]


def test_each_graph_is_handed_over_once(device, like_pytorch, capsys):
    def toy(a, b):
        x = torch.div(a, torch.abs(a) + 1)
        if b.sum() < 0:
            b = b * -1
        return x * b

    graphs = []
    run = torch.compile(toy, backend=keeping(graphs))
    for sign in (1, -1, 1, -1):
        like_pytorch(run(torch.randn(5).to(device), sign * torch.rand(5).to(device)))
    like_pytorch(len(graphs), torch.abs in targets(graphs[0]), [node.op for node in graphs[0].graph.nodes][::8])
    graphs[0].print_readable()
    assert "torch.abs(" in capsys.readouterr().out and "torch.abs(" in graphs[0].code
    assert "call_function[target=torch.abs]" in str(graphs[0].graph)


def test_an_edited_graph_is_what_runs(like_pytorch):
    def backend(gm, example_inputs):
        for node in gm.graph.nodes:
            if node.target is torch.add:
                node.target = operator.mul
            if node.target is torch.sin:
                with gm.graph.inserting_after(node):
                    new = gm.graph.call_method("cos", node.args)
                node.replace_all_uses_with(new)
        gm.graph.eliminate_dead_code()
        gm.graph.lint()
        gm.recompile()
        like_pytorch(torch.sin in targets(gm))
        return gm

    x, y = torch.randn(4, requires_grad=True), torch.randn(4)
    out = torch.compile(lambda a, b: torch.add(torch.sin(a), b).max(0), backend=backend)(x, y)
    out.values.backward()
    like_pytorch(out.values, out.indices, x.grad)


def test_training_through_an_interpreter(device, like_pytorch):
    class Counting(torch.fx.Interpreter):
        count = 0

        def run_node(self, node):
            Counting.count += node.target is F.linear
            return super().run_node(node)

    @torch._dynamo.register_backend(name=f"counting_{device}")
    def backend(gm, example_inputs):
        return Counting(gm).run

    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2)).to(device)
    optimizer, run = torch.optim.SGD(model.parameters(), lr=0.1), torch.compile(model, backend=f"counting_{device}")
    for _ in range(3):
        optimizer.zero_grad()
        loss = run(torch.randn(6, 4).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        like_pytorch(loss, model[1].running_var)
    like_pytorch(Counting.count)


@pytest.mark.parametrize("kind", ["function", "eager"])
def test_shapes_that_depend_on_data(kind, like_pytorch):
    def body(x, rows):
        x.index_put_((rows,), torch.ones(3), accumulate=True)
        return x[x > 0].exp(), x[rows], torch.equal(x, x + 1)

    run = torch.compile(body, backend="eager" if kind == "eager" else keeping([]))
    for _ in range(3):
        like_pytorch(run(torch.randn(6), torch.tensor([0, 2, 2])))


def test_modes_and_numbers_that_change(like_pytorch):
    def body(x, w, scale):
        with torch.no_grad():
            shift = x @ w
        with torch.autocast("cpu"):
            low = x @ w
        return shift, low, x * scale

    graphs = []
    run = torch.compile(body, backend=keeping(graphs))
    x, w = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    for scale in (0.5, 1.5, 2.0, -0.25):
        like_pytorch(run(x, w, scale), torch.is_grad_enabled(), (x @ w).dtype)
    like_pytorch(len(graphs))


@pytest.mark.brazier
def test_trying_the_examples_changes_nothing():
    def backend(gm, example_inputs):
        gm(*example_inputs)
        return gm.forward

    def step(total, weight):
        total.add_(F.dropout(weight, 0.5).detach())
        F.dropout(weight, 0.5).square().sum().backward()
        with torch.no_grad():
            weight.sub_(weight.grad)

    seen = []
    for run in (step, torch.compile(step, backend=backend)):
        torch.manual_seed(1)
        total, weight = torch.zeros(32), torch.ones(32, requires_grad=True)
        run(total, weight)
        run(total, weight)
        seen.append([total.tolist(), weight.tolist(), F.dropout(torch.ones(32)).tolist()])
    assert seen[0] == seen[1]


@pytest.mark.brazier
@pytest.mark.parametrize(
    ("backend", "error", "words"),
    [
        (lambda gm, inputs: 1 / 0, ZeroDivisionError, "division"),
        (lambda gm, inputs: None, TypeError, "must return a function"),
        (lambda gm, inputs: lambda x: x, TypeError, "must return a tuple"),
        (lambda gm, inputs: lambda x: (x[:1],), RuntimeError, "Output 0 of the back end"),
        ("tvm", RuntimeError, "no backend 'tvm'"),
    ],
)
def test_a_faulty_back_end_is_named(backend, error, words):
    kept = []
    with pytest.raises(error, match=words):
        torch.compile(lambda x: kept.append(x + 1), backend=backend)(torch.ones(2))
    assert not torch.compiler.is_compiling() and all(each.tolist() == [2, 2] for each in kept)


@pytest.mark.brazier
def test_what_cannot_be_handed_over_runs_with_a_warning():
    def body(x):
        y = x.requires_grad_() + 1
        assert y.grad_fn
        return y * 2

    with pytest.warns(UserWarning, match="ran eagerly"):
        assert torch.compile(body, backend=keeping([]))(torch.ones(2)).tolist() == [4, 4]
