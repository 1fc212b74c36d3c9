"""Quantization to int8."""

from __future__ import annotations

import copy
from typing import Any

from ... import _types, nn
from ..._absent import absent
from ..._link import request
from ..._tensor import Tensor
from .qconfig import *
from .qconfig import QConfig, QConfigMapping, default_dynamic_qconfig, float16_dynamic_qconfig

__getattr__ = absent(__name__)


class DynamicQuantizedLinear(nn.Module):
    """A Linear whose weight is int8, and whose input is quantized as it comes."""

    def __init__(self, linear: nn.Linear, qconfig: QConfig) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._remote, state = request("quantizeLinear", linear.weight, linear.bias, qconfig)
        for name, tensor in state.items():
            self.register_buffer(name, tensor)

    def forward(self, input: Tensor) -> Any:
        return request("runModule", self._remote, input)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


def quantize_dynamic(
    model: nn.Module, qconfig_spec: Any = None, dtype: Any = _types.qint8, mapping: Any = None, inplace: bool = False
) -> nn.Module:
    """A copy of the model, in evaluation mode, with its Linear layers quantized."""
    usual = float16_dynamic_qconfig if dtype is _types.float16 else default_dynamic_qconfig
    spec = qconfig_spec if isinstance(qconfig_spec, dict) else dict.fromkeys(qconfig_spec or [nn.Linear], usual)
    choices = QConfigMapping()
    for key, each in spec.items():
        (choices.set_module_name if isinstance(key, str) else choices.set_object_type)(key, each)
    model = (model if inplace else copy.deepcopy(model)).eval()
    for path, module in list(model.named_modules()):
        chosen = choices._find(model, path)
        if chosen and isinstance(module, (nn.RNNBase, nn.RNNCellBase, nn.Embedding)):
            raise RuntimeError(f"Brazier's Python quantizes only Linear layers, not {type(module).__name__}")
        if chosen and path and type(module) is nn.Linear:
            model.set_submodule(path, DynamicQuantizedLinear(module, chosen))
    return model
