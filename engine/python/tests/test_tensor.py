"""Each line is run twice, since a call that has been seen takes another way."""

import copy
import io
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

NUMBERS = """
i / 2, i // 2, i % 3, i * 2, i * 2.0, i + True, i ** 2, i ** 2.0, 2 ** i, 2.0 ** i, 7 // (i + 1), 7 % (i + 1), 1 - i, 1 / (i + 1)
-x, +x, abs(x), ~i, ~b, i << 2, i >> 1, 1 << i, i & 5, i | 8, i ^ 3, b & b, b | True, b + b, b * 2, b * 2.5
x @ x.T, x.mT, x > 0, x == x, x != 0, 0 < x, x == None, x != "a"
i += 2; i *= 3; i //= 2; i %= 5; i -= 1; i
x /= 2; x **= 2; x += i; x
i += 0.5; i  # fails
i /= 2; i  # fails
[(i + n, i * n, x - n, n - x, i % n, i ** abs(n), x ** n, i == n, i.byte() + n, b * n) for n in (1, 2, 3, -4, 2**30)]
x + torch.ones(5)  # fails
x + "a"  # fails
x @ x  # fails
torch.tensor(2**62) + 1, torch.tensor([2**53 + 1]).item(), torch.full((2,), 2**60 + 1), i * (2**40 + 1)
torch.full((2,), 2), torch.full((2,), 2.0), torch.full((2,), True), torch.arange(3), torch.arange(3.0), torch.arange(1, 2, 0.25)
torch.where(b, 1, 0), torch.where(b, 1.0, 0), torch.where(b, i, 2.0), torch.where(b), i.clamp(max=2.0), i.clamp(1, 3)
i.masked_fill(b, 2), x.masked_fill(b, float("-inf")), torch.linspace(0, 1, 3), i.sum(), i.float().mean(), b.sum()
i.mean()  # fails
x.half() * 2.5, x.bfloat16() + x.half(), x.double() + x, i.int() + i, i.int() * torch.tensor(2), x.half() * torch.tensor(2.0).double()
torch.tensor([1, 2.0]), torch.tensor([True, 2]), torch.tensor([]), torch.tensor([[], []]), torch.tensor(range(3)), torch.tensor((x[0, 0], x[0, 1]))
torch.tensor([[1, 2], [3]])  # fails
torch.tensor(["a"])  # fails
torch.tensor([1, 2], requires_grad=True)  # fails
torch.Tensor([1, 2]), torch.LongTensor([1.5]), torch.FloatTensor(2, 3).shape, torch.Tensor().shape, x.new([1]), x.type(torch.LongTensor), x.type(), isinstance(x, torch.FloatTensor)
x.new_zeros(2), x.new_ones(2, 1), x.new_full((2,), 3), x.new_tensor([1]), torch.zeros((2, 1)), torch.ones(size=(2,)), torch.zeros(x.shape[:1] + (2,)), torch.ones(2, dtype=int), torch.ones(2, dtype=bool)
torch.zeros(torch.tensor(2), np.int64(3)), x.view(np.prod(x.shape)), x.view(torch.tensor(12)), x * np.float32(2), np.float64(2) * x, x.sum(np.int64(1))
int(i[1, 1]), float(x[0, 0]), bool(b[0, 1]), [0, 1, 2][i[0, 1]], list(range(i[0, 2])), i[0, 1].item(), b.tolist(), round(x[0, 0].item(), 2), math.sqrt(i[1, 0])
bool(x)  # fails
x.item()  # fails
len(x[0, 0])  # fails
len(x), [row for row in i], 3 in i, list(reversed(i)), x.shape, x.size(-1), x.shape.numel(), x.dim(), x.stride(), x.T.is_contiguous(), x.element_size()
x.size(2)  # fails
x.sum(2)  # fails
x.view(5)  # fails
x.T.view(12)  # fails
x.sum(nonsense=1)  # fails
x.max(1), x.max(1).indices, x.max(), x.sort(descending=True).values, x.topk(2), torch.max(x, -x), x.mean(dim=(0, 1)), x.sum(axis=0, keepdims=True), x.std(0, unbiased=False)
x.split(3, 1), x.chunk(2), x.unbind(), torch.cat((x, x), dim=-1), torch.stack([x, x]), torch.einsum("ij,kj->ik", x, x), torch.einsum("ij->j", [x]), torch.meshgrid(i[0], i[1], indexing="ij")
x.nonzero().shape, (i % 3).unique(), torch.unique(i % 3, return_counts=True), b.nonzero(as_tuple=True), torch.equal(x, x), torch.allclose(x, x + 1), i.flatten().bincount()
o = torch.empty(0); torch.add(x, 1, out=o) is o, o
x.add_(1) is x, x.contiguous() is x, x.to(torch.float32) is x, x.float() is x, x.cpu() is x, x.detach() is x
x.unsqueeze_(0).shape, x.squeeze_().shape, x.t_().shape, x
x.resize_(2, 2), torch.zeros(2).resize_(2, 2).fill_(1)
x.view(torch.int32), i.to(x), i.type_as(x), x.to("cpu", torch.int64), x.to(dtype=torch.bool), x.long(), x.byte().dtype
x.norm(), x.norm(p=1, dim=1), torch.norm(x, "fro"), x.norm(float("inf")), torch.linalg.norm(x, dim=-1), F.normalize(x), x.softmax(-1), F.softmax(x, dim=1), F.one_hot(i[0], 5)
x.repeat(2, 1), x.repeat_interleave(2, dim=0), x.expand(2, -1, -1), x.permute(1, 0), x.flip([0]), x.flip(0, 1), x.roll(1), x.tril(), x.cumsum(0), x.flatten(), x.movedim(0, 1)
torch.finfo(torch.float16).max, torch.finfo().eps, torch.iinfo(torch.int64).max, torch.promote_types(torch.int64, torch.half), torch.result_type(i, 1.0), torch.pi, torch.device("cuda:0"), x.device, x.dtype
torch.linalg.inv(torch.zeros(2, 2))  # fails
F.embedding(i, torch.zeros(3, 2))  # fails
F.cross_entropy(x, torch.tensor([0, 1, 9]))  # fails
copy.deepcopy(x), copy.copy(x), pickle.loads(pickle.dumps([x.T, b, nn.Parameter(x)])), {x: 1}[x]
torch.ones(2, 3, device="meta") @ torch.ones(3, device="meta") is None, str(torch.ones(2, device="meta")), x.to("meta").is_meta
torch.range(1, 2, 0.5), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), torch.signal.windows.hann(4), torch.get_device(x)
torch._foreach_mul([x, x], 2), torch.relu_(x), torch.numel(x), torch.is_tensor(x), torch.broadcast_shapes((2, 1), (3,))
"""

