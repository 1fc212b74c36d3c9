# A frozen ResNet block
#
# For inference, jit.freeze folds each batch norm into its convolution,
# and fuses the bias, the residual and the ReLU into the same kernel.
#
# After the run, the Profile panel has each variant's kernels.
import torch
from brazier import playground as play
from torch import Tensor, nn

torch.manual_seed(0)
torch.set_default_device(play.current_device())
channels, side, batch = play.by_size(
    tiny=(4, 6, 1), small=(64, 56, 1), large=(64, 56, 8)
)


class Bottleneck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(4 * channels, channels, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.conv3 = nn.Conv2d(channels, 4 * channels, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        y = self.bn2(self.conv2(y)).relu()
        return (self.bn3(self.conv3(y)) + x).relu()


block = Bottleneck().requires_grad_(False)
x = torch.randn(batch, 4 * channels, side, side)
# One batch in training mode gives the norms statistics to fold.
block(x)
block.eval()

traced = torch.jit.trace(block, x)
frozen = torch.jit.freeze(traced)
print(f"Before:\n{traced.code}\nAfter:\n{frozen.code}")

play.benchmark(
    "Bottleneck block",
    {"eager": block, "frozen": frozen},
    inputs=lambda _: [x],
    tolerance=0.01,
)
