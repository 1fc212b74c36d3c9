"""Grids of images."""

from __future__ import annotations

import os
import struct
import zlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._absent import absent

__getattr__ = absent(__name__)


def _stretched(images: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    low, high = value_range or (float(images.min()), float(images.max()))
    return (images.clamp(low, high) - low) / max(high - low, 1e-5)


@torch.no_grad()
def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lays out a batch as one image [3, H, W], with `nrow` images in each row."""
    images = torch.stack(tensor) if isinstance(tensor, list) else tensor
    images = images[(None,) * (4 - images.ndim)]
    images = images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images
    if normalize:
        images = torch.cat([_stretched(part, value_range) for part in (images.split(1) if scale_each else [images])])
    if len(images) == 1:
        return images[0].clone()
    across = min(nrow, len(images))
    cells = F.pad(images, (padding, 0, padding, 0, 0, 0, 0, -len(images) % across), value=pad_value)
    grid = cells.unflatten(0, (-1, across)).permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)
    return F.pad(grid, (0, padding, 0, padding), value=pad_value)


def _png(pixels: Tensor) -> bytes:
    def chunk(kind: bytes, content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    height, width, channels = pixels.shape
    # Each row starts with the number of its filter.
    rows = F.pad(pixels.flatten(1), (1, 0))._read("an image was saved")
    header = struct.pack(">IIBBBBB", width, height, 8, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def save_image(tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Writes the grid of `make_grid`, whose values run from 0 to 1. Any format but PNG needs Pillow."""
    pixels = (make_grid(tensor, **kwargs) * 255 + 0.5).clamp(0, 255).permute(1, 2, 0).to("cpu", torch.uint8)
    if format is None and isinstance(fp, (str, os.PathLike)) and os.fspath(fp).lower().endswith(".png"):
        with open(fp, "wb") as file:
            file.write(_png(pixels))
        return
    from .transforms.functional import to_pil_image

    to_pil_image(pixels.permute(2, 0, 1)).save(fp, format=format)