INDEXING = """
x[1], x[-1, 2], x[:, 1], x[1:, ::2], x[..., 0], x[None], x[:, None, 1:-1], x[5:], x[...], x[()], x[:, :100]
x[[0, 2]], x[[0, 1], [1, 2]], x[:, [0, 3]], x[i[0, :2]], x[torch.arange(3), torch.tensor([0, 1, 0])], x[range(3), [1, 1, 1]], x[i[0, 1]], x[np.array([1, 0])], x[[]]
x[b], x[x[:, 0] > 0], x[:, b[0]], x[True], x[False], x[[True, False, True]], x[b[:, 0], 1]
y = torch.arange(24).view(2, 3, 4); y[[0, 1], :, [1, 2]], y[0, :, [1, 2]], y[:, [[0], [1]], [1, 2]], y[..., None, [0]], y[i[0, 1] : i[0, 3]]
x[3]  # fails
x[0, 0, 0]  # fails
x[[5]]  # fails
x[::-1]  # fails
x[0.5]  # fails
x[x]  # fails
x[b[0]]  # fails
x[0] = 1; x[:, 1] = torch.tensor([7, 8, 9]); x[2, 2:] += 5; x
x[b] = 0; x[[0, 1], [1, 2]] = torch.tensor([5.0, 6.0]); x[x < 0] *= 2; x[[2]] = x[[0]]; x
i[0] = 2.9; i[1, 1] = x[0, 0]; i[2] = True; i[None, 1, 2:] = torch.ones(1, 2); i
v = x[1]; v += 1; x[1, 1:3].zero_(); x, v
i[1:] = i[:-1].clone(); i[:, 0] = np.int64(4); i
x[0] = torch.ones(3); x  # fails
x.requires_grad_(); x[0] = 1; x  # fails
w = x.clone().requires_grad_(); y = torch.zeros(3, 4); y[1] = w[0] * 2; y[2][1:].copy_(w[2, 1:]); y[0, [0, 0]].sum(); (y * y).sum().backward(); w.grad
"""

