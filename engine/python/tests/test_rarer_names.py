"""Names that few programs use."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad, graph
from torch.nn.attention import bias as biases
from torch.nn.attention.varlen import varlen_attn
from torch.nn.modules import module as every_module
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker

EXPRESSIONS = """
L, V = torch.linalg.eig(a); (L, V.abs(), torch.autograd.grad((L * L.exp()).abs().sum() + V.abs().pow(3).sum(), a))
z = torch.complex(a, a.T ** 2).expand(2, 4, 4); L, V = torch.linalg.eig(z); (L, torch.autograd.grad(V[..., 0].abs().sum() + L.imag.max(), a))
torch.linalg.eigvals(torch.eye(2, dtype=torch.float64))
torch.linalg.eig(b) # fails
torch.linalg.eigvals(a / 0) # fails
U, S, V = torch.pca_lowrank(b, 2); (S, U * S @ V.T)
U, S, V = torch.svd_lowrank(b.T, 2, 1); (S, U * S @ V.T)
s = a.detach() @ a.detach().T; torch.lobpcg(s, 1, s.diag().diag(), largest=True)[0]
torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (torch.tensor(0), b))
[torch.segment_reduce(a, how, lengths=torch.tensor([1, 0, 3])) for how in ("sum", "max", "min", "mean", "prod")]
[torch.segment_reduce(b.T, how, offsets=torch.tensor([[0, 3, 3], [0, 1, 4]]), axis=1, initial=2) for how in ("sum", "mean")]
q = torch.quantize_per_tensor(b, 0.01, 3, torch.qint8); (q.int_repr(), torch.dequantize(q), q.q_scale(), q.q_zero_point(), q.dtype, q.qscheme(), q.shape)
q = torch.quantize_per_channel(b, torch.tensor([0.1, 0.5]), torch.tensor([9, 0]), 1, torch.quint8); (q.int_repr(), q.dequantize(), q.q_per_channel_scales(), q.q_per_channel_zero_points(), q.q_per_channel_axis())
b.q_scale() # fails
b.indices() # fails
[each.to_dense() for each in (torch.sparse.softmax(s, 1), torch.sparse.log_softmax(s, 0), torch.sparse.sum(s, 0), torch.sparse.sum(s))]
[each.to_dense() for each in (torch.hspmm(s, b), torch.smm(s, b), b.to_sparse().sspaddmm(s, b, beta=2), a.detach().sparse_mask(s))]
torch.sparse.sampled_addmm(s.to_sparse_csr(), b, b.T, beta=0.5, alpha=2).to_dense()
torch.sparse.spdiags(b.T, torch.tensor([1, -2]), (5, 3)).to_dense()
[F.scaled_dot_product_attention(b[None, :n], b[None], b[None], bias(n, 4)) for n in (2, 4) for bias in (biases.causal_lower_right, biases.causal_upper_left)]
x, w, ends = torch.randn(8, 4), torch.randn(2, 4, 4), torch.tensor([4, 8], dtype=torch.int32); [F.grouped_mm(*pair, offs=ends) for pair in ((x, w), (w, x.T), (x.T, x))]
(torch.from_dlpack(np.arange(3.0)), np.from_dlpack(b), torch.from_dlpack(torch.utils.dlpack.to_dlpack(b)))
y = a * 2; before = y.retains_grad; y.retain_grad(); (before, y.retains_grad, a.retains_grad)
y = a.sin(); edge = graph.get_gradient_edge(y); torch.autograd.grad((y * y).sum(), [edge, graph.get_gradient_edge(a)])
y = a.exp(); graph.increment_version(y); y.sum().backward() # fails
p = nn.Parameter(b); t = torch.ones(3); torch.utils.swap_tensors(p, t); (p, t, type(t).__name__)
torch.testing.make_tensor(2, 3, dtype=torch.float32, device="cpu", low=1, requires_grad=True)
torch.testing.make_tensor((9,), dtype=torch.uint8, device="cpu", high=2, exclude_zero=True, noncontiguous=True)
(torch.overrides.resolve_name(torch.linalg.norm), torch.overrides.resolve_name(torch.Tensor.add), torch.overrides.is_tensor_method_or_property(torch.add))
f = io.BytesIO(); torch.save([b, range(2)], f); f.seek(0); torch.serialization.get_unsafe_globals_in_checkpoint(f)[0].startswith(("builtins", "__builtin__"))
[D.utils.vec_to_tril_matrix(b.flatten()[:n], diag) for n, diag in ((6, 0), (3, -1), (1, -2))]
make = lambda loc: D.TransformedDistribution(D.Normal(loc, 1), [D.AffineTransform(1, b), D.TanhTransform()]); D.kl_divergence(make(b), make(-b))
D.kl_divergence(*(D.TransformedDistribution(D.Normal(b, 1), D.AffineTransform(0, k)) for k in (1, 2))) # fails
D.TransformedDistribution(D.Normal(b, 1, False), D.ExpTransform(), validate_args=False).log_prob(b)
contexts = lambda: checkpoint.create_selective_checkpoint_contexts([]); torch.autograd.grad(checkpoint.checkpoint(torch.sin, a, use_reentrant=False, context_fn=contexts).sum(), a)
torch.set_default_dtype(torch.float64); y = torch.fft.fft(torch.arange(3)); torch.set_default_dtype(torch.float32); y
(b.view(torch.complex64), torch.complex(b, -b).view(torch.float32), torch.complex(b, -b).view(torch.int16))
"""


@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source, evaluates_like_pytorch):
    a, b = torch.randn(4, 4, requires_grad=True), torch.randn(4, 2)
    modules = {"D": torch.distributions, "biases": biases, "checkpoint": checkpoint, "io": io, "np": np}
    evaluates_like_pytorch(source, globals() | modules | {"a": a, "b": b, "s": a.detach().relu().to_sparse()}, 1e-3)


def test_what_needs_scipy(like_pytorch):
    pytest.importorskip("scipy")
    a = torch.randn(2, 4, 4)
    like_pytorch(torch.linalg.ldl_factor(a + a.mT), torch.quasirandom.SobolEngine(3).fast_forward(2).draw(5))


def test_dual_tensors(device, like_pytorch):
    layer, x = nn.Linear(3, 2).to(device), torch.randn(4, 3).to(device)
    with forward_ad.dual_level():
        y = layer(forward_ad.make_dual(x, x.cos())).tanh()
        primal, tangent = forward_ad.unpack_dual(y)
        like_pytorch(primal, tangent, forward_ad.unpack_dual(x).tangent)
    like_pytorch(primal * 2, forward_ad.unpack_dual(y).tangent, torch.autograd.grad(tangent.sum(), layer.weight))


def test_hooks_on_several_gradients(like_pytorch):
    a, b = (torch.randn(2, requires_grad=True) for _ in range(2))
    seen = []
    with (
        graph.register_multi_grad_hook([a, b], seen.append),
        graph.register_multi_grad_hook([a], seen.append, mode="any"),
    ):
        (a * 2).sum().backward()
        (a * b).sum().backward()
    (a * b).sum().backward()
    like_pytorch(len(seen), [each for each in seen if not torch.is_tensor(each)])


def test_hooks_on_every_module_and_on_an_optimizer(like_pytorch):
    seen = []
    with (
        every_module.register_module_parameter_registration_hook(lambda _, name, p: seen.append(name)),
        every_module.register_module_buffer_registration_hook(lambda _, name, buffer: buffer + 1),
        every_module.register_module_module_registration_hook(lambda _, name, child: seen.append(name)),
        every_module.register_module_full_backward_hook(lambda _, inputs, outputs: seen.append(inputs)),
    ):
        model = nn.Sequential(nn.Linear(2, 2))
        model.register_buffer("count", torch.zeros(1))
        model(torch.ones(2, requires_grad=True)).sum().backward()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    optimizer.register_state_dict_pre_hook(lambda _: seen.append("saves"))
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"mine": 1})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: seen.append(state["mine"]))
    optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    like_pytorch(seen, model.count)


def test_a_lazy_module_of_ones_own(like_pytorch):
    class Scale(nn.modules.lazy.LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.UninitializedParameter()

        def initialize_parameters(self, x):
            self.weight.materialize(x.shape[-1:])
            nn.init.uniform_(self.weight)

        def forward(self, x):
            return x * self.weight

    model, twin = (nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(affine=False), Scale()) for _ in range(2))
    x = torch.randn(4, 2)
    like_pytorch(model[1].has_uninitialized_params(), model(x), model[2].has_uninitialized_params())
    twin[:2].load_state_dict(model[:2].state_dict())
    like_pytorch(twin[:2].eval()(x))


def test_counting_flops_by_module(like_pytorch):
    model = nn.Sequential(nn.Conv2d(2, 4, 3, 2), nn.ConvTranspose2d(4, 2, 2), nn.Linear(4, 5))
    with FlopCounterMode(display=False) as counter:
        y = model(torch.randn(3, 2, 8, 8))
        (torch.einsum("...ij,bckj->bcik", y, y) @ y.detach()).sum().backward()
    like_pytorch(counter.get_total_flops(), sum(counter.get_flop_counts()["Sequential.2"].values()))
    layer, cell = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), nn.GRUCell(8, 3)
    with FlopCounterMode(display=False) as counter, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        cell(layer(torch.randn(2, 5, 8))[0]).sum().backward()
    like_pytorch(counter.get_total_flops())
    seen = []
    with ModuleTracker() as tracker:
        model[2].register_forward_pre_hook(lambda *_: seen.append((sorted(tracker.parents), tracker.is_bw)))
        model[2].weight.register_hook(lambda _: seen.append(tracker.is_bw))
        model(torch.randn(3, 2, 8, 8)).sum().backward()
    like_pytorch(seen)


@pytest.mark.brazier
def test_attention_within_sequences():
    q, k, v = torch.randn(3, 9, 2, 8)
    ends = torch.tensor([0, 4, 9], dtype=torch.int32)
    each = [
        F.scaled_dot_product_attention(*(x[part].transpose(0, 1) for x in (q, k, v)), is_causal=True)
        for part in (slice(0, 4), slice(4, 9))
    ]
    found = varlen_attn(q, k, v, ends, ends, 5, 5, window_size=(-1, 0))
    torch.testing.assert_close(found, torch.cat(each, 1).transpose(0, 1))
