# Pictures and files
#
# Find the edges in an image with a convolution, show images and heat
# maps, and save tensors into the project. Drop a photo onto the page.
import os

import torch
import torch.nn.functional as F
from brazier import playground as play

side = play.by_size(tiny=16, small=192, large=384)


def rings() -> torch.Tensor:
    """For when there is no photo."""
    axis = torch.linspace(-1, 1, side) ** 2
    radius = (axis[:, None] + axis).sqrt()
    frequencies = torch.tensor([9, 13, 17]).view(3, 1, 1)
    return ((radius * frequencies).sin() > 0).float()


# The project is the current folder, for open() and everything else.
kinds = (".png", ".jpg", ".jpeg", ".webp")
photos = [name for name in os.listdir() if name.lower().endswith(kinds)]
image = play.read_image(photos[0], (side, side)) if photos else rings()
image = image.to(play.current_device())
play.image("Input", image)

# Sobel's filter and its transpose measure the slope along each axis.
sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]).to(image)
filters = torch.stack([sobel, sobel.T])[:, None]
slopes = F.conv2d(image.mean(0)[None, None], filters)
edges = slopes.square().sum((0, 1)).sqrt()
play.heatmap("Edges", edges)

# It outlasts the run, and the Files panel offers it for download.
torch.save({"edges": edges.cpu()}, "edges.pt")
print("The project now has", sorted(os.listdir()))
