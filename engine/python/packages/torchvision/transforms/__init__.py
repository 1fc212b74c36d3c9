"""Transforms of images. The random ones draw what torchvision's draw, so a seed gives the same images."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._absent import absent

from . import functional as F
from .functional import InterpolationMode as InterpolationMode

__getattr__ = absent(__name__)

_BILINEAR, _NEAREST = InterpolationMode.BILINEAR, InterpolationMode.NEAREST


def _uniform(low: float, high: float) -> float:
    return float(torch.empty(1, device="cpu").uniform_(low, high))


def _below(count: int) -> int:
    return int(torch.randint(0, count, (1,), device="cpu"))


def _around(centre: float, given: Any) -> tuple[float, ...]:
    return tuple(map(float, given)) if isinstance(given, Sequence) else (centre - given, centre + given)


class Compose:
    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for step in self.transforms:
            img = step(img)
        return img

    def __repr__(self) -> str:
        return "".join(["Compose(", *(f"\n    {step}" for step in self.transforms), "\n)"])


class _Transform(torch.nn.Module):
    """A subclass's annotations are its arguments."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(__name__):
            dataclass(cls, eq=False)

    def __post_init__(self) -> None:
        super().__init__()

    def __call__(self, *args: Any) -> Any:
        return self.forward(*args)


class Lambda(_Transform):
    lambd: Callable[[Any], Any]

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(_Transform):
    def forward(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(_Transform):
    def forward(self, pic: Any) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(_Transform):
    mode: str | None = None

    def forward(self, pic: Any) -> Any:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(_Transform):
    dtype: torch.dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(_Transform):
    mean: Any
    std: Any
    inplace: bool = False

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(_Transform):
    size: Any
    interpolation: Any = _BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(_Transform):
    size: Any

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class Pad(_Transform):
    padding: Any
    fill: Any = 0
    padding_mode: str = "constant"

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(_Transform):
    num_output_channels: int = 1

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class RandomApply(_Transform):
    transforms: Any
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return img if self.p < _uniform(0, 1) else Compose(self.transforms)(img)


class RandomChoice(_Transform):
    transforms: Any
    p: Any = None

    def forward(self, img: Any) -> Any:
        return random.choices(self.transforms, self.p)[0](img)


class GaussianBlur(_Transform):
    kernel_size: Any
    sigma: Any = (0.1, 2.0)

    def forward(self, img: Any) -> Any:
        low, high = self.sigma if isinstance(self.sigma, Sequence) else (self.sigma, self.sigma)
        return F.gaussian_blur(img, self.kernel_size, _uniform(low, high))


class RandomHorizontalFlip(_Transform):
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.hflip(img) if _uniform(0, 1) < self.p else img


class RandomVerticalFlip(_Transform):
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.vflip(img) if _uniform(0, 1) < self.p else img


class RandomGrayscale(_Transform):
    p: float = 0.1

    def forward(self, img: Any) -> Any:
        channels = img.shape[-3] if isinstance(img, Tensor) else len(img.getbands())
        return F.rgb_to_grayscale(img, channels) if _uniform(0, 1) < self.p else img


class RandomCrop(_Transform):
    size: Any
    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    @staticmethod
    def get_params(img: Any, output_size: tuple[int, int]) -> tuple[int, int, int, int]:
        (rows, columns), (height, width) = F.height_and_width(img), output_size
        if rows < height or columns < width:
            raise ValueError(f"Required crop size {output_size} is larger than input image size {(rows, columns)}")
        if (rows, columns) == (height, width):
            return 0, 0, height, width
        return _below(rows - height + 1), _below(columns - width + 1), height, width

    def forward(self, img: Any) -> Any:
        size = F.pair(self.size)
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = [max(new - old, 0) for new, old in zip(size, F.height_and_width(img), strict=True)]
            img = F.pad(img, lacking[::-1], self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, size))


def _random_shape(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """Two edges, of which the first is `ratio` times the second."""
    covered, aspect = area * _uniform(*scale), math.exp(_uniform(*map(math.log, ratio)))
    return round(math.sqrt(covered * aspect)), round(math.sqrt(covered / aspect))


class RandomResizedCrop(_Transform):
    size: Any
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = _BILINEAR
    antialias: bool | None = True

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
        rows, columns = F.height_and_width(img)
        for _ in range(10):
            width, height = _random_shape(rows * columns, scale, ratio)
            if 0 < width <= columns and 0 < height <= rows:
                return _below(rows - height + 1), _below(columns - width + 1), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Any) -> Any:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, F.pair(self.size), self.interpolation, antialias=self.antialias)


class RandomErasing(_Transform):
    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False

    def forward(self, img: Tensor) -> Tensor:
        channels, rows, columns = img.shape[-3:]
        for _ in range(10 if _uniform(0, 1) < self.p else 0):
            height, width = _random_shape(rows * columns, self.scale, self.ratio)
            if height < rows and width < columns:
                is_noise = self.value == "random"
                patch = torch.randn(channels, height, width) if is_noise else torch.tensor(self.value).view(-1, 1, 1)
                top, left = _below(rows - height + 1), _below(columns - width + 1)
                img = img if self.inplace else img.clone()
                img[..., top : top + height, left : left + width] = patch
                break
        return img


class RandomRotation(_Transform):
    degrees: Any
    interpolation: Any = _NEAREST
    fill: Any = 0

    def forward(self, img: Any) -> Any:
        return F.rotate(img, _uniform(*_around(0, self.degrees)), self.interpolation, fill=self.fill)


class RandomAffine(_Transform):
    degrees: Any
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Any = None
    interpolation: Any = _NEAREST
    fill: Any = 0

    def forward(self, img: Any) -> Any:
        angle = _uniform(*_around(0, self.degrees))
        reaches = [share * size for share, size in zip(self.translate or (), F.get_image_size(img), strict=False)]
        shifts = [round(_uniform(-reach, reach)) for reach in reaches] or [0, 0]
        scale = _uniform(*self.scale) if self.scale else 1
        bounds = () if self.shear is None else _around(0, self.shear)
        shears = [_uniform(*bounds[at : at + 2]) for at in range(0, len(bounds), 2)] or [0]
        return F.affine(img, angle, shifts, scale, shears, self.interpolation, self.fill)


class ColorJitter(_Transform):
    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0

    def forward(self, img: Any) -> Any:
        order, changes = torch.randperm(4, device="cpu").tolist(), {}
        for place, name in enumerate(("brightness", "contrast", "saturation", "hue")):
            centre = int(name != "hue")
            low, high = _around(centre, getattr(self, name))
            if not low == high == centre:
                changes[place] = getattr(F, f"adjust_{name}"), _uniform(max(low, 0) if centre else low, high)
        for change, factor in (changes[place] for place in order if place in changes):
            img = change(img, factor)
        return img
