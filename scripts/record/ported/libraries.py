"""Complex numbers, dtypes, the rarer optimizers, weight averages, parametrizations and lazy modules."""

from typing import Any

import torch
from support import compiled, data, filled, ints, leaf, refuses, show, wait
from torch import Tensor, nn


def rotary_embeddings_in_complex_numbers() -> None:
    x = leaf(2, 3, 4)
    turns = torch.polar(torch.ones(3, 2), data(3, 2))
    pairs = torch.view_as_complex(x.reshape(2, 3, 2, 2))
    rotated = torch.view_as_real(pairs * turns).flatten(2)
    (rotated * data(2, 3, 4)).sum().backward()
    show(
        [
            turns,
            rotated,
            x.grad,
            turns.real,
            turns.imag,
            turns.conj() @ turns.T,
            turns.dtype,
        ]
    )


def spectral_layer_with_complex_weights() -> None:
    weight = nn.Parameter(torch.complex(data(2, 3), data(3, 2).T))
    optimizer = torch.optim.Adam([weight], lr=0.1)

    def train(x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(x)
        kept = torch.zeros(2, 5, dtype=torch.complex64)
        kept[:, :3] = spectrum[:, :3] * weight
        loss = (torch.fft.irfft(kept, n=8) - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    step = compiled(train)
    for _ in range(3):
        show([step(data(2, 8)), weight, weight.grad])
    frames = torch.stft(data(40), 8, window=torch.hann_window(8), return_complex=True)
    show(
        [
            frames,
            torch.istft(frames, 8, window=torch.hann_window(8)),
            torch.fft.fft2(data(2, 2)),
        ]
    )


def views_as_other_dtypes() -> None:
    x = torch.cat([data(4) * 100, data(2) * 1e-6, torch.tensor([-0.0, torch.inf])])
    for floats in [x, x.half(), x.bfloat16()]:
        for dtype in [torch.uint8, torch.int16, torch.int32]:
            show([floats.view(dtype), floats.view(dtype).view(floats.dtype)])
    show([x.view(torch.int64).view(torch.int16), ints([-2, 258]).view(torch.int8)])
    refuses(lambda: x[:3].view(torch.int64))


def default_dtype() -> None:
    torch.set_default_dtype(torch.float64)
    made = [
        torch.zeros(1),
        torch.tensor([0.1]),
        ints([1]) / 3,
        ints([2]).sqrt(),
        ints([1]) * 0.1,
    ]
    made.append(
        [
            torch.linspace(0, 1, 3),
            torch.arange(0, 1, 0.4),
            torch.eye(1),
            torch.full([1], 0.1),
        ]
    )
    kinds = [
        torch.get_default_dtype(),
        nn.Linear(2, 2).weight.dtype,
        torch.randn(1).dtype,
    ]
    torch.set_default_dtype(torch.float32)
    show([made, kinds, ints([1]) / 3])
    refuses(lambda: torch.set_default_dtype(torch.int32))


def batched_gradients() -> None:
    x = leaf(3)
    y = (x * x.sum()).sin()
    rows = torch.autograd.grad(
        y, x, torch.eye(3), is_grads_batched=True, create_graph=True
    )[0]
    show([rows, torch.autograd.grad(rows.square().sum(), x)])


def rarer_optimizers() -> None:
    def train(make: Any) -> None:
        model = filled(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)))
        optimizer = make(model.parameters())

        def one_step() -> None:
            optimizer.zero_grad()
            (model(data(5, 3)) - data(5, 2)).square().mean().backward()
            optimizer.step()

        step = compiled(one_step)
        for _ in range(6):
            step()
        show(model.state_dict())

    train(
        lambda params: torch.optim.ASGD(
            params, lr=0.2, lambd=0.1, t0=2, weight_decay=0.1
        )
    )
    train(lambda params: torch.optim.Rprop(params, lr=0.1))
    train(lambda params: torch.optim.Adafactor(params, lr=0.6, weight_decay=0.1))
    table = filled(nn.Embedding(4, 2, sparse=True))
    sparse = torch.optim.SparseAdam(list(table.parameters()), lr=0.1)
    for rows in [[0, 1], [1, 1], [2, 0]]:
        sparse.zero_grad()
        table(ints(rows)).square().sum().backward()
        sparse.step()
    show(table.weight)


