"""The transforms as functions, of Pillow's images or of tensors [..., C, H, W]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._absent import absent

__getattr__ = absent(__name__)

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class InterpolationMode(Enum):
    """In the order of Pillow's numbers for them."""

    NEAREST = "nearest"
    LANCZOS = "lanczos"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"


def _mode(given: InterpolationMode | int) -> InterpolationMode:
    return given if isinstance(given, InterpolationMode) else list(InterpolationMode)[given]


def _resampling(given: InterpolationMode | int) -> int:
    return list(InterpolationMode).index(_mode(given))


def pair(size: Any) -> tuple[int, int]:
    sizes = [size] if isinstance(size, (int, float)) else list(size)
    return int(sizes[0]), int(sizes[-1])


def height_and_width(img: Any) -> tuple[int, int]:
    return pair(img.shape[-2:] if isinstance(img, Tensor) else img.size[::-1])


def get_image_size(img: Any) -> list[int]:
    return list(height_and_width(img)[::-1])


def pil_to_tensor(pic: Any) -> Tensor:
    """[C, H, W], with the values as they are."""
    if hasattr(pic, "ndim") and not isinstance(pic, Tensor):
        return torch.tensor(pic[:, :, None] if pic.ndim == 2 else pic, device="cpu").permute(2, 0, 1).contiguous()
    if not hasattr(pic, "getbands"):
        raise TypeError(f"pic should be PIL Image or ndarray. Got {type(pic)}")
    pic = pic.convert("L") if pic.mode == "1" else pic
    dtype = {"I": torch.int32, "I;16": torch.int16, "F": torch.float32}.get(pic.mode, torch.uint8)
    return torch.frombuffer(pic.tobytes(), dtype=dtype).view(pic.height, pic.width, -1).permute(2, 0, 1).contiguous()


def to_tensor(pic: Any) -> Tensor:
    """[C, H, W], with bytes scaled to run from 0 to 1."""
    values = pil_to_tensor(pic)
    return values.to(torch.get_default_dtype()) / 255 if values.dtype is torch.uint8 else values


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    from PIL import Image

    values = pic.detach().cpu() if isinstance(pic, Tensor) else pil_to_tensor(pic)
    if values.ndim not in (2, 3) or (values.ndim == 3 and len(values) > 4):
        raise ValueError(f"pic should be [H, W], or [C, H, W] with at most 4 channels. Got {list(values.shape)}")
    values = values[None] if values.ndim == 2 else values
    if values.is_floating_point() and mode != "F":
        values = (values * 255).long().byte()
    mode = mode or ("I" if values.dtype is torch.int32 else _MODES[len(values)])
    return Image.frombytes(
        mode, height_and_width(values)[::-1], bytes(values.permute(1, 2, 0)._read("an image was made"))
    )


