# ResNet
#
# Train a small ResNet on handwritten digits.
import torch
from brazier import playground as play
from shared.training import train
from transformers import ResNetConfig, ResNetForImageClassification

torch.manual_seed(0)
torch.set_default_device(device := play.current_device())
batch, depths, widths, steps = play.by_size(
    tiny=(2, [1], [16], 1),
    small=(16, [1, 1], [16, 32], 150),
    large=(64, [2, 2], [32, 64], 150),
)
digits, labels = (each.to(device) for each in play.mnist())
images = digits.unsqueeze(1) / 255

config = ResNetConfig(
    num_channels=1,
    num_labels=10,
    layer_type="basic",
    embedding_size=16,
    depths=depths,
    hidden_sizes=widths,
)
model = ResNetForImageClassification(config)


def loss_of_batch() -> torch.Tensor:
    rows = torch.randint(6000, (batch,))
    return model(images[rows], labels=labels[rows]).loss


train(model, loss_of_batch, steps)

held_out = slice(6000, 6000 + 8 * batch)
with torch.no_grad():
    right = model(images[held_out]).logits.argmax(1) == labels[held_out]
print("accuracy on unseen digits:", right.float().mean().item())
