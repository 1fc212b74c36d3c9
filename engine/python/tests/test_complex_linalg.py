"""Complex matrices with what OpInfo's samples lack: repeated values, exact zeros, and other options."""

import pytest
import torch
from torch import linalg as L

EXPRESSIONS = """
w, V = L.eigh(q * torch.tensor([1, 1, 2, 2]) @ q.mH); (w, V.mH @ V, V * w @ V.mH)
w, V = L.eigh(z, "U"); (w, V.abs(), grad(V.abs().pow(3).sum() + w.exp().sum(), z))
U, S, Vh = L.svd(q[:, :2] * 3); (S, U.mH @ U, U[:, :2] * S @ Vh)
U, S, Vh = L.svd(z[:3, :1] @ z[:1]); (S, Vh @ Vh.mH, U * S @ Vh[:3])
U, S, V = torch.svd(z[:2]); (S, U * S @ V.mH)
U, S, Vh = L.svd(z); grad(grad((U @ Vh * c).real.sum(), z, create_graph=True)[0].abs().sum(), z)
t = z.detach().real.triu().cfloat().requires_grad_(); Q, R = L.qr(t); (Q, R, grad((Q * c + R * c).real.sum(), t))
t = z.detach().real.triu().requires_grad_(); Q, R = L.qr(t); (Q, R, grad((Q * c + R * c).real.sum(), t))
(torch.geqrf(torch.eye(3, 2) + 0j), L.qr(torch.zeros(3, 2) + 0j, "complete"), L.qr(c * 1e25)[0], L.qr(c, "r"))
[L.cond(c, p) for p in (1, -1, 2, -2, torch.inf, "fro", "nuc")]
(L.matrix_rank(c[:, :2] @ c[:2]), L.matrix_rank(c, hermitian=True), L.pinv(c, hermitian=True))
(L.lstsq(c[:, :2], c[0], driver="gelsd"), L.lstsq(c[:2], c[:2, :3], driver="gels")[0], L.solve(c, c[0]))
s = c * torch.tensor([1, 0, 1, 1]); (L.inv_ex(s)[1], L.lu_factor_ex(s)[2], L.cholesky_ex(s.mH @ s)[1], L.det(s))
[L.lu_solve(*L.lu_factor(c), z, left=left, adjoint=adjoint) for left in (True, False) for adjoint in (True, False)]
[torch.triangular_solve(z, c, upper, turned)[0] for upper in (True, False) for turned in (True, False)]
[torch.ormqr(*torch.geqrf(c), z, left, turned) for left in (True, False) for turned in (True, False)]
x = torch.complex(torch.randn(37), torch.randn(37) * 9); (x.logcumsumexp(0), (x.imag * 1j).logcumsumexp(0), torch.logaddexp(x, x.conj() + 4j))
(torch.logspace(1j, 2 - 1j, 4, 2), torch.ldexp(c, torch.tensor(3)), torch.gradient(c, spacing=0.5))
x = torch.normal(torch.full((40000,), 1 + 3j), 2.0); [round(v.item()) for v in (x.mean().real, x.mean().imag, x.var())]
U, S, Vh = L.svd(z); grad(1000 * (U @ Vh * c).real.sum() + L.eigh(z + z.mH)[1].abs()[0, 0], z)
"""


@pytest.mark.parametrize("source", EXPRESSIONS.strip().splitlines())
def test_expression(source, evaluates_like_pytorch):
    c, z = (torch.complex(*torch.randn(2, 4, 4)) for _ in range(2))
    names = {"c": c, "z": z.requires_grad_(), "q": L.qr(c)[0], "L": L, "grad": torch.autograd.grad, "torch": torch}
    evaluates_like_pytorch(source, names, 1e-3)


def test_refusals():
    with pytest.raises(RuntimeError):
        L.lu_factor(torch.zeros(2, 2) + 0j)[0].tolist()
    with pytest.raises(RuntimeError):
        (torch.ones(2) + 0j).softmax(0)


@pytest.mark.brazier
def test_a_loss_that_depends_on_a_phase_has_its_own_derivative():
    def vectors(pairs):
        z = torch.view_as_complex(pairs)
        found = (L.eigh(z[:2] + z[:2].mH)[1], *L.svd(z, False)[::2], *L.svd(z.mH, False)[::2])
        return tuple(map(torch.view_as_real, found))

    assert torch.autograd.gradcheck(vectors, torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True))
