"""Autograd: views, writes, hooks, higher orders and custom functions."""

from typing import Any

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from support import compiled, data, filled, ints, leaf, refuses, show, wait
from torch import Tensor, nn


def mutated_views() -> None:
    x, w = leaf(3, 4), leaf(4)
    y = x * 2
    column, row = y[:, 1], y[0]
    row.mul_(w.detach()).add_(w)
    y.t()[2:].mul_(data(2, 3))
    y[ints([1, 2]), 0] = w[:2] ** 2
    buffer = torch.zeros(2, 4)
    early = buffer[1]
    buffer[1] = y.sum(0)
    show([buffer.requires_grad, early.requires_grad, early.is_leaf, column])
    ((column * data(3)).sum() + (early * early).sum()).backward()
    show([x.grad, w.grad])
    with torch.no_grad():
        x[0] -= 1
        w -= 0.1 * w.grad
        w.grad.zero_()
    x.data.mul_(2)
    show([x, w, w.grad, x.is_leaf])
    refuses(lambda: x.add_(1))
    refuses(lambda: x[0].zero_())


def changed_saved_tensors() -> None:
    x, scale = leaf(3), data(3)
    y = compiled(lambda t: (t * scale).sum())(x)
    scale.add_(1)
    refuses(lambda: y.backward())
    z = x.exp()
    z[0] = 0
    refuses(lambda: z.sum().backward())
    harmless = x + scale
    scale.add_(1)
    harmless.mul_(2).sum().backward()
    show(x.grad)


def grad_and_graphs() -> None:
    x, w, unused = leaf(3), leaf(2, 3), leaf(1)
    y = (w @ x).tanh()
    show(torch.autograd.grad(y, [x, w], grad_outputs=data(2), retain_graph=True))
    show(torch.autograd.grad(y.sum(), [x, unused], allow_unused=True, retain_graph=True))
    refuses(lambda: torch.autograd.grad(y.sum(), unused, retain_graph=True))
    refuses(lambda: y.backward())
    first = torch.autograd.grad(y.sum(), x, create_graph=True)[0]
    second = torch.autograd.grad((first**2).sum(), x, create_graph=True)[0]
    second.sum().backward(inputs=[w], retain_graph=True)
    show([first, second, w.grad, x.grad])
    y.backward(data(2), retain_graph=True)
    torch.autograd.backward([y, y.sum()], [data(2), None])
    show(x.grad)
    refuses(lambda: y.sum().backward())
    refuses(lambda: data(1).backward())


def gradient_of_an_intermediate() -> None:
    x = leaf(3)
    hidden = x.sin()
    out = (hidden * hidden * x).sum()
    show(torch.autograd.grad(out, [hidden, x]))


def tensor_hooks() -> None:
    x, seen = leaf(3), []
    y = x.exp()
    handle = y.register_hook(lambda grad: grad * 2)
    y.register_hook(lambda grad: seen.append(grad))
    x.register_hook(lambda grad: grad.clamp(max=3))
    y.retain_grad()
    loss = (y * y).sum()
    loss.backward(retain_graph=True)
    show([x.grad, y.grad, seen])
    handle.remove()
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
    loss.backward()
    show([x.grad, y.grad, seen])


def module_hooks() -> None:
    model, seen = filled(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))), []
    model[0].register_forward_pre_hook(lambda module, args: args[0] * 2)
    model[1].register_forward_hook(lambda module, args, output: seen.append(output))
    model[1].register_full_backward_hook(lambda module, grad_in, grad_out: seen.append([grad_in, grad_out]))
    model[2].register_full_backward_hook(lambda module, grad_in, grad_out: (grad_in[0] * 3,))
    model[2].register_full_backward_pre_hook(lambda module, grad_out: (grad_out[0] + 1,))
    model[0].register_full_backward_hook(lambda module, grad_in, grad_out: seen.append([grad_in, grad_out]))
    model(data(2, 3)).square().sum().backward()
    show([seen, model[0].weight.grad])


def custom_functions() -> None:
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, factor: float) -> Tensor:
            ctx.save_for_backward(x)
            ctx.factor = factor
            return x**3 * factor

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return grad * 3 * ctx.saved_tensors[0] ** 2 * ctx.factor, None

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            result = x.exp()
            ctx.save_for_backward(result)
            return result

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return grad * ctx.saved_tensors[0]

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return x.view_as(x)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return -grad.clamp(-1, 1)

    class Split(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Any:
            order = x.argsort()
            ctx.mask = x > 0
            ctx.mark_non_differentiable(order)
            return x * 2, order, x * 3

        @staticmethod
        def backward(ctx: Any, first: Tensor, unused: Tensor, second: Tensor) -> Any:
            return (first * 2 + second * 3) * ctx.mask

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            return grad * 2

    def body(x: Tensor, factor: float) -> Tensor:
        return (Exp.apply(Cube.apply(x.sin(), factor)) + Reverse.apply(x) * x * 4).sum()

    run = compiled(body)
    for size, factor in [(3, 0.5), (4, 1.5), (5, 2.5)]:
        x = leaf(size)
        first = torch.autograd.grad(run(x, factor), x, create_graph=True)[0]
        first.square().sum().backward()
        show([first, x.grad])
    x = leaf(4)
    out = compiled(lambda t: Split.apply(Double.apply(t.cos() - 0.7)))(x)
    out[2].square().sum().backward()
    show([out, x.grad])


def gradient_penalty() -> None:
    critic = filled(
        nn.Sequential(nn.Conv1d(1, 2, 3), nn.LeakyReLU(0.2), nn.Flatten(), nn.LayerNorm(6), nn.Linear(6, 1))
    )
    x = leaf(2, 1, 5)
    score = critic(x)
    slope = torch.autograd.grad(outputs=score, inputs=x, grad_outputs=torch.ones_like(score), create_graph=True)[0]
    penalty = ((slope.flatten(1).norm(2, dim=1) - 1) ** 2).mean()
    penalty.backward()
    show([penalty, critic[0].weight.grad])


def activation_checkpoint() -> None:
    block, x = filled(nn.Sequential(nn.Linear(3, 3), nn.GELU())), leaf(2, 3)
    y = torch.utils.checkpoint.checkpoint(block, x.sin(), use_reentrant=False)
    F.mse_loss(y, data(2, 3)).backward()
    show([x.grad, block[0].weight.grad, wait(y.sum().item())])


def late_hooks() -> None:
    x = leaf(4)
    hidden = x.exp()
    part = hidden[:2]
    loss = (hidden * hidden).sum() + part.sum()
    hidden.retain_grad()
    part.register_hook(lambda grad: grad * 5)
    loss.backward()
    show([hidden.grad, x.grad])


def writes_that_eager_mode_allows() -> None:
    x, shift = leaf(3), data(3)
    doubled, loss = compiled(lambda t: [t * 2, ((t * 2 + shift).exp() * shift.clone()).sum()])(x)
    shift.zero_()
    doubled.detach().zero_()
    loss.backward()
    show(x.grad)


def independent_losses() -> None:
    a, b = leaf(3), leaf(2)
    first, second = compiled(lambda: [a.sin().sum(), (b.exp() * a.detach().sum()).sum()])()
    second.backward()
    b.detach().zero_()
    first.backward()
    show([a.grad, b.grad])
    refuses(lambda: first.backward())


def freezing_in_the_middle() -> None:
    w, x = leaf(3), leaf(3)
    before = (w * x).sum()
    w.requires_grad_(False)
    after = (w * x.exp()).sum()
    w.requires_grad = True
    (before + after).backward()
    show([w.grad, x.grad])
