import copy
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, rnn

# Each is a layer, and after the bar the arguments of its call.
LAYERS = """
Linear(4, 3) | r(2, 4)
Linear(4, 3, bias=False) | r(2, 5, 4)
Bilinear(2, 3, 4) | r(5, 2), r(5, 3)
Embedding(7, 3, padding_idx=-1) | torch.tensor([[0, 6, 2]])
Embedding.from_pretrained(r(4, 2), freeze=False) | torch.tensor([1])
EmbeddingBag(7, 3) | torch.tensor([0, 6, 2]), torch.tensor([0, 1])
Conv1d(2, 4, 3, padding="same", dilation=2) | r(1, 2, 7)
Conv2d(2, 4, (3, 2), stride=2, padding=1, groups=2, bias=False) | r(2, 2, 6, 5)
Conv2d(2, 3, 3, padding=(1, 2), padding_mode="reflect") | r(1, 2, 5, 5)
Conv3d(1, 2, 2) | r(1, 1, 3, 3, 3)
ConvTranspose1d(2, 3, 3, 2) | r(1, 2, 4), [10]
ConvTranspose2d(4, 2, 4, 2, 1, output_padding=1) | r(1, 4, 3, 3)
BatchNorm1d(3) | r(4, 3)
BatchNorm2d(3, momentum=None, affine=False) | r(4, 3, 2, 2)
BatchNorm2d(3, 0.8) | r(4, 3, 2, 2)
InstanceNorm2d(3, affine=True, track_running_stats=True) | r(2, 3, 4, 4)
InstanceNorm1d(3) | r(3, 5)
LayerNorm([3, 4], bias=False) | r(2, 3, 4)
RMSNorm(4) | r(2, 4)
GroupNorm(2, 4) | r(2, 4, 3)
LocalResponseNorm(2) | r(1, 4, 3)
MaxPool2d(2) | r(1, 2, 4, 4)
MaxPool1d(3, 2, 1, return_indices=True) | r(1, 2, 7)
MaxUnpool1d(2) | r(1, 1, 2), torch.tensor([[[1, 2]]])
AvgPool1d(2) | r(1, 2, 6)
AvgPool2d(3, 2, 1, count_include_pad=False) | r(1, 2, 5, 5)
LPPool1d(2, 2) | r(1, 2, 6)
AdaptiveAvgPool2d((None, 1)) | r(1, 2, 3, 4)
AdaptiveMaxPool2d(2) | r(1, 2, 3, 4)
ZeroPad2d((1, 0, 1, 0)) | r(1, 1, 2, 2)
ConstantPad1d(1, 2.5) | r(1, 2)
ReflectionPad2d(1) | r(1, 1, 3, 3)
ReplicationPad1d(2) | r(1, 1, 3)
Upsample(scale_factor=2, mode="bilinear") | r(1, 1, 2, 2)
UpsamplingNearest2d(scale_factor=2) | r(1, 1, 2, 2)
PixelShuffle(2) | r(1, 4, 2, 2)
Unfold(2) | r(1, 1, 3, 3)
Flatten() | r(2, 3, 2)
Unflatten(1, (2, 2)) | r(1, 4)
Identity(5) | r(2)
Dropout(0.0) | r(3)
Dropout2d(0.5).eval() | r(1, 2, 2, 2)
LeakyReLU(0.2) | r(5)
PReLU(3) | r(2, 3)
GELU("tanh") | r(5)
Softplus() | r(5)
Hardtanh() | r(5)
Softmax() | r(2, 3)
LogSoftmax(dim=1) | r(2, 3)
CosineSimilarity() | r(2, 3), r(2, 3)
CrossEntropyLoss(torch.rand(3), label_smoothing=0.1) | r(2, 3), torch.tensor([0, 2])
NLLLoss(size_average=False) | r(2, 3), torch.tensor([0, 2])
MSELoss(reduction="none") | r(3), r(3)
BCELoss() | r(3).sigmoid(), torch.rand(3)
BCEWithLogitsLoss(pos_weight=torch.rand(3)) | r(2, 3), torch.rand(2, 3)
KLDivLoss(reduction="batchmean") | r(2, 3), torch.rand(2, 3)
SmoothL1Loss() | r(4), r(4)
MultiMarginLoss() | r(2, 3), torch.tensor([0, 2])
TripletMarginLoss() | r(2, 3), r(2, 3), r(2, 3)
TripletMarginWithDistanceLoss(swap=True) | r(2, 3), r(2, 3), r(2, 3)
CTCLoss() | r(5, 1, 3).log_softmax(2), torch.tensor([[1, 2]]), torch.tensor([5]), torch.tensor([2])
RNN(2, 3, 2, "relu") | r(4, 2, 2)
GRU(2, 3, batch_first=True, bidirectional=True) | r(2, 4, 2), r(2, 2, 3)
LSTM(2, 4, 2, proj_size=3) | r(4, 2, 2)
LSTM(2, 3, bias=False) | r(4, 2), (r(1, 3), r(1, 3))
LSTM(2, 3, bidirectional=True) | rnn.pack_sequence([r(2, 2), r(4, 2), r(3, 2)], enforce_sorted=False)
RNNCell(2, 3) | r(2)
GRUCell(2, 3) | r(4, 2), r(4, 3)
LSTMCell(2, 3) | r(4, 2)
MultiheadAttention(4, 2) | *[r(3, 2, 4)] * 3
MultiheadAttention(4, 2, kdim=3, vdim=5, batch_first=True, add_bias_kv=True) | r(1, 3, 4), r(1, 2, 3), r(1, 2, 5)
TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", norm_first=True) | r(3, 2, 4), nn.Transformer.generate_square_subsequent_mask(3)
Transformer(4, 2, 2, 1, 8, 0.0, batch_first=True) | r(2, 3, 4), r(2, 2, 4)
Sequential(OrderedDict(a=nn.Linear(2, 2), b=nn.ReLU(True), c=nn.Sequential(nn.Tanh()))) | r(2)
Sequential(nn.LazyConv2d(2, 2), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(3)) | r(2, 3, 3, 3)
utils.weight_norm(nn.Conv1d(2, 3, 2)) | r(1, 2, 4)
utils.spectral_norm(nn.Linear(4, 3)) | r(2, 4)
utils.parametrizations.weight_norm(nn.Linear(4, 3)) | r(2, 4)
utils.parametrizations.spectral_norm(nn.ConvTranspose1d(4, 3, 2)) | r(1, 4, 3)
"""


