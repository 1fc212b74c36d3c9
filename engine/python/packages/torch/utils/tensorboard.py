"""A SummaryWriter whose scalars and images go to the playground's Charts. It writes no event files."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, Self

from brazier import playground

from .._absent import absent
from .._from_data import as_tensor

__getattr__ = absent(__name__)


class SummaryWriter:
    def __init__(self, log_dir: Any = None, comment: str = "", *args: Any, **options: Any) -> None:
        self.log_dir = str(log_dir or "runs")

    def get_logdir(self) -> str:
        return self.log_dir

    def add_scalar(self, tag: str, scalar_value: Any, global_step: Any = None, *args: Any, **options: Any) -> None:
        """Tags such as "Loss/train" and "Loss/test" are series of one chart."""
        chart, _, series = tag.rpartition("/")
        self.add_scalars(chart or tag, {series: scalar_value}, global_step)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: Any = None, **options: Any
    ) -> None:
        playground.plot(main_tag, global_step or 0, tag_scalar_dict, x_label="step")

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "CHW"
    ) -> None:
        playground.image(tag, as_tensor(img_tensor).permute([dataformats.index(x) for x in "NCHW" if x in dataformats]))

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        self.add_image(tag, img_tensor, dataformats=dataformats)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None) -> None:
        print(f"{tag}: {text_string}")

    def add_hparams(self, hparam_dict: dict[str, Any], metric_dict: dict[str, Any], *args: Any, **options: Any) -> None:
        playground.table("Hyperparameters", [hparam_dict | metric_dict])

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("add_"):
            raise AttributeError(f"'SummaryWriter' object has no attribute '{name}'")
        return lambda *args, **kwargs: warnings.warn(f"Brazier does not show SummaryWriter.{name}", stacklevel=2)

    def flush(self) -> None:
        """Nothing is held back."""

    close = flush

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass
