"""The older name of `torch.ao.quantization`."""

import sys

from .ao import quantization
from .ao.quantization import quantize_fx

sys.modules[f"{__name__}.quantize_fx"] = quantize_fx
sys.modules[__name__] = quantization
