"""The layers."""

# ruff: noqa: F401
import sys
from functools import partial
from types import ModuleType
from typing import Any

from .module import Module

# isort: split
from ...generated.layers import *
from ._rare import AdaptiveLogSoftmaxWithLoss, FractionalMaxPool2d, FractionalMaxPool3d
from .activation import MultiheadAttention, PReLU, RReLU, Softmax2d
from .batchnorm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    SyncBatchNorm,
)
from .container import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from .conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from .dropout import AlphaDropout, Dropout, Dropout1d, Dropout2d, Dropout3d, FeatureAlphaDropout
from .lazy import (
    LazyBatchNorm1d,
    LazyBatchNorm2d,
    LazyBatchNorm3d,
    LazyConv1d,
    LazyConv2d,
    LazyConv3d,
    LazyConvTranspose1d,
    LazyConvTranspose2d,
    LazyConvTranspose3d,
    LazyInstanceNorm1d,
    LazyInstanceNorm2d,
    LazyInstanceNorm3d,
    LazyLinear,
)
from .linear import Bilinear, Embedding, EmbeddingBag, Identity, Linear
from .loss import (
    CosineEmbeddingLoss,
    CosineSimilarity,
    CTCLoss,
    GaussianNLLLoss,
    MarginRankingLoss,
    PairwiseDistance,
    TripletMarginLoss,
    TripletMarginWithDistanceLoss,
)
from .normalization import GroupNorm, LayerNorm, RMSNorm
from .padding import *
from .pooling import *
from .reshaping import Flatten, Unflatten, Upsample, UpsamplingBilinear2d, UpsamplingNearest2d
from .rnn import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNBase, RNNCell, RNNCellBase
from .transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)


def _layer_named(module: str, name: str) -> Any:
    if not name[0].isupper() or name not in globals():
        raise AttributeError(f"Brazier does not have {module}.{name}")
    return globals()[name]


# PyTorch's files and scripts name a layer by the module that defines it there.
for _name in "activation batchnorm channelshuffle conv distance flatten fold instancenorm linear loss normalization pixelshuffle sparse upsampling".split():
    _module = sys.modules.setdefault(f"{__name__}.{_name}", ModuleType(f"{__name__}.{_name}"))
    vars(_module)["__getattr__"] = partial(_layer_named, _module.__name__)
    globals()[_name] = _module