PRINTING = """
str(x), str(i), str(b), str(x[0, 0]), str(x.double()), str(i.int()), str(torch.zeros(0, 3)), str(x * 1e-6), str(x * 1e4), str(x.round())
str(torch.arange(2000.0).view(40, 50)), str(torch.tensor([float("nan"), float("inf"), 1.5])), str(x.half()), str(torch.ones(2, 2, 2))
x.requires_grad_(); str(x), str(x.sum()), str(x * 2), str(x.mean()), str(x @ x.T), str(x[0]), str(x.view(-1)), str(x.relu()), str(x.softmax(1)), str(nn.Parameter(x))
f"{x[0, 0]:.3f} {i[0, 1]} {i[0, 1]:03d} {i[0]} {x.shape} {x[0, 0]!r}", "%.2f %d" % (x[0, 0], i[1, 1]), str(x.max(0))
f"{x:.2f}"  # fails
torch.set_printoptions(precision=2, sci_mode=False); s = str(x * 1e-5); torch.set_printoptions(profile="default"); s
"""

RANDOM = """
torch.rand(5), torch.rand(3, 7), torch.rand(3, dtype=torch.float64), torch.rand_like(x)
torch.randn(3), torch.randn(16), torch.randn(5, 7), torch.randn(1), torch.randn(40, dtype=torch.float64), torch.randn_like(x.T)
torch.randint(10, (5,)), torch.randint(-5, 2**20, (2, 3)), torch.randint(2**40, (3,)), torch.randint(low=0, high=3, size=(4,)), torch.randperm(9), torch.randint_like(i, 7)
x.uniform_(-2, 3).clone(), x.normal_(1, 2).clone(), x.T.uniform_().clone(), i.random_(5).clone(), i.random_().clone(), x.exponential_()
torch.normal(0, 1, (20,)), torch.normal(x, 2.0), torch.normal(x, x.abs()), torch.bernoulli(x.sigmoid())
p = x.softmax(1); torch.multinomial(p, 1), torch.multinomial(p, 3), torch.multinomial(p, 5, replacement=True), p[0].multinomial(1)
g = torch.Generator().manual_seed(7); torch.rand(2, generator=g), torch.rand(2), torch.randperm(5, generator=g), g.initial_seed()
s = torch.get_rng_state(); a = torch.rand(2); torch.set_rng_state(s); a, torch.rand(2)
torch.rand(20, dtype=torch.bfloat16), torch.rand(3, dtype=torch.half), torch.randn(20, dtype=torch.half), torch.rand(2000, dtype=torch.bfloat16).max(), torch.rand(1)
[f(torch.empty(6, 5)) for f in (nn.init.xavier_uniform_, nn.init.xavier_normal_, nn.init.kaiming_uniform_, nn.init.kaiming_normal_, nn.init.orthogonal_, nn.init.eye_)]
nn.init.trunc_normal_(torch.empty(6, 5), std=0.02), nn.init.trunc_normal_(torch.empty(30), a=-0.5, b=1), nn.init.trunc_normal_(torch.empty(30), a=1, b=2), torch.rand(1)
nn.init.sparse_(torch.empty(6, 5), 0.5), nn.init.dirac_(torch.empty(4, 2, 3), 2)
F.gumbel_softmax(x), F.gumbel_softmax(x, 0.5, True), torch.rand(1)
"""

