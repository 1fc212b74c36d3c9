"""torch.distributions: densities, moments, divergences and their gradients."""

from math import inf
from typing import Any

import torch
from support import data, ints, leaf, refuses, show
from torch import Tensor


def continuous_distributions() -> None:
    D = torch.distributions
    raw = leaf(3, 3)
    loc, a, b = raw[0], raw[1] + 1.3, raw[2] * 2 + 4.5
    line, share = data(2, 3) * 2, data(2, 3) * 0.45 + 0.5

    def density(d: Any, value: Tensor) -> None:
        logs = d.log_prob(value)
        show(
            [
                d.batch_shape,
                d.has_rsample,
                d.mean,
                d.variance,
                logs,
                d.expand([4, 2, 3]).log_prob(value)[3],
            ]
        )
        show(
            [
                torch.autograd.grad(logs.sum(), raw, retain_graph=True),
                d.sample([5]).shape,
            ]
        )

    def quantiles(d: Any, value: Tensor) -> None:
        density(d, value)
        show([d.cdf(value), d.icdf(share), d.entropy()])

    for d in [
        D.Normal(loc, a),
        D.Laplace(loc, scale=a),
        D.Cauchy(loc, a),
        D.Gumbel(loc, b),
    ]:
        quantiles(d, line)
        show([d.mode, d.stddev])
    for d in [
        D.LogNormal(loc, a),
        D.HalfNormal(a),
        D.HalfCauchy(a),
        D.Exponential(a),
        D.Weibull(a, b),
    ]:
        quantiles(d, line.exp())
        show(d.mode)
    for d in [D.Gamma(a, b), D.Chi2(b), D.InverseGamma(b, a)]:
        density(d, line.exp())
        show([d.entropy(), d.mode, d.cdf(line.exp())])
    for d in [
        D.Kumaraswamy(a, b),
        D.ContinuousBernoulli(logits=loc * 4),
        D.ContinuousBernoulli(a / 3),
    ]:
        quantiles(d, share)
    quantiles(D.Uniform(loc - 3.5, b), line)
    quantiles(D.Pareto(a, b), line.exp() + 3)
    quantiles(D.GeneralizedPareto(loc, b, loc * 0.4), share + 1)
    density(D.FisherSnedecor(b, b + 2), line.exp())
    density(D.VonMises(loc, b), line)
    density(D.StudentT(b, loc, a), line)
    density(D.Beta(a, b), share)
    show(
        [
            D.StudentT(b).entropy(),
            D.StudentT(a).variance,
            D.Beta(a, b).entropy(),
            D.Beta(a, b).mode,
        ]
    )
    show(D.RelaxedBernoulli(torch.tensor(0.5), logits=loc).log_prob(share))
    show(D.Normal(0.5, 2.5).log_prob(line))


def discrete_distributions() -> None:
    D = torch.distributions
    raw = leaf(2, 3)
    chances, counts = raw * 0.45 + 0.5, ints([0, 1, 4]).float()

    def density(d: Any, value: Tensor) -> None:
        logs = d.log_prob(value)
        show(
            [
                d.batch_shape,
                d.event_shape,
                d.mean,
                d.variance,
                logs,
                d.sample([5]).shape,
                d.sample().dtype,
            ]
        )
        show(torch.autograd.grad(logs.sum(), raw, retain_graph=True))

    for d in [
        D.Binomial(5, chances),
        D.Geometric(logits=raw),
        D.NegativeBinomial(2.5, chances),
        D.Poisson(raw + 2),
    ]:
        density(d, counts)
        show(d.mode)
    for d in [D.Bernoulli(chances), D.Bernoulli(logits=raw * 9)]:
        density(d, counts.clamp(max=1))
        show([d.entropy(), d.probs, d.logits, d.mode, d.enumerate_support()])
    for d in [D.Categorical(chances), D.Categorical(logits=raw)]:
        density(d, ints([[2], [0], [1]]))
        show(
            [
                d.entropy(),
                d.probs,
                d.logits,
                d.mode,
                d.enumerate_support(),
                d.expand([4, 2]).sample().shape,
            ]
        )
    density(D.OneHotCategorical(logits=raw), torch.eye(3)[1])
    density(D.Multinomial(5, chances), counts)
    density(D.Dirichlet(raw + 1.5), data(3).softmax(0))
    show(
        [
            D.Multinomial(5, chances).entropy(),
            D.Binomial(5, chances).entropy(),
            D.Geometric(chances).entropy(),
        ]
    )
    show([D.Dirichlet(raw + 2.5).entropy(), D.Dirichlet(raw + 2.5).mode])
    show(
        D.RelaxedOneHotCategorical(torch.tensor(0.7), chances).log_prob(
            data(3).softmax(0)
        )
    )
    masked = D.Categorical(logits=raw.masked_fill(raw > 0.5, -inf))
    show([masked.entropy(), masked.probs])


