"""Probability distributions."""

# ruff: noqa: F401
from __future__ import annotations

import re as _re
import sys as _sys
from typing import Any as _Any

from .._absent import absent as _absent
from . import _engine, constraints, kl, transforms, utils
from ._composite import Independent, MixtureSameFamily, TransformedDistribution
from ._seeded import (
    Bernoulli,
    Categorical,
    Exponential,
    Laplace,
    LogNormal,
    Multinomial,
    MultivariateNormal,
    Normal,
    OneHotCategorical,
    Uniform,
)
from .constraint_registry import biject_to, transform_to
from .distribution import BuiltIn as _BuiltIn
from .distribution import Distribution, ExponentialFamily
from .kl import kl_divergence, register_kl
from .transforms import *

for _name in """Beta Binomial Cauchy Chi2 ContinuousBernoulli Dirichlet ExpRelaxedCategorical FisherSnedecor Gamma
GeneralizedPareto Geometric Gumbel HalfCauchy HalfNormal InverseGamma Kumaraswamy LKJCholesky LogisticNormal
LogitRelaxedBernoulli LowRankMultivariateNormal NegativeBinomial OneHotCategoricalStraightThrough Pareto Poisson
RelaxedBernoulli RelaxedOneHotCategorical StudentT VonMises Weibull Wishart""".split():
    globals()[_name] = type(_name, (_BuiltIn,), {"__module__": __name__})

__all__ = [name for name in list(globals()) if not name.startswith("_") and name != "annotations"]

# PyTorch has a module for each, such as `torch.distributions.multivariate_normal`.
_MODULES = "exp_family fishersnedecor lkj_cholesky lowrank_multivariate_normal relaxed_categorical studentT"
for _name in (*(_re.sub(r"(?<=[a-z])([A-Z])", r"_\1", each).lower() for each in _engine.classes), *_MODULES.split()):
    if _name not in ("constraint", "transform"):
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]


def __getattr__(name: str) -> _Any:
    return _absent(__name__)(name)