COMPLEX = """
z = torch.complex(x, x.flip(0)); z, z * 2j, 1 - z, (1j * x).exp(), z.real, z.imag, z.abs(), z.conj(), z.mH, z[1, ::2], z[0, 0].item(), z[0].tolist() == z[0].tolist(), str(z[0])
z = torch.tensor([1 + 2j, 3]); z[1] = 4j; z.real += 1; z, z.cdouble(), z.is_complex(), z.numpy(), torch.tensor(np.array([1j])), torch.zeros(1, dtype=torch.cfloat)
a = np.array([1j, 2]); z = torch.from_numpy(a); a *= 2; y = z + 0; z += 1; a, y
torch.fft.irfft(torch.fft.rfft(x) * torch.polar(torch.ones(3), x[:, 0])), torch.view_as_complex(x.view(3, 2, 2))
w = nn.Parameter(torch.complex(x, x)); w.register_hook(lambda g: g * 1j); o = torch.optim.Adam([w], 0.1); (w * w).abs().sum().backward(); o.step(); w, w.grad, w.data
torch.complex(x, x).requires_grad_().sum().backward()  # fails
z = torch.complex(x, -x); pickle.loads(pickle.dumps(z.T[1:])), copy.deepcopy(z)
"""

NUMPY = """
x.numpy(), np.asarray(i), np.array(b), x.T.numpy(), x[0, 0].numpy(), np.sin(x), np.mean(x.numpy()), np.stack([x, x]), x + np.ones(4), np.array([x[0, 0], x[0, 1]])
a = np.arange(6.0).reshape(2, 3); torch.from_numpy(a), torch.tensor(a), torch.as_tensor(a.T), torch.Tensor(a), torch.tensor([a, a]), torch.tensor(np.float32(1)), torch.LongTensor(a)
a = np.zeros(3); t = torch.from_numpy(a); a[0] = 1; u = t + 0; t[1] = 2; t.add_(1); a, t, u
a = x.numpy(); a[0] = 5; s = x.sum(); x[1].zero_(); x.mul_(2); a, x, s
a = np.zeros((4, 4)); t = torch.from_numpy(a[1:, ::2]); v = t[0]; a += 1; v += 1; a, t
a = np.ones(3); t = torch.from_numpy(a); a *= 4; del a; t * 1, str(t)
w = torch.ones(2, requires_grad=True); a = w.detach().numpy(); o = torch.optim.SGD([w], 0.5); w.sum().backward(); o.step(); a
w = torch.ones(2, requires_grad=True); w.sum().backward(); g = w.grad.numpy(); w.sum().backward(); g
x.requires_grad_().numpy()  # fails
torch.from_numpy(np.arange(3)[::-1])  # fails
torch.from_numpy(np.array(["a"]))  # fails
"""


def lines(*tables):
    return [line for table in tables for line in table.strip().splitlines()]


@pytest.mark.parametrize("source", lines(NUMBERS, INDEXING, PRINTING, RANDOM, COMPLEX, NUMPY))
def test_expression(source, evaluates_like_pytorch):
    for _ in range(2):
        torch.manual_seed(0)
        i = torch.arange(12).view(3, 4)
        names = {"x": torch.randn(3, 4), "i": i, "b": i % 3 == 1}
        modules = {"torch": torch, "nn": nn, "F": F, "np": np, "math": math, "copy": copy, "pickle": pickle}
        evaluates_like_pytorch(source, names | modules)


def test_default_dtype_and_device(device, like_pytorch):
    with torch.device(device):
        assert torch.ones(1).device.type == torch.tensor(1).device.type == nn.Linear(1, 1).weight.device.type == device
    assert torch.ones(1).device.type == "cpu"
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    try:
        whole = torch.arange(3)
        like_pytorch(torch.ones(1), torch.tensor(1.5), torch.rand(2), nn.Linear(2, 1).weight, torch.arange(2.0))
        like_pytorch(whole / 3, whole * 0.1, whole.sqrt(), whole.float(), torch.where(whole > 0, whole, 0.1))
    finally:
        torch.set_default_dtype(torch.float32)


def test_moves(device, like_pytorch):
    x = torch.randn(3, 4, requires_grad=True)
    y = x.to(device)
    picked = y[torch.tensor([0, 2])] * torch.tensor(2.0) + y[y > 0].sum()
    picked.cpu().square().sum().backward()
    like_pytorch(picked, x.grad, y.device.type == device, y.argmax().item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool])
