# Handwritten digits
#
# Train a small convolutional network on MNIST, and watch it sort digits
# that it has never seen. Its mistakes are red.
#
# MNIST is by Yann LeCun and Corinna Cortes, from NIST's data, under
# CC BY-SA 3.0: https://creativecommons.org/licenses/by-sa/3.0/
import torch
import torch.nn.functional as F
from brazier import playground as play
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

device = play.current_device()
torch.manual_seed(0)

train_size, test_size, epochs = play.by_size(
    tiny=(128, 40, 1), small=(6000, 1000, 3), large=(6000, 1000, 6)
)

# ---- The data ----

images, labels = play.mnist()
pixels = images[:, None] / 255
train_set = TensorDataset(pixels[:train_size], labels[:train_size])
loader = DataLoader(train_set, batch_size=64, shuffle=True)
test_x = pixels[-test_size:].to(device)
test_y = labels[-test_size:].to(device)

# ---- The model ----


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3, padding=1)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1)
        self.head = nn.Linear(16 * 7 * 7, 10)

    def forward(self, x: Tensor) -> Tensor:
        # Each pool halves the image: 28 x 28, 14 x 14, then 7 x 7.
        x = F.max_pool2d(self.conv1(x).relu(), 2)
        x = F.max_pool2d(self.conv2(x).relu(), 2)
        return self.head(x.flatten(1))


net = Net().to(device)
model = torch.compile(net)
optimizer = torch.optim.Adam(net.parameters(), lr=3e-3)
print(net)

# ---- Looking at its predictions ----


def draw(guesses: Tensor) -> Tensor:
    """Row d of the picture holds test digits that the model calls d."""
    called = guesses == torch.arange(10, device=device)[:, None]
    found, picked = called.float().sort(descending=True, stable=True)
    shown, chosen = found[:, :24], picked[:, :24]
    right = (guesses == test_y)[chosen] * shown
    # Red is always on; green and blue only where the guess is right.
    tint = torch.stack([shown, right, right])
    tiles = test_x[chosen, 0] * tint[..., None, None]
    return tiles.transpose(2, 3).reshape(3, 10 * 28, -1)


@torch.no_grad()
def evaluate(step: int) -> float:
    guesses = net(test_x).argmax(1)
    play.image("What it calls 0 to 9, row by row", draw(guesses))
    accuracy = 100 * (guesses == test_y).float().mean().item()
    play.plot("Test accuracy", step, accuracy, x_label="step", y_label="%")
    return accuracy


# ---- Training ----

step = 0
for epoch in range(1, epochs + 1):
    for x, y in loader:
        if step % 20 == 0:
            evaluate(step)
        loss = F.cross_entropy(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        play.plot("Loss", step, loss, x_label="step")
        play.progress(step, epochs * len(loader), f"epoch {epoch}")
    print(f"epoch {epoch}: {evaluate(step):.1f}% right")
