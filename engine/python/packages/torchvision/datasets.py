"""Data sets of images, from the files that torchvision keeps. Items are Pillow's images until they are transformed."""

from __future__ import annotations

import gzip
import os
import pickle
import struct
import sys
import tarfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._absent import absent, also_at
from torch.utils.data import Dataset

from .transforms import Compose, ToTensor
from .transforms.functional import to_pil_image

__getattr__ = absent(__name__)

Transform = Callable[[Any], Any] | None


def _download(url: str, path: Path) -> None:
    print(f"Downloading {url}", file=sys.stderr)
    with urllib.request.urlopen(url) as response:
        content = response.read()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


class VisionDataset(Dataset[Any]):
    def __init__(
        self, root: Any = None, transforms: Any = None, transform: Transform = None, target_transform: Transform = None
    ) -> None:
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    def _item(self, image: Any, target: Any) -> tuple[Any, Any]:
        """`image` is Pillow's, or uint8 [C, H, W]."""
        steps = self.transform.transforms if type(self.transform) is Compose else [*filter(None, [self.transform])]
        if isinstance(image, Tensor) and steps and type(steps[0]) is ToTensor:
            image, steps = image.to(torch.get_default_dtype()) / 255, steps[1:]
        elif isinstance(image, Tensor):
            image = to_pil_image(image)
        for step in steps:
            image = step(image)
        return image, self.target_transform(target) if self.target_transform else target

    def __len__(self) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        lines = [f"Dataset {type(self).__name__}", f"Number of datapoints: {len(self)}", f"Root location: {self.root}"]
        if hasattr(self, "train"):
            lines.append(f"Split: {'Train' if self.train else 'Test'}")
        return "\n    ".join(lines)


class _InMemory(VisionDataset):
    data: Any
    targets: Any
    classes: list[str]

    def __init__(
        self,
        root: Any,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        self.train = train
        self._load(download)

    def _load(self, download: bool) -> None:
        raise NotImplementedError

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)


class MNIST(_InMemory):
    """Handwritten digits. Where they cannot be downloaded, the playground gives its own 7,000."""

    _url = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    classes = [f"{n} - {word}" for n, word in enumerate("zero one two three four five six seven eight nine".split())]  # noqa: RUF012

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def _read(self, name: str, download: bool) -> Tensor:
        plain, packed = Path(self.raw_folder, name), Path(self.raw_folder, f"{name}.gz")
        if not plain.exists() and not packed.exists():
            if not download:
                raise RuntimeError(f"Dataset not found in {self.raw_folder}. You can use download=True to download it")
            _download(self._url + packed.name, packed)
        content = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
        if content[:3] != b"\0\0\x08":
            raise RuntimeError(f"{name} in {self.raw_folder} is not an IDX file of bytes")
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)

    def _load(self, download: bool) -> None:
        split = "train" if self.train else "t10k"
        try:
            self.data = self._read(f"{split}-images-idx3-ubyte", download)
            self.targets = self._read(f"{split}-labels-idx1-ubyte", download).long()
        except (OSError, RuntimeError) as error:
            if sys.platform != "emscripten" or type(self)._url != MNIST._url or os.path.exists(self.raw_folder):
                raise
            from brazier import playground

            part = slice(None, 6000) if self.train else slice(6000, None)
            self.data, self.targets = (each[part] for each in playground.mnist())
            print(f"MNIST is not here ({error}), so these are {len(self)} of the playground's digits.", file=sys.stderr)

    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._item(self.data[index].unsqueeze(0), int(self.targets[index]))


class FashionMNIST(MNIST):
    _url = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    classes = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] not in ("numpy", "_codecs") or name not in (
            "ndarray",
            "dtype",
            "_reconstruct",
            "encode",
        ):
            raise pickle.UnpicklingError(f"a file of CIFAR holds only arrays, but this one names {module}.{name}")
        return super().find_class(module, name)


class CIFAR10(_InMemory):
    _archive, _folder = "cifar-10-python.tar.gz", "cifar-10-batches-py"
    _meta, _names, _labels = "batches.meta", "label_names", "labels"
    _splits: tuple[tuple[str, ...], ...] = (("test_batch",), tuple(f"data_batch_{number}" for number in range(1, 6)))

    def _read(self, name: str) -> Any:
        with open(Path(self.root, self._folder, name), "rb") as file:
            return _ArraysOnly(file, encoding="latin1").load()

    def _load(self, download: bool) -> None:
        import numpy

        archive = Path(self.root, self._archive)
        if not Path(self.root, self._folder).exists():
            if not archive.exists() and not download:
                raise RuntimeError(f"Dataset not found in {self.root}. You can use download=True to download it")
            if not archive.exists():
                _download(f"https://www.cs.toronto.edu/~kriz/{self._archive}", archive)
            with tarfile.open(archive) as packed:
                packed.extractall(self.root, filter="data")
        batches = [self._read(name) for name in self._splits[self.train]]
        self.data = numpy.vstack([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self.targets = [label for batch in batches for label in batch[self._labels]]
        self.classes = self._read(self._meta)[self._names]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._item(torch.tensor(self.data[index].transpose(2, 0, 1), device="cpu"), self.targets[index])


class CIFAR100(CIFAR10):
    _archive, _folder = "cifar-100-python.tar.gz", "cifar-100-python"
    _meta, _names, _labels = "meta", "fine_label_names", "fine_labels"
    _splits = (("test",), ("train",))


def default_loader(path: str) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        return image.convert("RGB")


class ImageFolder(VisionDataset):
    """The images beneath `root`, in one folder for each class."""

    def __init__(
        self,
        root: Any,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        super().__init__(root, None, transform, target_transform)
        endings = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
        is_image = is_valid_file or (lambda path: path.lower().endswith(endings))
        self.loader = loader
        self.classes = sorted(entry.name for entry in os.scandir(self.root) if entry.is_dir())
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples = self.imgs = [
            (path, number)
            for name, number in self.class_to_idx.items()
            for folder, _, files in sorted(os.walk(os.path.join(self.root, name), followlinks=True))
            for path in (os.path.join(folder, file) for file in sorted(files))
            if is_image(path)
        ]
        self.targets = [number for _, number in self.samples]
        if not self.samples:
            raise FileNotFoundError(f"Found no folder of a class with images in {self.root}")

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, target = self.samples[index]
        image = self.loader(path)
        return self.transform(image) if self.transform else image, self.target_transform(
            target
        ) if self.target_transform else target

    def __len__(self) -> int:
        return len(self.samples)


class FakeData(VisionDataset):
    """Random images, each from the seed that is its index."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(None, None, transform, target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        generator = torch.Generator().manual_seed(range(self.size)[index] + self.random_offset)
        image = torch.randn(self.image_size, generator=generator, device="cpu")
        target = int(torch.randint(0, self.num_classes, (1,), generator=generator, device="cpu"))
        return self._item((image * 255).long().byte(), target)

    def __len__(self) -> int:
        return self.size


also_at(__name__, "cifar", "folder", "mnist", "vision")