def distributions_of_vectors() -> None:
    D = torch.distributions
    raw = leaf(2, 3, 3)
    loc, matrix, value = raw[:, 0], raw @ raw.mT + torch.eye(3), data(4, 1, 3)

    def density(d: Any, value: Tensor) -> None:
        logs = d.log_prob(value)
        show(
            [
                d.batch_shape,
                d.event_shape,
                logs,
                d.sample([5]).shape,
                d.expand([3, 2]).sample().shape,
            ]
        )
        show(torch.autograd.grad(logs.sum(), raw, retain_graph=True))

    normals = [
        D.MultivariateNormal(loc, matrix),
        D.MultivariateNormal(loc, precision_matrix=matrix[0]),
        D.MultivariateNormal(loc[0], scale_tril=torch.linalg.cholesky(matrix)),
        D.LowRankMultivariateNormal(loc, raw[..., :2], raw[0, 1] + 2),
    ]
    for d in normals:
        density(d, value)
        show(
            [
                d.entropy(),
                d.variance,
                d.covariance_matrix,
                d.precision_matrix,
                d.scale_tril,
            ]
        )
        show([D.kl_divergence(d, other) for other in normals])
    wishart = D.Wishart(torch.tensor(5.5), matrix)
    density(wishart, matrix[0].detach() * 2)
    show([wishart.mean, wishart.variance, wishart.mode, wishart.entropy()])
    density(
        D.LKJCholesky(3, raw[:, 0, 0] + 2),
        D.transforms.CorrCholeskyTransform()(data(3)),
    )
    density(D.LogisticNormal(loc, 1.5), data(4).softmax(0))
    diagonal = D.Independent(D.Normal(raw, raw.exp()), 1)
    mixture = D.MixtureSameFamily(D.Categorical(logits=loc), diagonal)
    density(mixture, value)
    show([mixture.mean, mixture.variance, diagonal.entropy()])
    show(
        D.MixtureSameFamily(D.Categorical(logits=loc), D.Normal(loc, 1.5)).cdf(data(2))
    )


