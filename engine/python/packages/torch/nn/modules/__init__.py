"""The layers."""

# ruff: noqa: F401
import re
import sys
from types import ModuleType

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

# Files and scripts name a layer by the module that defines it in PyTorch.
_HOMES = {
    "activation": r".*(LU6?|shrink|[sS]igmoid|[tT]anh|Softmax)|Hardswish|Mish|Soft(min|plus|sign)|Threshold",
    "adaptive": "AdaptiveLogSoftmaxWithLoss",
    "batchnorm": "LazyBatchNorm.d",
    "channelshuffle": "ChannelShuffle",
    "conv": "LazyConv.*",
    "distance": "CosineSimilarity|PairwiseDistance",
    "flatten": "Flatten|Unflatten",
    "fold": "Fold|Unfold",
    "instancenorm": ".*InstanceNorm.d",
    "linear": "LazyLinear",
    "loss": "(?!Adaptive).*Loss",
    "normalization": "LocalResponseNorm",
    "pixelshuffle": "Pixel.*",
    "pooling": "Fractional.*",
    "sparse": "Embedding(Bag)?",
    "upsampling": "Upsampl.*",
}
_LAYERS = {name: value for name, value in globals().items() if isinstance(value, type) and issubclass(value, Module)}
for _home, _pattern in _HOMES.items():
    _module = globals()[_home] = sys.modules.setdefault(f"{__name__}.{_home}", ModuleType(f"{__name__}.{_home}"))
    for _name in filter(re.compile(_pattern).fullmatch, _LAYERS):
        setattr(_module, _name, _LAYERS[_name])
        _LAYERS[_name].__module__ = _module.__name__