def test_save_and_load(dtype, device, like_pytorch):
    base = torch.arange(12).view(3, 4).to(device, dtype)
    torch.save({"base": base, "view": base.T[1:], "rest": [1, 2.5, "a", None, base.shape, dtype]}, "file.pt")
    loaded = torch.load("file.pt")
    assert loaded["base"].device == base.device
    loaded["base"].zero_()
    like_pytorch(loaded, torch.load("file.pt", map_location="cpu"))


FILES = Path(__file__).parents[2] / "torch/serialization/fixtures"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["checkpoint", "checkpoint-legacy", "complex", "no-checksums", "sparse", "whole-model"]
)
def test_load_pytorchs_files(name, like_pytorch):
    loaded = torch.load(FILES / f"{name}.pt", weights_only=not name.startswith(("whole-model", "checkpoint")))
    loaded = [repr(loaded), loaded.state_dict()] if name == "whole-model" else loaded
    like_pytorch(tree_map(lambda leaf: leaf.to_dense() if isinstance(leaf, torch.Tensor) else leaf, loaded))


def test_load_unsigned_tensors(like_pytorch):
    like_pytorch({name: tensor.tolist() for name, tensor in torch.load(FILES / "flagged.pt").items()})


@pytest.mark.brazier
def test_load_other_files():
    with pytest.raises(pickle.UnpicklingError, match="getcwd is not allowed"):
        torch.load(FILES / "command.pt")
    with pytest.raises(RuntimeError, match="float8"):
        torch.load(FILES / "float8.pt")
    assert any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(torch.load(FILES / "version-1.safetensors")))


def test_load_runs_no_code_unless_asked(like_pytorch):
    file = io.BytesIO()
    torch.save(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), file)
    with pytest.raises(pickle.UnpicklingError, match="weights_only"):
        torch.load(io.BytesIO(file.getvalue()))
    like_pytorch(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(torch.ones(2)))
    with torch.serialization.safe_globals([nn.Sequential, nn.modules.linear.Linear, nn.modules.activation.ReLU]):
        assert isinstance(torch.load(io.BytesIO(file.getvalue()))[1], nn.ReLU)
    assert nn.modules.sparse.Embedding is nn.Embedding
    with pytest.raises(RuntimeError):
        torch.load(io.BytesIO(file.getvalue()[:-40]))


@pytest.mark.brazier
def test_load_takes_arrays_of_numbers():
    torch.save([np.eye(2, dtype="float32"), np.float64(1.5)], "numbers.pt")
    array, number = torch.load("numbers.pt")
    assert (torch.from_numpy(array).tolist(), array.sum(), number) == ([[1, 0], [0, 1]], 2, 1.5)
    torch.save(np.array([None]), "objects.pt")
    with pytest.raises(pickle.UnpicklingError, match="holds object"):
        torch.load("objects.pt")


@pytest.mark.filterwarnings("ignore")
def test_sparse(device, like_pytorch):
    values, dense = torch.randn(4, requires_grad=True), torch.randn(3, 2).to(device).requires_grad_()
    matrix = torch.sparse_coo_tensor([[0, 1, 1, 0], [2, 0, 2, 2]], values).to(device)
    products = torch.spmm(matrix, dense) + matrix @ dense + torch.sparse.mm(matrix, dense)
    products.square().sum().backward()
    merged, rows = matrix.coalesce(), dense.detach().relu().to_sparse_csr()
    like_pytorch(products, dense.grad, values.grad, merged.indices(), merged.values(), matrix.t().to_dense())
    like_pytorch(matrix.is_sparse, rows.layout, rows.crow_indices(), pickle.loads(pickle.dumps(rows)).to_dense())


def test_assert_close():
    torch.testing.assert_close({"a": [torch.ones(2), 1.0]}, {"a": [torch.ones(2) + 1e-7, 1.0]})
    with pytest.raises(AssertionError, match=r"Mismatched elements: 1 / 2 \(50.0%\)\nGreatest absolute .* \(1,\)"):
        torch.testing.assert_close(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 2.1]))
    with pytest.raises(AssertionError, match="dtype"):
        torch.testing.assert_close(torch.ones(1), torch.ones(1).double())