def transforms_of_distributions() -> None:
    D = torch.distributions
    x = data(2, 3)
    halves = [D.ExpTransform(), D.AffineTransform(1.5, -2.5)]
    for t in [
        D.ExpTransform(),
        D.SigmoidTransform(),
        D.SoftplusTransform(),
        D.TanhTransform(cache_size=1),
        D.AffineTransform(x[0], x[1] + 2, event_dim=1),
        D.StickBreakingTransform(),
        D.CorrCholeskyTransform(),
        D.ComposeTransform(
            [
                D.ExpTransform(),
                D.PowerTransform(x[0] * 0.2 + 0.5),
                D.StickBreakingTransform(),
            ]
        ),
        D.IndependentTransform(D.TanhTransform(), 1),
        D.ReshapeTransform([2, 3], [6]),
        D.CatTransform(halves, -1, [1, 2]),
        D.StackTransform(halves, 0),
        D.CumulativeDistributionTransform(D.Normal(0.5, 1.5)),
        D.biject_to(D.constraints.interval(-1.5, 4.5)),
        D.biject_to(D.constraints.less_than(2.5)),
    ]:
        y = t(x)
        show(
            [
                y,
                t.inv(y),
                t.log_abs_det_jacobian(x, y),
                t.inv.log_abs_det_jacobian(y, x),
                t.forward_shape(x.shape),
            ]
        )
    for constraint in [
        D.constraints.simplex,
        D.constraints.lower_cholesky,
        D.constraints.positive_definite,
    ]:
        inside = D.transform_to(constraint)(data(2, 3, 3))
        show([inside, constraint.check(inside), constraint.check(data(2, 3, 3))])
    squashed = D.TransformedDistribution(
        D.Normal(x, 0.5), [D.TanhTransform(), D.AffineTransform(1, -2)]
    )
    show(
        [
            squashed.log_prob(x + 0.5),
            squashed.cdf(x + 0.5),
            squashed.icdf(x * 0.4 + 0.5),
            squashed.has_rsample,
        ]
    )
    shares = D.TransformedDistribution(D.Normal(x, 0.5), D.StickBreakingTransform())
    show([shares.batch_shape, shares.event_shape, shares.log_prob(data(4).softmax(0))])


def divergences() -> None:
    D = torch.distributions
    raw = leaf(4, 2)
    a, b, c, d = raw[0] + 1.5, raw[1] + 3.5, raw[2] + 1.5, raw[3] + 2.5

    def both(p: Any, q: Any) -> None:
        divergence = D.kl_divergence(p, q)
        show(
            [divergence, torch.autograd.grad(divergence.sum(), raw, retain_graph=True)]
        )

    for Kind in [D.Normal, D.LogNormal, D.Laplace, D.Cauchy, D.Gumbel, D.Gamma, D.Beta]:
        both(Kind(a, b), Kind(c, d))
    for Kind in [
        D.Exponential,
        D.Poisson,
        D.HalfNormal,
        D.Dirichlet,
        D.Categorical,
        D.OneHotCategorical,
    ]:
        both(Kind(a), Kind(d))
    for Kind in [D.Bernoulli, D.Geometric, D.ContinuousBernoulli]:
        both(Kind(a / 4), Kind(logits=c))
    both(D.Binomial(4, a / 4), D.Binomial(4, c / 4))
    both(D.Bernoulli(a / 4), D.Poisson(b))
    both(D.Normal(a, b), D.Laplace(c, d))
    both(D.Independent(D.Normal(a, b), 1), D.Independent(D.Normal(c, d), 1))
    narrow, beta = D.Uniform(a / 10, b / 5), D.Beta(a, b)
    for p in [narrow, beta, D.Gamma(a, b), D.Exponential(a), D.Pareto(a, b)]:
        for q in [
            D.Normal(c, d),
            D.Exponential(c),
            D.Gamma(c, d),
            D.Uniform(c * 0, d),
            D.Beta(c, d),
        ]:
            show(D.kl_divergence(p, q))
    for p in [narrow, D.Gamma(a, b), D.Exponential(a), D.Normal(a, b)]:
        show(
            [
                D.kl_divergence(p, D.Gumbel(c, d)),
                D.kl_divergence(p, D.Pareto(c / 40, d)),
            ]
        )
    show(
        [
            D.kl_divergence(D.Pareto(a + 2, b), D.Pareto(c, d)),
            D.kl_divergence(D.Laplace(a, b), D.Normal(c, d)),
        ]
    )
    show(
        D.kl_divergence(
            D.Categorical(ints([[1, 0], [1, 1]]).float()),
            D.Categorical(ints([1, 0]).float()),
        )
    )
    refuses(lambda: D.kl_divergence(D.StudentT(b), D.Normal(a, b)))
    refuses(lambda: D.Bernoulli(a / 4, logits=a))
