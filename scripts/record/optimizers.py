"""Records PyTorch's optimizers and schedulers for engine/torch/optim's tests. Usage: python scripts/record/optimizers.py"""

import gzip
import json
from pathlib import Path
from typing import Any

import torch
from torch import optim

OUTPUT = Path(__file__).parents[2] / "engine/torch/optim/testing/recorded.json.gz"
Json = Any
START = [0.5, -1.25, 2.0]

OPTIMIZERS: list[tuple[str, Json]] = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.1, "betas": [0.8, 0.5], "amsgrad": True}),
    ("AdamW", {"lr": 0.1}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1, "betas": [0.9, 0.9], "eps": 0.01, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.1, "weight_decay": 0.1}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"weight_decay": 0.1}),
]

SCHEDULERS: list[tuple[str, Json]] = [
    ("StepLR", {"step_size": 3}),
    ("MultiStepLR", {"milestones": [2, 5, 5], "gamma": 0.5}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("ConstantLR", {}),
    ("LinearLR", {"start_factor": 0.2, "end_factor": 0.8}),
    ("PolynomialLR", {"total_iters": 7, "power": 2.0}),
    ("CosineAnnealingLR", {"T_max": 4, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2}),
    ("OneCycleLR", {"max_lr": 1.0, "total_steps": 13}),
    ("OneCycleLR", {"max_lr": 1.0, "epochs": 2, "steps_per_epoch": 7, "three_phase": True, "anneal_strategy": "linear"}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": 0.5, "step_size_up": 2, "step_size_down": 3, "mode": "triangular2"}),
    ("ReduceLROnPlateau", {"patience": 1, "cooldown": 2, "min_lr": 0.002}),
]


def optimize(name: str, settings: Json) -> Json:
    """Ten steps on the sum of sines of two parameters; the second one joins at step 3."""
    parameters = [torch.tensor(START, requires_grad=True) for _ in range(2)]
    optimizer = getattr(optim, name)(parameters, **settings)
    for step in range(10):
        optimizer.zero_grad()
        for parameter in parameters[: 1 if step < 3 else 2]:
            (parameter + step).sin().sum().backward()
        optimizer.step()
    keys = sorted(optimizer.state_dict()["state"].get(0, {}))
    return {"name": name, "settings": settings, "ends": [p.tolist() for p in parameters], "keys": keys}


def schedule(name: str, settings: Json) -> Json:
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1, momentum=0.9)
    scheduler = getattr(optim.lr_scheduler, name)(optimizer, **settings)
    history = []
    for _ in range(12):
        history.append([optimizer.param_groups[0][key] for key in ("lr", "momentum")])
        optimizer.step()
        scheduler.step(*([1.0] if name == "ReduceLROnPlateau" else []))
    return {"name": name, "settings": settings, "history": history}


if __name__ == "__main__":
    recorded = {
        "start": START,
        "optimizers": [optimize(*case) for case in OPTIMIZERS],
        "schedulers": [schedule(*case) for case in SCHEDULERS],
    }
    OUTPUT.write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))