def convert_image_dtype(image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Also scales the values to the new dtype's range."""
    if image.is_floating_point():
        return image.to(dtype) if dtype.is_floating_point else (image * (torch.iinfo(dtype).max + 1 - 1e-3)).to(dtype)
    if dtype.is_floating_point:
        return image.to(dtype) / torch.iinfo(image.dtype).max
    old, new = torch.iinfo(image.dtype).max + 1, torch.iinfo(dtype).max + 1
    return (image // (old // new)).to(dtype) if old > new else image.to(dtype) * (new // old)


@lru_cache(64)
def _column(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype, device).view(-1, 1, 1)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        raise TypeError(f"img should be a float Tensor Image. Got {getattr(tensor, 'dtype', type(tensor))}")
    means, spreads = (
        tuple(map(float, x)) if getattr(x, "ndim", isinstance(x, Sequence)) else (float(x),) for x in (mean, std)
    )
    if 0 in spreads:
        raise ValueError("std evaluated to zero, leading to division by zero.")
    centred = (tensor if inplace else tensor.clone()).sub_(_column(means, tensor.dtype, tensor.device))
    return centred.div_(_column(spreads, tensor.dtype, tensor.device))


def _on_pixels(img: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return change(img) if isinstance(img, Tensor) else to_pil_image(change(pil_to_tensor(img)), img.mode)


def _on_floats(img: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` gets a batch of floats."""
    batch = img.reshape(-1, *img.shape[-3:])
    changed = change(batch) if img.is_floating_point() else change(batch.float()).round().clamp(0, 255).to(img.dtype)
    return changed.reshape(*img.shape[:-2], *changed.shape[-2:])


def resize(
    img: Any,
    size: Any,
    interpolation: Any = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: Any = True,
) -> Any:
    """One size is that of the shorter edge."""
    old, new = height_and_width(img), pair(size)
    if isinstance(size, int) or len(size) == 1:
        short, long = new[0], int(new[0] * max(old) / min(old))
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
        new = (long, short) if old[1] <= old[0] else (short, long)
    if new == old:
        return img
    if not isinstance(img, Tensor):
        return img.resize(new[::-1], _resampling(interpolation))
    mode = _mode(interpolation).value
    return _on_floats(img, lambda x: F.interpolate(x, new, mode=mode, antialias=bool(antialias) and mode != "nearest"))


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """`padding` is one number, two for the sides and for top and bottom, or left, top, right and bottom."""
    left, top, right, bottom = (([padding] if isinstance(padding, int) else list(padding)) * 4)[:4]
    pads = (left, right, top, bottom)
    if padding_mode != "constant":
        return _on_pixels(
            img, lambda x: _on_floats(x, lambda y: F.pad(y, pads, padding_mode.replace("edge", "replicate")))
        )
    if isinstance(fill, Sequence):
        return _on_pixels(
            img, lambda x: torch.stack([F.pad(x[..., at, :, :], pads, value=v) for at, v in enumerate(fill)], -3)
        )
    return _on_pixels(img, lambda x: F.pad(x, pads, value=fill))


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """What lies outside the image is black."""
    if not isinstance(img, Tensor):
        return img.crop((left, top, left + width, top + height))
    rows, columns = height_and_width(img)
    if min(top, left, rows - top - height, columns - left - width) >= 0:
        return img[..., top : top + height, left : left + width]
    return F.pad(img, (-left, left + width - columns, -top, top + height - rows))


def center_crop(img: Any, output_size: Any) -> Any:
    sizes = pair(output_size)
    spare = (old - new for old, new in zip(height_and_width(img), sizes, strict=True))
    top, left = (round(each / 2) if each >= 0 else -(-each // 2) for each in spare)
    return crop(img, top, left, *sizes)


def resized_crop(img: Any, top: int, left: int, height: int, width: int, size: Any, *args: Any, **kwargs: Any) -> Any:
    return resize(crop(img, top, left, height, width), size, *args, **kwargs)


def hflip(img: Any) -> Any:
    return img.flip(-1) if isinstance(img, Tensor) else img.transpose(0)


def vflip(img: Any) -> Any:
    return img.flip(-2) if isinstance(img, Tensor) else img.transpose(1)


def _fill_for(img: Any, fill: Any) -> Any:
    return tuple(map(int, fill if isinstance(fill, Sequence) else [fill or 0] * len(img.getbands())))


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Any,
    interpolation: Any = InterpolationMode.NEAREST,
    fill: Any = 0,
) -> Any:
    """Shears, scales and turns clockwise about the centre, and then moves."""
    shears = [*shear, 0][:2] if isinstance(shear, Sequence) else (shear, 0)
    turn, across, down = map(math.radians, (angle, *shears))
    a, c = math.cos(turn - down) / math.cos(down), math.sin(turn - down) / math.cos(down)
    b, d = -a * math.tan(across) - math.sin(turn), -c * math.tan(across) + math.cos(turn)
    # From a place in the result to its source. The matrix of a, b, c and d has the determinant 1.
    rows = [[d / scale, -b / scale], [-c / scale, a / scale]]
    height, width = height_and_width(img)
    centre = (0, 0) if isinstance(img, Tensor) else (width / 2, height / 2)
    x, y = (middle + shift for middle, shift in zip(centre, translate, strict=True))
    inverse = [[p, q, middle - p * x - q * y] for (p, q), middle in zip(rows, centre, strict=True)]
    if not isinstance(img, Tensor):
        return img.transform(
            img.size, 0, [*inverse[0], *inverse[1]], _resampling(interpolation), fillcolor=_fill_for(img, fill)
        )
    halves = torch.tensor([width / 2, height / 2, 1], device=img.device)
    theta = torch.tensor(inverse, device=img.device) * halves / halves[:2, None]

    def sample(batch: Tensor) -> Tensor:
        grid = F.affine_grid(theta.to(batch).expand(len(batch), 2, 3), batch.shape, align_corners=False)
        ground = batch.new_tensor(fill or 0).view(-1, 1, 1)
        return F.grid_sample(batch - ground, grid, _mode(interpolation).value, align_corners=False) + ground

    return _on_floats(img, sample)


def rotate(img: Any, angle: float, interpolation: Any = InterpolationMode.NEAREST, *, fill: Any = 0) -> Any:
    """Anticlockwise, in degrees."""
    if isinstance(img, Tensor):
        return affine(img, -angle, (0, 0), 1, 0, interpolation, fill)
    return img.rotate(angle, _resampling(interpolation), fillcolor=_fill_for(img, fill))


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    if not isinstance(img, Tensor):
        return img.convert("L").convert(_MODES[num_output_channels])
    if img.shape[-3] == 3:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return img.expand(*img.shape[:-3], num_output_channels, -1, -1)


to_grayscale = rgb_to_grayscale


def gaussian_blur(img: Any, kernel_size: Any, sigma: Any = None) -> Any:
    """Both are one number, or one for the width and one for the height."""
    sizes = pair(kernel_size)
    if any(size <= 0 or size % 2 == 0 for size in sizes):
        raise ValueError(f"kernel_size should have odd and positive integers. Got {kernel_size}")
    spreads = (
        [size * 0.15 + 0.35 for size in sizes] if sigma is None else sigma if isinstance(sigma, Sequence) else [sigma]
    )

    def blur(x: Tensor) -> Tensor:
        across, down = (
            (-0.5 * ((torch.arange(size).to(x) - size // 2) / spread) ** 2).softmax(0)
            for size, spread in zip(sizes, (spreads[0], spreads[-1]), strict=True)
        )
        planes = F.pad(x.reshape(-1, 1, *x.shape[-2:]), [size // 2 for size in sizes for _ in "ab"], "reflect")
        return F.conv2d(planes, down.outer(across)[None, None]).view(x.shape)

    return _on_pixels(img, lambda pixels: _on_floats(pixels, blur))


def _blend(img: Any, factor: float, enhancer: str, ground: Callable[[], Any]) -> Any:
    if isinstance(img, Tensor):
        return (factor * img + (1 - factor) * ground()).clamp(0, 1 if img.is_floating_point() else 255).to(img.dtype)
    from PIL import ImageEnhance

    return getattr(ImageEnhance, enhancer)(img).enhance(factor)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    return _blend(img, brightness_factor, "Brightness", lambda: 0)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    return _blend(img, contrast_factor, "Contrast", lambda: rgb_to_grayscale(img).float().mean((-3, -2, -1), True))


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    return _blend(img, saturation_factor, "Color", lambda: rgb_to_grayscale(img))


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns the colours by this share of the circle."""
    if not isinstance(img, Tensor):
        from PIL import Image

        if len(img.getbands()) == 1:
            return img
        hue, *rest = img.convert("HSV").split()
        return Image.merge("HSV", (hue.point(lambda h: (h + int(hue_factor * 255)) % 256), *rest)).convert(img.mode)
    if img.shape[-3] == 1:
        return img
    colours = convert_image_dtype(img, img.dtype if img.is_floating_point() else torch.float32)
    (red, green, blue), top = colours.split(1, -3), colours.amax(-3, True)
    chroma = top - colours.amin(-3, True)
    rise = torch.where(
        top == red, green - blue, torch.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    sectors = (rise / chroma.clamp_min(1e-12) + 6 * hue_factor + _column((5, 3, 1), top.dtype, top.device)) % 6
    return convert_image_dtype(top - chroma * sectors.minimum(4 - sectors).clamp(0, 1), img.dtype)
