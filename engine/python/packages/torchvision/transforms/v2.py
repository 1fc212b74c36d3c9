"""The newer names. These transform one image, and the random ones draw as the older ones do."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import transforms
from . import _Transform, functional


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(transforms, name)


class ToImage(_Transform):
    def forward(self, img: Any) -> Tensor:
        return img if isinstance(img, Tensor) else functional.pil_to_tensor(img)


class ToDtype(_Transform):
    dtype: torch.dtype
    scale: bool = False

    def forward(self, img: Tensor) -> Tensor:
        return functional.convert_image_dtype(img, self.dtype) if self.scale else img.to(self.dtype)
