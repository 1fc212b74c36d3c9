import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils

OPTIMIZERS = """
SGD(p, lr=0.1)
SGD(p, 0.1, 0.9, weight_decay=0.01, nesterov=True)
Adam(p, lr=torch.tensor(0.01), betas=[0.5, 0.9], amsgrad=True)
AdamW([{"params": p[:1], "weight_decay": 0.5, "name": object()}, {"params": p[1:], "lr": 0.1}], fused=True)
RMSprop(p, momentum=0.5, centered=True)
Adagrad(p)
Adadelta(p)
Adamax(p)
NAdam(p)
RAdam(p)
ASGD(p)
Rprop(p)
Adafactor(p)
LBFGS(p, lr=0.5, max_iter=3)
LBFGS(p, max_iter=4, line_search_fn="strong_wolfe")
"""

SCHEDULERS = """
LambdaLR(o, lambda epoch: 0.9**epoch)
MultiplicativeLR(o, lambda epoch: 0.9)
StepLR(o, 3, 0.5)
MultiStepLR(o, [2, 2, 5])
ConstantLR(o, total_iters=3)
LinearLR(o, 0.1, total_iters=4)
ExponentialLR(o, 0.8)
PolynomialLR(o, 6, 2)
CosineAnnealingLR(o, 4, 0.01)
CosineAnnealingWarmRestarts(o, 2, 2)
CyclicLR(o, 0.01, 0.2, 2, 3, mode="triangular2")
OneCycleLR(o, 0.5, total_steps=12)
OneCycleLR(o, 0.5, epochs=3, steps_per_epoch=4, three_phase=True, anneal_strategy="linear")
SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 6)], [3])
ChainedScheduler([ConstantLR(o, 0.5, 2), ExponentialLR(o, 0.9)])
ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=0.002)
SWALR(o, 0.01, 4)
"""


def problem(device="cpu"):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(device)
    return model, torch.randn(8, 3).to(device), torch.randn(8, 1).to(device)


def train(model, x, y, optimizer, steps=3):
    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(steps)]


@pytest.mark.parametrize("source", OPTIMIZERS.strip().splitlines())
def test_optimizer(source, like_pytorch):
    model, x, y = problem()
    optimizer = eval(source, vars(optim) | {"p": list(model.parameters()), "torch": torch})
    like_pytorch(train(model, x, y, optimizer), model.state_dict(), tolerance=1e-3)
    if "LBFGS" not in source:
        like_pytorch(dict(sorted(optimizer.state[model[0].bias].items())))
    twin = copy.deepcopy(model)
    resumed = eval(source, vars(optim) | {"p": list(twin.parameters()), "torch": torch})
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert train(twin, x, y, resumed) == pytest.approx(train(model, x, y, optimizer), rel=1e-5)


@pytest.mark.parametrize("source", SCHEDULERS.strip().splitlines())
def test_scheduler(source, like_pytorch):
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], 0.1, 0.9)
    scheduler, seen = eval(source, vars(lr_scheduler) | vars(swa_utils) | {"o": optimizer}), []
    for _ in range(11):
        seen.append([float(optimizer.param_groups[0][name]) * 1000 for name in ("lr", "momentum")])
        optimizer.step()
        scheduler.step(*[1.0] * ("Plateau" in source))
        scheduler.load_state_dict(scheduler.state_dict())
        assert scheduler.get_last_lr() == [optimizer.param_groups[0]["lr"]]
    like_pytorch(seen)


class Lion(optim.Optimizer):
    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                average = self.state[p].setdefault("average", torch.zeros_like(p))
                p.data.add_(average.lerp(p.grad, 0.1).sign_(), alpha=-group["lr"])
                average.mul_(0.99).add_(p.grad, alpha=0.01)
        return loss


def test_own_optimizer(device, like_pytorch):
    model, x, y = problem(device)
    optimizer, steps = Lion(model.parameters()), []
    optimizer.register_step_post_hook(lambda *_: steps.append(1))
    like_pytorch(train(model, x, y, optimizer), optimizer.state_dict(), steps, repr(optimizer))


def test_state_can_be_changed(like_pytorch):
    model, x, y = problem()
    optimizer = optim.Adam(model[0].parameters())
    train(model, x, y, optimizer)
    kept = optimizer.state[model[0].bias]
    kept["exp_avg"] = torch.ones(4)
    del optimizer.state[model[0].weight]
    optimizer.add_param_group({"params": model[2].parameters(), "lr": 0.1})
    like_pytorch(train(model, x, y, optimizer), kept["step"], kept["exp_avg"])


def test_bad_settings():
    with pytest.raises(ValueError, match=r"lr|learning rate"):
        optim.Adam([torch.zeros(1, requires_grad=True)], lr=-1)
    with pytest.raises(ValueError, match="empty parameter list"):
        optim.SGD([], 0.1)


@pytest.mark.parametrize("kind", ["AdamW", "Lion"])
def test_scaled_and_clipped_step(kind, device, maybe_compile, like_pytorch):
    model, x, y = problem(device)
    optimizer = {"AdamW": optim.AdamW, "Lion": Lion}[kind](model.parameters(), 0.01)
    scaler, run, seen = torch.amp.GradScaler(device, growth_interval=2), maybe_compile(model), []
    for step in range(6):
        loss = F.mse_loss(run(x), y) * (float("inf") if step == 2 else 1)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=True)
        seen.append([loss, scaler.get_scale(), norm.isfinite() and norm])
    like_pytorch(seen, model.state_dict(), scaler.state_dict(), tolerance=1e-3)


def test_autocast(like_pytorch):
    model, x, y = problem()
    with torch.autocast("cpu"):
        output = model(x)
        with torch.autocast("cpu", enabled=False):
            exact = model(x)
        loss = F.mse_loss(output, y)
    loss.backward()
    like_pytorch(output, exact, loss, model[0].weight.grad, model(x).dtype, tolerance=3e-2)


def test_checkpoint_file(like_pytorch):
    model, x, y = problem()
    optimizer, file = optim.AdamW(model.parameters()), io.BytesIO()
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5))
    for _ in range(3):
        train(model, x, y, optimizer)
        average.update_parameters(model)
    torch.save({"optimizer": optimizer.state_dict(), "average": average.state_dict()}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    like_pytorch(loaded["average"], loaded["optimizer"]["state"][0], sorted(loaded["optimizer"]["param_groups"][0]))


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_sparse_adam_moves_the_rows_that_were_looked_up(like_pytorch, device, maybe_compile, kind, set_to_none):
    table = getattr(torch.nn, kind)(6, 2, padding_idx=-1, sparse=True).to(device)
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.1)
    loss = maybe_compile(lambda rows, scale: table(rows).sum() * scale)

    def backward(rows, scale):
        loss(torch.tensor([rows], device=device), scale).backward()

    backward([0, 1, 2, 3, 4, 5], 1.0)
    optimizer.step()
    # Neither a gradient that is dropped nor a lookup with no backward pass counts.
    backward([4], 0.0)
    optimizer.zero_grad(set_to_none)
    loss(torch.tensor([[3]], device=device), 1.0)
    backward([0, 5], 0.0)
    backward([1], 1.0)
    grad = table.weight.grad.to_dense()
    like_pytorch(grad == 0, grad.sign(), grad.count_nonzero())
    for _ in range(2):
        optimizer.step()
        like_pytorch(table.weight, optimizer.state[table.weight]["exp_avg"])
