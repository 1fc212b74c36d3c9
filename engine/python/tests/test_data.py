import gzip
import random
import struct
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import distributions
from torch.utils import data
from torchvision import transforms
from torchvision.transforms import v2

Item = namedtuple("Item", "x name")


class Mixed(data.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        noise = torch.rand(1), random.random() if data.get_worker_info() else 0.5
        return {"item": Item(np.full(2, index), f"#{index}"), "label": index, "noise": noise}


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return iter(range(worker.id, 7, worker.num_workers) if worker else range(7))


LOADERS = """
DataLoader(rows, 4, shuffle=True)
DataLoader(rows, 4, shuffle=True, drop_last=True, generator=torch.Generator().manual_seed(1))
DataLoader(random_split(rows, [0.75, 0.25])[0], 3, shuffle=True)
DataLoader(rows + rows, 8, sampler=SubsetRandomSampler(range(5, 15)), collate_fn=len)
DataLoader(rows, 5, sampler=WeightedRandomSampler(range(10), 7))
DataLoader(rows, batch_sampler=BatchSampler(RandomSampler(rows, True, 40), 20, False))
DataLoader(rows, 4, sampler=DistributedSampler(rows, 3, 1))
DataLoader(Mixed(), 2)
DataLoader(Mixed(), None)
DataLoader(Mixed(), 2, shuffle=True, num_workers=2, pin_memory=True)
DataLoader(Stream(), 3)
DataLoader(Stream(), 2, num_workers=2)
"""

TRANSFORMS = """
Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4)) # tensors
RandomErasing(1) # tensors
Resize(6)
Resize((12, 5), InterpolationMode.BICUBIC)
CenterCrop((5, 14))
RandomCrop(8, padding=4, padding_mode="reflect")
RandomResizedCrop(4)
Pad((1, 2), fill=1)
Compose([RandomHorizontalFlip(), RandomVerticalFlip(), RandomGrayscale(0.5), RandomApply([Grayscale(3)])])
RandomRotation(30)
RandomAffine(20, (0.1, 0.2), (0.8, 1.2), 10, InterpolationMode.NEAREST)
ColorJitter(0.4, 0.4, 0.4, 0.2)
"""

DISTRIBUTIONS = """
Normal(x, x.exp())
LogNormal(x, 0.5)
Laplace(0, x.exp())
Uniform(x, x + 2)
Exponential(x.exp())
Bernoulli(logits=x)
Categorical(x.softmax(-1))
Categorical(logits=x[0])
OneHotCategorical(logits=x)
Independent(Normal(x, 1), 1)
MultivariateNormal(x, x.T @ x + torch.eye(3))
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", LOADERS.strip().splitlines())
def test_loader(source, like_pytorch):
    loader = eval(source, vars(data) | globals() | {"rows": data.TensorDataset(torch.arange(10), torch.eye(10))})
    like_pytorch(list(loader), next(iter(loader)), torch.rand(1), "Stream" in source or len(loader))


@pytest.mark.parametrize("source", TRANSFORMS.strip().splitlines())
def test_transform(source, like_pytorch):
    step, pixels = eval(source, vars(transforms)), torch.rand(3, 9, 11)
    like_pytorch([step(pixels) for _ in range(3)], tolerance=1e-3)
    if "# tensors" not in source:
        whole = transforms.Compose([transforms.ToPILImage(), step, transforms.ToTensor()])
        like_pytorch([whole(pixels) for _ in range(3)])


def test_mnist(like_pytorch):
    folder = Path("MNIST/raw")
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        for name, values in (
            ("images-idx3", torch.randint(256, (6, 28, 28))),
            ("labels-idx1", torch.randint(10, (6,))),
        ):
            header = struct.pack(f">I{values.ndim}I", 0x800 + values.ndim, *values.shape)
            (folder / f"{split}-{name}-ubyte").write_bytes(header + values.byte().numpy().tobytes())
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    newer = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    for transform in (steps, newer, np.array):
        digits = torchvision.datasets.MNIST(".", train=False, transform=transform, download=True)
        like_pytorch(next(iter(data.DataLoader(digits, 4, shuffle=True))), digits.classes, digits.targets)
    with pytest.raises(RuntimeError, match="not found"):
        torchvision.datasets.FashionMNIST(".")


@pytest.mark.brazier
def test_damaged_mnist_names_its_file():
    Path("MNIST/raw").mkdir(parents=True)
    Path("MNIST/raw/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"<html>"))
    with pytest.raises(RuntimeError, match=r"train-images-idx3-ubyte .* is not an IDX file"):
        torchvision.datasets.MNIST(".")


def test_images(like_pytorch):
    batch = torch.randn(5, 1, 4, 3)
    like_pytorch(torchvision.utils.make_grid(batch, 3, 1, pad_value=0.5), torchvision.utils.make_grid(batch[0]))
    for name in ("b/grid.png", "a/grid.bmp"):
        Path(name).parent.mkdir()
        torchvision.utils.save_image(batch, name, nrow=2, normalize=True)
    folder = torchvision.datasets.ImageFolder(".", transforms.PILToTensor())
    fake = torchvision.datasets.FakeData(3, (3, 4, 4), transform=transforms.ToTensor())
    like_pytorch(np.array(Image.open("b/grid.png")), folder[0], folder.class_to_idx, fake[2])


def test_transformed_distribution(like_pytorch):
    steps = [
        distributions.TanhTransform(cache_size=1),
        distributions.ExpTransform(),
        distributions.AffineTransform(1, -2),
    ]
    base = distributions.Independent(distributions.Normal(torch.randn(2, 3), 0.5), 1)
    squashed = distributions.TransformedDistribution(base, steps)
    like_pytorch(drawn := squashed.rsample(), squashed.log_prob(drawn), tolerance=1e-3)


@pytest.mark.parametrize("source", DISTRIBUTIONS.strip().splitlines())
def test_distribution(source, like_pytorch):
    p, q = (eval(source, vars(distributions) | {"x": torch.randn(2, 3), "torch": torch}) for _ in range(2))
    drawn = p.sample((4,))
    like_pytorch(drawn, p.sample(), p.log_prob(drawn), p.entropy(), p.expand((5, *p.batch_shape)).sample().shape)
    if not source.startswith(("Uniform", "Laplace")):
        like_pytorch(distributions.kl_divergence(p, q))
