# Int8 quantization
#
# Train a network on digits, calibrate it, and convert it to int8. See
# what that saves in size and time, and what error it adds.
#
# MNIST is by Yann LeCun and Corinna Cortes, from NIST's data, under
# CC BY-SA 3.0: https://creativecommons.org/licenses/by-sa/3.0/
import torch
import torch.nn.functional as F
from brazier import playground as play
from torch import nn
from torch.ao.quantization import get_default_qconfig_mapping
from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

torch.manual_seed(0)
device = play.current_device()
width, steps, test_size = play.by_size(
    tiny=(2, 1, 8), small=(32, 60, 500), large=(32, 180, 1000)
)

images, labels = (each.to(device) for each in play.mnist())
pixels = images.unsqueeze(1) / 255
test_x, test_y = pixels[-test_size:], labels[-test_size:]


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    )


model = nn.Sequential(
    convolution(1, width),
    convolution(width, 2 * width),
    nn.Flatten(),
    nn.Linear(2 * width * 49, 8 * width),
    nn.ReLU(),
    nn.Linear(8 * width, 10),
).to(device)

optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
for step in range(steps):
    rows = slice(32 * step, 32 * step + 32)
    loss = F.cross_entropy(model(pixels[rows]), labels[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    play.progress(step + 1, steps, f"loss {loss.item():.2f}")
model.eval().requires_grad_(False)

samples, x = pixels[:64], test_x[:64]
# Observers watch the input of each layer...
prepared = prepare_fx(model, get_default_qconfig_mapping("x86"), (samples,))
# ...while typical data goes through...
prepared(samples)
# ...and then choose the range that its 8-bit values will cover.
quantized = convert_fx(prepared)

# It is timed against a frozen float32 copy, which is fused as well.
frozen = torch.jit.freeze(torch.jit.trace(model, x))
variants = {"float32": frozen, "int8": quantized}
play.benchmark("Digits", variants, inputs=lambda _: [x], tolerance=0.1)

error = (quantized(x) - frozen(x)).norm() / frozen(x).norm()
print(f"The logits differ by {error.item():.2%}")
for name, run in {"float32": model, "int8": quantized}.items():
    size = sum(each.nbytes for each in run.state_dict().values())
    right = (run(test_x).argmax(1) == test_y).float().mean().item()
    print(f"{name}: {size / 1000:.1f} kB, {right:.1%} right")
