"""Mixed precision. The device is named by a tensor, so that the ports run on any."""

from math import inf, nan

import torch
import torch.nn.functional as F
from support import compiled, data, filled, ints, refuses, show, wait
from torch import Tensor, nn, optim


def skipped_steps() -> None:
    makers = [
        lambda p: optim.SGD(p, lr=0.1),
        lambda p: optim.SGD(p, lr=0.1, momentum=0.9, dampening=0.5),
        lambda p: optim.Adam(p, lr=0.1, amsgrad=True),
        lambda p: optim.AdamW(p, lr=0.1),
        lambda p: optim.NAdam(p, lr=0.1),
        lambda p: optim.RAdam(p, lr=0.1),
        lambda p: optim.Adamax(p, lr=0.1),
        lambda p: optim.RMSprop(p, momentum=0.5),
        lambda p: optim.Adagrad(p, lr=0.1, lr_decay=0.5),
        lambda p: optim.Adadelta(p),
    ]
    for make in makers:
        w = nn.Parameter(data(3))
        optimizer, scaler = make([w]), torch.amp.GradScaler("cpu", init_scale=256, growth_interval=2)

        def train(factor: Tensor) -> None:
            optimizer.zero_grad()  # noqa: B023
            scaler.scale((w * w * factor).sum()).backward()  # noqa: B023
            scaler.step(optimizer)  # noqa: B023
            scaler.update()  # noqa: B023

        step = compiled(train)
        for factor in [inf, 1.5, 2.5, nan, inf, 0.5, 1.5, 0.5, 2.5, 1.5]:
            step(torch.full([3], factor))
        show([w, wait(scaler.get_scale())])
        if make is makers[1]:
            show(optimizer.state[w]["momentum_buffer"])
        else:
            show(optimizer.state_dict()["state"])
        resumed = make([w])
        resumed.load_state_dict(optimizer.state_dict())
        resumed.step()
        show(w)


def parameters_that_sit_out_a_step() -> None:
    a, b = nn.Parameter(data(2)), nn.Parameter(data(3))
    optimizer, scaler = optim.Adam([a, b], lr=0.1), torch.amp.GradScaler("cpu")
    for used, factor in [([a, b], 1.5), ([a], 1.5), ([b], inf), ([a, b], 0.5), ([b], 0.5)]:
        optimizer.zero_grad()
        scaler.scale(torch.cat(used).square().sum() * factor).backward()
        scaler.unscale_(optimizer)
        refuses(lambda: scaler.unscale_(optimizer))
        scaler.step(optimizer)
        refuses(lambda: scaler.step(optimizer))
        scaler.update()
    show([a, b, optimizer.state_dict()["state"]])


def training_under_autocast() -> None:
    model = filled(nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.GELU(), nn.Flatten(), nn.Linear(9, 3)))
    optimizer, scaler = optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu", init_scale=2**20)

    def train(x: Tensor) -> None:
        with torch.autocast(device_type=str(x.device), dtype=torch.float16):
            logits = model(x)
            loss = F.cross_entropy(logits, ints([0, 2, 1, 1]))
            with torch.autocast(str(x.device), enabled=False):
                show((x @ x.mT).dtype)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        show([logits, loss])

    step = compiled(train)
    for _ in range(7):
        step(data(4, 2, 4))
    show([model[4].weight, model[4].weight.grad.dtype, wait(scaler.get_scale())])


def autocast_on_cpu() -> None:
    x = data(2, 4)
    with torch.cpu.amp.autocast():
        y = x @ x.t()
        show([y, torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"), y + 1, y + x[:, :2]])
        show([F.mse_loss(y, x[:, :2]), torch.cat([y, x[:, :2]]), x.double() @ x.double().t(), y.relu()])
        show(
            [filled(nn.MultiheadAttention(4, 2))(x, x, x)[0], torch.addmm(y, x, x.t()), torch.bmm(x[None], x.t()[None])]
        )
        show([y.softmax(0).dtype, y.sum().dtype, F.layer_norm(y, [2], x[0, :2]).dtype, y.exp().dtype])
    with torch.cpu.amp.autocast(False):
        show((x @ x.t()).dtype)
