# The training loop of the zoo's examples.
from collections.abc import Callable

import torch
from brazier import playground as play


def train(
    model: torch.nn.Module,
    loss_of_batch: Callable[[], torch.Tensor],
    steps: int,
) -> None:
    """Trains with AdamW, plots the loss, and leaves the model in eval mode."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(steps):
        loss = loss_of_batch()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        play.plot("Loss", step, loss.item(), x_label="step")
        play.progress(step + 1, steps)
    model.eval()