def floats_in(tree):
    if isinstance(tree, torch.Tensor):
        return [tree] * tree.requires_grad
    return [leaf for each in tree for leaf in floats_in(each)] if isinstance(tree, tuple) else []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", LAYERS.strip().splitlines())
def test_layer(source, maybe_compile, like_pytorch):
    names = {"torch": torch, "nn": nn, "rnn": rnn, "OrderedDict": OrderedDict}
    names["r"] = lambda *shape: torch.randn(shape, requires_grad=True)
    made, given = source.split(" | ")
    layer, inputs = eval(f"nn.{made}", names), eval(f"({given},)", names)
    output = maybe_compile(layer)(*inputs)
    sum((each * torch.rand(each.shape)).sum() for each in floats_in(output)).backward()
    like_pytorch(output, layer.state_dict(), [each.grad for each in layer.parameters()], tolerance=5e-4)
    like_pytorch(repr(layer))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2))
        self.blocks = nn.ModuleList([nn.Linear(2, 2) for _ in range(3)] + [nn.BatchNorm1d(2)])
        self.heads = nn.ModuleDict({"b": nn.Linear(2, 2, bias=False), "a": nn.ReLU()})
        self.extras = nn.ParameterList([torch.zeros(1)])
        self.named = nn.ParameterDict({"z": torch.zeros(1), "y": torch.zeros(2)})
        self.register_buffer("mask", torch.ones(2), persistent=False)
        self.count = nn.Buffer(torch.zeros(()))
        self.heads["b"].weight = self.blocks[0].weight

    def forward(self, x, shift=0):
        for block in self.blocks:
            x = block(x)
        return self.heads.a(self.heads["b"](x) * self.scale * self.mask) + shift


