# Tensors and gradients
#
# PyTorch as you know it: making, indexing and reading tensors, and
# fitting a curve with autograd.
import torch
from brazier import playground as play

# "cuda" is WebGPU. As in PyTorch, tensors start on the CPU.
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")

a = torch.arange(6.0).view(2, 3)
print(a)

# After a run, each line shows the shape that it produced.
gram = a @ a.T + 1
print(gram[:, -1])
print("The sum is", gram.sum().item())

# Fit a cubic to a sine by gradient descent.
x = torch.linspace(-3, 3, 60)
powers = torch.stack([x**0, x, x**2, x**3], dim=1)
weights = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.Adam([weights], lr=0.03)

for step in range(play.by_size(tiny=5, small=200, large=200)):
    loss = (powers @ weights - x.sin()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    # A chart takes tensors, and reads them without holding up the loop.
    play.plot("Loss", step, loss, x_label="step", log_y=True)

print(weights)
play.plot("Fit", x, {"sine": x.sin(), "cubic": powers @ weights})
