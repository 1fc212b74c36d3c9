import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import functional
from torch.utils.checkpoint import checkpoint, checkpoint_sequential


class Cube(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, scale=1.0):
        return x**3 * scale

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        # Not the true derivative, so that it shows whose was taken.
        return grad * ctx.saved_tensors[0] ** 2 * ctx.scale, None

    @staticmethod
    def jvp(ctx, tangent, _):
        return tangent * ctx.saved_tensors[0] * 5


class Reading(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        order = x.argsort()
        ctx.mark_non_differentiable(order)
        return x * 2, order, "text"

    @staticmethod
    def backward(ctx, grad, *_):
        return grad / grad.abs().max().item() + ctx.saved_tensors[0]


EXPRESSIONS = """
y = (x * 2).sum(); y.backward(); y.requires_grad, y.is_leaf, x.grad, x.grad is x.grad, x.grad_fn, y.grad_fn.name(), type(y.grad_fn).__name__
y = x.sin().sum(); y.backward(); y.backward()  # fails
(x * 2).backward()  # fails
x.detach().sum().backward()  # fails
x.add_(1)  # fails
y = x.exp(); y += 1; y.sum().backward()  # fails
y = x * 2; y.retain_grad(); y.square().sum().backward(retain_graph=True); y.sum().backward(); x.grad, y.grad
(g,) = torch.autograd.grad(x.pow(3).sum(), x, create_graph=True); g, torch.autograd.grad(g, [x, w], torch.ones(3), allow_unused=True)
torch.autograd.grad(x.sum(), w)  # fails
torch.autograd.grad((x * 0).sqrt().sum(), x)
x.sum().backward(); x.data -= 0.1 * x.grad; x.grad.zero_(); x, x.grad
x.sum().backward(); x.grad = None; (x * w).sum().backward(inputs=[w]); x.grad, w.grad
torch.no_grad()(lambda: x * 2)(), torch.inference_mode()(lambda: x * 2)(), torch.autograd.Variable(x), (x * 2).detach()
h = x.register_hook(lambda g: g * 2); y = x * w; y.register_hook(lambda g: g + g.sum().item()); y.sum().backward(); h.remove(); x.sum().backward(); x.grad
x.register_hook(lambda g: 1 / 0); x.sum().backward()  # fails
s = []; x.register_post_accumulate_grad_hook(lambda p: s.append([p is x, p.grad.tolist()])); x.sum().backward(); s
y = Cube.apply(x, 2.0); y.sum().backward(); y, x.grad, y.grad_fn.name(), Cube.apply(x.detach())
y, order, text = Reading.apply(x); (y * w).sum().backward(); order, text, x.grad
torch.autograd.gradcheck(torch.sin, x.double()), torch.autograd.gradgradcheck(torch.mul, (x.double(), w.double())), torch.autograd.gradcheck(Cube.apply, x.double(), raise_exception=False)
functional.jacobian(lambda a, b: a * b.sum(), (x, w)), functional.hessian(lambda a: a.pow(3).sum(), x), functional.jvp(torch.sin, x, w), functional.vjp(torch.sin, x, w), functional.hvp(lambda a: a.pow(3).sum(), x, w)
func.grad(lambda a: a.sin().sum())(x), func.grad(lambda a, b: ((a * b).sum(), b), (0, 1), True)(x, w), func.grad_and_value(torch.dot)(x, w), func.grad(func.grad(torch.sin))(x[0])
torch.vmap(torch.dot)(m, m), torch.vmap(torch.mul, (1, None), 1)(m, x[:2]), torch.vmap(lambda d: {"y": d["x"][0] + 1}, chunk_size=1)({"x": m}), torch.vmap(torch.vmap(torch.sin))(m)
torch.vmap(lambda a: a.item())(x)  # fails
torch.vmap(torch.add)(m, x)  # fails
y, pull = func.vjp(lambda a, b: a * b, x, w); y, pull(x), pull(w), func.jvp(lambda a: (a.exp(), w), (x,), (w,))
func.jacrev(lambda a: m @ a.sin())(x), func.jacfwd(lambda a, b: (a * b, a.sum()), (0, 1))(x, w), func.hessian(lambda a: a.prod())(x)
func.grad(lambda a: Cube.apply(a, 2.0).sum())(x), torch.vmap(func.grad(lambda a: Cube.apply(a).sum()))(m), func.jvp(Cube.apply, (x,), (w,))
torch.vmap(Cube.apply)(x).sum().backward(); func.grad(lambda a: (a * a * w).sum())(x).sum().backward(); x.grad, w.grad
"""


@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source, evaluates_like_pytorch):
    for _ in range(2):
        torch.manual_seed(0)
        x, w = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
        evaluates_like_pytorch(source, globals() | {"x": x, "w": w, "m": torch.randn(2, 3), "functional": functional})


def test_functions(device, maybe_compile, like_pytorch):
    @maybe_compile
    def loss(x):
        y = Cube.apply(x.sin(), 2.0)
        y.register_hook(lambda grad: grad * grad.sum().item())
        return Reading.apply(y)[0].square().sum()

    for _ in range(2):
        x = torch.randn(4).to(device).requires_grad_()
        loss(x).backward()
        like_pytorch(x.grad)


def test_gradients_of_each_example(device, like_pytorch):
    models = [nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)).to(device) for _ in range(2)]
    x, y = torch.randn(5, 3).to(device), torch.randint(2, (5,)).to(device)

    def loss(params, example, target):
        return F.cross_entropy(func.functional_call(models[0], params, example[None]), target[None])

    params = {name: each.detach() for name, each in models[0].named_parameters()}
    like_pytorch(torch.vmap(func.grad(loss), (None, 0, 0))(params, x, y))
    like_pytorch(torch.vmap(lambda *state: func.functional_call(models[0], state, x))(*func.stack_module_state(models)))


def test_checkpoint(device, maybe_compile, like_pytorch):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), nn.Tanh()) for _ in range(4))).to(device)
    x, calls = torch.randn(2, 3).to(device).requires_grad_(), []

    def block(value, scale):
        calls.append(1)
        return checkpoint(model[0], value.sin(), use_reentrant=False).tanh() * scale

    run = maybe_compile(lambda x: checkpoint(block, x, scale=2, use_reentrant=False))
    checkpoint_sequential(model, 2, run(x), use_reentrant=False).sum().backward()
    like_pytorch(x.grad, model[0][0].weight.grad, len(calls))


def test_checkpoint_repeats_dropout(device):
    x = torch.ones(64, device=device, requires_grad=True)
    y = checkpoint(lambda value: F.dropout(value * 1).square(), x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)