def muon_rounds_as_under_autocast() -> None:
    for settings in [
        {"lr": 0.02},
        {
            "lr": 0.02,
            "nesterov": False,
            "adjust_lr_fn": "match_rms_adamw",
            "ns_steps": 3,
        },
    ]:
        tall, wide = leaf(5, 3), leaf(3, 4)
        optimizer = torch.optim.Muon([tall, wide], **settings)
        for _ in range(3):
            optimizer.zero_grad()
            ((tall @ wide) - data(5, 4)).square().sum().backward()
            optimizer.step()
        show([tall, wide])
    refuses(lambda: torch.optim.Muon([leaf(3)]))


def lbfgs() -> None:
    def minimize(settings: Any) -> None:
        x = (data(4) * 0.5).double().requires_grad_()
        optimizer = torch.optim.LBFGS([x], **settings)

        def rosenbrock() -> Tensor:
            optimizer.zero_grad()
            loss = ((x[1:] - x[:-1] ** 2) ** 2 * 5 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            return loss

        closure = compiled(rosenbrock)
        for _ in range(3):
            show(
                [
                    wait(optimizer.step(closure)),
                    x,
                    optimizer.state_dict()["state"][0]["func_evals"],
                ]
            )

    for settings in [
        {"lr": 0.3, "max_iter": 4, "history_size": 3},
        {"max_iter": 5, "line_search_fn": "strong_wolfe"},
    ]:
        wait(minimize(settings))


def weight_averages() -> None:
    swa = torch.optim.swa_utils
    model = filled(nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    scheduler = swa.SWALR(optimizer, swa_lr=0.05, anneal_epochs=3)
    plain, moving = (
        swa.AveragedModel(model),
        swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.7)),
    )
    for _ in range(5):
        optimizer.zero_grad()
        (model(data(4, 3)) - data(4, 2)).square().mean().backward()
        optimizer.step()
        scheduler.step()
        plain.update_parameters(model)
        moving.update_parameters(model)
        show(scheduler.get_last_lr())
    swa.update_bn([data(4, 3), data(5, 3)], plain)
    show([plain.state_dict(), moving.state_dict(), moving(data(2, 3))])


def parametrizations() -> None:
    class Symmetric(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return x.triu() + x.triu(1).T

        def right_inverse(self, value: Tensor) -> Tensor:
            return value.triu()

    P = nn.utils.parametrize
    layer = P.register_parametrization(filled(nn.Linear(3, 3)), "weight", Symmetric())
    with P.cached():
        layer(data(2, 3)).square().sum().backward()
        show(layer.weight is layer.weight)
    show(
        [
            layer.state_dict(),
            layer.weight,
            layer.parametrizations.weight.original.grad,
            P.is_parametrized(layer),
        ]
    )
    layer.weight = data(3, 3)
    show(
        [
            layer.weight,
            P.remove_parametrizations(layer, "weight").state_dict(),
            P.is_parametrized(layer),
        ]
    )
    refuses(lambda: P.register_parametrization(layer, "weight", nn.Flatten(0)))

    built_in = nn.utils.parametrizations
    normed = built_in.weight_norm(filled(nn.Conv1d(2, 3, 2)))
    show([normed.state_dict(), filled(normed).weight])
    show(built_in.spectral_norm(filled(nn.Linear(3, 2)), n_power_iterations=30).weight)
    for name in ["matrix_exp", "cayley", "householder"]:
        square = built_in.orthogonal(filled(nn.Linear(3, 3)), orthogonal_map=name)
        show(square.weight)
        square.parametrizations.weight.original.data.add_(data(3, 3).tril(-1))
        show(square.weight)
    show(built_in.orthogonal(filled(nn.Linear(4, 2))).weight)
    show(built_in.orthogonal(filled(nn.Linear(2, 4)), use_trivialization=False).weight)


def lazy_modules() -> None:
    def make() -> Any:
        return nn.Sequential(
            nn.LazyConv2d(4, 2, groups=2),
            nn.LazyBatchNorm2d(),
            nn.LazyConvTranspose2d(2, 2),
            nn.Flatten(),
            nn.LazyLinear(3),
        )

    model, other = make(), make()
    before = list(model.parameters())
    model(data(2, 2, 3, 3))
    show(
        [
            filled(model)(data(2, 2, 3, 3)),
            before[0] is model[0].weight,
            model[4].in_features,
            list(model.state_dict()),
        ]
    )
    norm = nn.LazyInstanceNorm1d()
    show([norm(data(2, 3, 4)), norm.state_dict()])
    other.load_state_dict(model.state_dict())
    show([other(data(2, 2, 3, 3)), other[4].weight])
