"""Which observers a layer gets, and which layers get them. The observers themselves are the engine's."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, Self

from ... import _types
from ...nn import Conv1d, Conv2d, Conv3d, Linear, Module
from ...nn import functional as F


class Observer(NamedTuple):
    """The name of an observer's class, with its arguments."""

    name: str
    arguments: dict[str, Any]

    def with_args(self, **arguments: Any) -> Observer:
        return Observer(self.name, self.arguments | arguments)


HistogramObserver = Observer("HistogramObserver", {})
MinMaxObserver = Observer("MinMaxObserver", {})
MovingAverageMinMaxObserver = Observer("MovingAverageMinMaxObserver", {})
PerChannelMinMaxObserver = Observer("PerChannelMinMaxObserver", {})
PlaceholderObserver = Observer("PlaceholderObserver", {})


class QConfig(NamedTuple):
    activation: Observer
    weight: Observer


default_observer = MinMaxObserver.with_args(quant_min=0, quant_max=127)
default_histogram_observer = HistogramObserver.with_args(quant_min=0, quant_max=127)
default_weight_observer = MinMaxObserver.with_args(dtype=_types.qint8, qscheme=_types.per_tensor_symmetric)
default_per_channel_weight_observer = PerChannelMinMaxObserver.with_args(
    dtype=_types.qint8, qscheme=_types.per_channel_symmetric
)
default_dynamic_quant_observer = PlaceholderObserver.with_args(dtype=_types.quint8, is_dynamic=True)

default_qconfig = QConfig(default_observer, default_weight_observer)
default_per_channel_qconfig = QConfig(default_observer, default_per_channel_weight_observer)
default_dynamic_qconfig = QConfig(default_dynamic_quant_observer, default_weight_observer)
per_channel_dynamic_qconfig = QConfig(default_dynamic_quant_observer, default_per_channel_weight_observer)
float16_dynamic_qconfig = QConfig(
    PlaceholderObserver.with_args(dtype=_types.float16, is_dynamic=True),
    PlaceholderObserver.with_args(dtype=_types.float16),
)

_FUNCTIONS = {Linear: F.linear, Conv1d: F.conv1d, Conv2d: F.conv2d, Conv3d: F.conv3d}


def get_default_qconfig(backend: str = "x86", version: int = 0) -> QConfig:
    """Histograms for activations, with 7 bits on x86, and symmetric int8 weights."""
    if backend not in ("x86", "fbgemm", "qnnpack", "onednn"):
        raise AssertionError(f"backend: {backend} not supported. It must be x86, fbgemm, qnnpack or onednn")
    weight = default_weight_observer if backend == "qnnpack" else default_per_channel_weight_observer
    return QConfig(HistogramObserver.with_args(reduce_range=backend in ("x86", "fbgemm")), weight)


class QConfigMapping:
    """A name wins over a pattern, that over a type, and that over the global choice. None leaves a layer as it is."""

    def __init__(self) -> None:
        self.global_qconfig: QConfig | None = None
        self.object_type_qconfigs: dict[Any, QConfig | None] = {}
        self.module_name_regex_qconfigs: dict[str, QConfig | None] = {}
        self.module_name_qconfigs: dict[str, QConfig | None] = {}

    @classmethod
    def from_dict(cls, qconfig_dict: dict[str, Any]) -> Self:
        mapping = cls().set_global(qconfig_dict.get(""))
        for key in ("object_type", "module_name_regex", "module_name"):
            getattr(mapping, f"{key}_qconfigs").update(qconfig_dict.get(key, ()))
        return mapping

    def set_global(self, global_qconfig: QConfig | None) -> Self:
        self.global_qconfig = global_qconfig
        return self

    def set_object_type(self, object_type: Any, qconfig: QConfig | None) -> Self:
        self.object_type_qconfigs[object_type] = qconfig
        return self

    def set_module_name_regex(self, module_name_regex: str, qconfig: QConfig | None) -> Self:
        self.module_name_regex_qconfigs[module_name_regex] = qconfig
        return self

    def set_module_name(self, module_name: str, qconfig: QConfig | None) -> Self:
        self.module_name_qconfigs[module_name] = qconfig
        return self

    def _find(self, model: Module, path: str) -> QConfig | None:
        parts = path.split(".")
        lineage = [".".join(parts[:count]) for count in range(len(parts), -1, -1)]
        own, *outer = (type(model.get_submodule(name)) for name in lineage)
        by_name, by_type = self.module_name_qconfigs, self.object_type_qconfigs
        return [
            *(by_name[name] for name in lineage if name in by_name),
            *(each for pattern, each in self.module_name_regex_qconfigs.items() if re.match(pattern, path)),
            *(by_type[kind] for kind in (own, _FUNCTIONS.get(own), *outer) if kind in by_type),
            self.global_qconfig,
        ][0]


def get_default_qconfig_mapping(backend: str = "x86", version: int = 0) -> QConfigMapping:
    return QConfigMapping().set_global(get_default_qconfig(backend))