def test_registration(like_pytorch):
    net = Net()
    listings = (net.named_parameters(), net.named_buffers(), net.named_modules(), net.named_children())
    like_pytorch(repr(net), list(net.state_dict()), [[name for name, _ in each] for each in listings])
    del net.blocks[1]
    net.blocks.insert(0, nn.Tanh())
    net.count, net.scale, net.heads = torch.ones(()), None, None
    like_pytorch(list(net.state_dict()), repr(net.blocks[1:]), net.get_parameter("blocks.1.bias"))
    with pytest.raises(TypeError):
        net.blocks[1].weight = torch.ones(2, 2)
    with pytest.raises(AttributeError, match="'Net' object has no attribute 'missing'"):
        _ = net.missing


def test_state_dict(like_pytorch):
    net, state = Net(), Net().state_dict()
    like_pytorch(repr(net.load_state_dict(state)), net.state_dict())
    state["stray.weight"] = state.pop("scale")
    like_pytorch(net.load_state_dict(state, strict=False))
    with pytest.raises(RuntimeError) as raised:
        net.load_state_dict(state | {"blocks.0.bias": torch.ones(3)})
    like_pytorch(str(raised.value))


def test_copies_and_conversions(device, like_pytorch):
    net, x = Net(), torch.randn(4, 2)
    net(x).sum().backward()
    scale, twin = net.scale, copy.deepcopy(net)
    assert net.to(device) is net and net.scale is scale and scale.grad.device.type == net.mask.device.type == device
    assert twin.heads["b"].weight is twin.blocks[0].weight
    twin.apply(lambda module: nn.init.ones_(module.weight) if isinstance(module, nn.Linear) else None)
    like_pytorch(net.eval()(x.to(device)), twin.double()(x.double()), twin.blocks[3].num_batches_tracked)


def test_meta_device(like_pytorch):
    with torch.device("meta"):
        net = nn.Linear(2, 3)
    assert net.weight.is_meta
    net.load_state_dict(nn.Linear(2, 3).state_dict(), assign=True)
    like_pytorch(net(torch.ones(2)))


def test_hooks(device, maybe_compile, like_pytorch):
    net, seen = Net().to(device), []
    first, second = net.blocks[:2]
    handles = [
        net.register_forward_pre_hook(lambda _, args, kwargs: (args, {"shift": 2}), with_kwargs=True),
        first.register_forward_pre_hook(lambda _, args: args[0] * 2),
        first.register_forward_hook(lambda _, args, output: seen.append(output.sum().item())),
        second.register_forward_hook(lambda _, args, output: output.tanh()),
        second.register_full_backward_pre_hook(lambda _, grads: (grads[0] * 2,)),
        second.register_full_backward_hook(lambda _, inputs, outputs: seen.append([inputs, outputs[0].tolist()])),
    ]
    x = torch.randn(4, 2).to(device).requires_grad_()
    maybe_compile(net)(x).square().sum().backward()
    for handle in handles:
        handle.remove()
    like_pytorch(net(x), seen, x.grad, tolerance=2e-3)


def test_parametrize(like_pytorch):
    class Symmetric(nn.Module):
        def forward(self, x):
            return x.triu() + x.triu(1).T

    layer = parametrize.register_parametrization(nn.Linear(3, 3), "weight", Symmetric())
    like_pytorch(layer(torch.ones(3)), layer.state_dict())
    like_pytorch(parametrize.remove_parametrizations(layer, "weight").state_dict(), type(layer).__name__)
    normed = parametrizations.weight_norm(nn.Linear(2, 2))
    normed.weight = torch.eye(2) * 3
    like_pytorch(normed.state_dict())


def test_sequences(like_pytorch):
    rows = [torch.randn(length, 2) for length in (2, 4, 1)]
    padded = rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
    packed = rnn.pack_padded_sequence(padded, [2, 4, 1], batch_first=True, enforce_sorted=False)
    like_pytorch(padded, tuple(packed), rnn.pad_packed_sequence(packed, total_length=5), rnn.unpack_sequence(packed))


@pytest.mark.parametrize("backend", ["MATH", "FLASH_ATTENTION"])
def test_attention_backends(backend, device, like_pytorch):
    q, k, v = (torch.randn(1, 2, 8, 16).to(device) for _ in range(3))
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        like_pytorch(F.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=True))
