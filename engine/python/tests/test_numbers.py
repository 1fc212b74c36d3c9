"""Complex tensors, distributions, and the rarer optimizers."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import distributions as D

COMPLEX = """
torch.tensor([1 + 2j, 3]), torch.tensor(2j).item(), z.tolist()[0][0].real, str(torch.tensor([1 + 2j, 3]))
x * 1j + (2 - 1j), 1j / z, z**2, z.abs(), z.angle(), z.conj().mH, z.real, z.imag, z == z, z @ z.H
x.long() * 2j, torch.full((2,), 1j), torch.zeros(2, dtype=torch.cfloat), x.cfloat(), z.is_complex()
torch.fft.irfft(torch.fft.rfft(x) * z[0, :2]), torch.fft.fftshift(torch.fft.fft2(z)), torch.polar(x.abs(), x)
z[0] = 3j; z[1, ::2] += x[0, :2]; z.imag = x; z, z[z.real > 0], z[:, [2, 0]], list(z), torch.cat([z, x])
z.requires_grad_(); (z * z).abs().sum().backward(); z.grad, z.is_leaf, torch.autograd.grad(z.exp(), z, z.detach())
z.requires_grad_().sum().backward()  # fails
z.cpu().numpy(), torch.from_numpy(np.array([1j, 2])), z.cpu().cdouble(), complex(z[0, 0]).imag, copy.deepcopy(z)
f = io.BytesIO(); torch.save({"z": z.T}, f); f.seek(0); torch.load(f)
w = torch.nn.Parameter(z); o = torch.optim.Adam([w], 0.1); w.abs().sum().backward(); o.step(); o.zero_grad(); w, w.grad
torch.result_type(x, 1j), torch.promote_types(torch.float64, torch.cfloat), x.view(torch.int32), x.view(torch.uint8)
"""


@pytest.mark.parametrize("source", COMPLEX.strip().splitlines())
def test_complex(source, device, evaluates_like_pytorch):
    x, y = torch.randn(2, 2, 3).to(device)
    evaluates_like_pytorch(source, globals() | {"x": x, "z": torch.complex(y, x), "io": io, "np": np, "copy": copy})


FAMILIES = """
D.Gamma(a, rate=b).log_prob(b), D.Gamma(a, b).mode, D.Gamma(a, b).rsample((2,)).shape, D.Gamma(a, b).has_rsample
D.StudentT(a + 2).variance, D.Binomial(4, a).enumerate_support(), D.Weibull(a, b).expand((3, 2, 3)).cdf(b)
D.kl_divergence(D.Beta(a, b), D.Normal(0.0, b)), D.kl_divergence(*(D.Independent(D.Normal(a, s), 1) for s in (a, b)))
p = D.TransformedDistribution(D.Normal(a, b), [D.TanhTransform(cache_size=1), D.AffineTransform(1, scale=2)]); y = p.rsample(); y, p.log_prob(y), p.cdf(y)
p = D.TransformedDistribution(D.Independent(Line(a), 1), [Doubling(), D.ExpTransform().inv]); p.log_prob(-b), p.event_shape
p = D.MixtureSameFamily(D.Categorical(a), D.Normal(a, b)); p.log_prob(b[:, 0]), p.mean, p.variance, p.sample()
t = D.biject_to(D.constraints.simplex); t(a), t.inv(t(a)), t.forward_shape((2, 3)), D.constraints.interval(0.2, b).check(a)
a.requires_grad_(); torch.autograd.grad(D.Dirichlet(a).entropy().sum() + D.Categorical(logits=a).entropy().sum(), a)
p = copy.deepcopy(D.Normal(a, b)); p.loc, repr(p), p.support.check(a), list(p.arg_constraints), hasattr(p, "rate")
p = D.Normal(a, b); p.loc = b * 2; p.log_prob(a), p.mean, p.sample(), D.kl_divergence(p, D.Normal(a, b))
p, q = D.MultivariateNormal(a, torch.eye(3)), D.Binomial(4, a); p.loc = b; q.total_count = torch.full_like(a, 6); p.log_prob(a), q.mean
p = D.Independent(D.Gamma(a, b), 1); p.base_dist.rate = a; p.log_prob(b), D.kl_divergence(p, D.Independent(D.Gamma(b, b), 1))
p, q = D.Categorical(logits=a), D.Normal(a, b); a.mul_(3); p.entropy(), q.mean
p = torch.no_grad()(D.Categorical)(logits=a.requires_grad_()); p.entropy()
D.Normal(a, -b, validate_args=True)  # fails
D.Exponential(a, True).log_prob(-b)  # fails
D.kl_divergence(D.Gamma(a, b), Line(a))  # fails
"""


class Line(D.Distribution):
    support = D.constraints.real

    def __init__(self, slope):
        self.slope = slope
        super().__init__(slope.shape, validate_args=False)

    def log_prob(self, value):
        return self.slope * value


class Doubling(D.Transform):
    domain = codomain = D.constraints.real

    def _inverse(self, y):
        return y / 2

    def log_abs_det_jacobian(self, x, y):
        return torch.full_like(x, 2).log()


@pytest.mark.parametrize("source", FAMILIES.strip().splitlines())
def test_distributions(source, evaluates_like_pytorch):
    a, b = torch.rand(2, 2, 3) * 0.8 + 0.1
    evaluates_like_pytorch(source, globals() | {"a": a, "b": b}, 1e-3)


@pytest.mark.parametrize("name", ["ASGD", "Rprop", "Adafactor", "Muon"])
def test_rarer_optimizer(name, device, like_pytorch):
    weight = torch.nn.Parameter(torch.randn(4, 3).to(device))
    optimizer = getattr(torch.optim, name)([weight], lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()
    # Muon computes in bfloat16.
    like_pytorch(weight, sorted(optimizer.state[weight]), tolerance=3e-2 if name == "Muon" else 1e-4)


@pytest.mark.filterwarnings("ignore")
def test_anomalies():
    x = torch.zeros(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="(?i)nan"), torch.autograd.detect_anomaly():
        (x.sqrt() * 0).backward()
    assert not torch.is_anomaly_enabled()


RARE = """
torch.split_copy(x, 1), torch.slice_copy(x, -1, 1, None, 2), torch.view_copy(x, (-1,)), x.narrow_copy(2, 1, 2), x.mT.dim_order()
x.as_strided_scatter(x[0, 0, :2, :2] + 1, (2, 2), (1, 3), 2), x.clone().as_strided_((2, 2), (1, 2)), x.is_set_to(x.mT)
torch.conv_tbc(x[0], x[1, :2].mT, x[0, 0, 0, :7], 1), torch.empty_permuted((2, 3, 4), (2, 0, 1)).stride(), torch.sym_max(1, 0.5)
y = torch.fake_quantize_per_channel_affine(x.requires_grad_(), torch.rand(3), torch.arange(3).int(), 1, -2, 3); y, torch.autograd.grad(y.sum(), x)
nn.FractionalMaxPool2d(2, (4, 5), return_indices=True)(x), nn.functional.fractional_max_pool3d(x, 2, output_ratio=0.6)
m = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0); y = x[0, 0]; m(y, torch.arange(7)), m.log_prob(y), m.predict(y)
m = nn.LazyInstanceNorm2d(); m(x), m.state_dict(), nn.functional.adaptive_max_pool2d_with_indices(x, 2)
c, n = nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4); n(c(x)); nn.utils.fuse_conv_bn_eval(c.eval(), n.eval())(x)
[nn.utils.parametrizations.orthogonal(nn.Linear(8, size), orthogonal_map=kind).weight for size, kind in ((8, None), (3, None), (9, "cayley"))]
"""


@pytest.mark.parametrize("source", RARE.strip().splitlines())
def test_rarer_name(source, evaluates_like_pytorch):
    import torch.nn.utils.parametrizations

    evaluates_like_pytorch(source, {"torch": torch, "nn": torch.nn, "x": torch.randn(2, 3, 7, 8)})
