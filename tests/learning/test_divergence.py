import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayeslearn as bl
from bayeslearn import learning
from tests.learning.test_risk import DATA, assert_near


@pytest.mark.parametrize(
    ("p", "q", "divergence"),
    [
        ([0.5, 0.5, 0], [0.25, 0.25, 0.5], np.log(2)),
        (pd.Series({"a": 0.9, "b": 0.1}), pd.Series({"b": 0.1, "a": 0.9}), 0),
        (stats.norm(1e6, 2), stats.norm(1e6 + 1, 3), np.log(1.5) + 5 / 18 - 0.5),
        (stats.Normal(mu=0, sigma=2), stats.norm(1, 3), np.log(1.5) + 5 / 18 - 0.5),
        (stats.cauchy(), stats.cauchy(2, 3), np.log(20 / 12)),
        (stats.beta(0.5, 0.5), stats.uniform(), np.log(4 / np.pi)),
        (stats.t(3), stats.norm(), 1.5 + np.log(2 * np.pi) / 2 - stats.t(3).entropy()),
        (stats.uniform(10), stats.beta(2, 2, 10), 2 - np.log(6)),
        (stats.dirichlet([2, 2]), stats.dirichlet([1, 1]), np.log(6) - 5 / 3),
        (stats.poisson(3), stats.poisson(5), 3 * np.log(0.6) + 2),
        (
            stats.multivariate_normal([0, 0]),
            stats.multivariate_normal([1, 0], 2),
            np.log(2) - 0.25,
        ),
        (dist.Normal(0.0, 2.0), dist.Normal(1.0, 3.0), np.log(1.5) + 5 / 18 - 0.5),
        (stats.expon(), lambda x: np.log(2) - 2 * x, 1 - np.log(2)),
    ],
)
def test_divergences(p, q, divergence):
    assert_near(learning.kl_divergence(p, q, seed=0), divergence, most_se=0.003)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ([0.5, 0.5], [1, 0]),
        (stats.cauchy(), stats.norm()),
        (stats.cauchy(), stats.logistic()),
        (stats.norm(8), stats.expon()),
        (stats.norm(), lambda x: stats.truncnorm.logpdf(x, -5, 5)),
        (stats.poisson(1), stats.binom(50, 0.02)),
    ],
)
def test_an_infinite_divergence_is_not_given_a_finite_value(p, q):
    assert learning.kl_divergence(p, q).value == np.inf


def test_cross_entropy_is_entropy_plus_divergence():
    p, q, sample = stats.gamma(2), stats.lognorm(1), DATA["x"]
    total = p.entropy() + learning.kl_divergence(p, q).value
    assert learning.cross_entropy(p, q).value == pytest.approx(total)
    assert learning.cross_entropy([0.2, 0.8], [0.2, 0.8]).value == special.entr([0.2, 0.8]).sum()
    kde = stats.gaussian_kde(sample)
    assert learning.cross_entropy(sample, kde).value == pytest.approx(-kde.logpdf(sample).mean())


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        ([1, 2], [2, 1], "sum of 1"),
        (stats.poisson(1), stats.norm(), "discrete"),
        (stats.norm(), stats.laplace(0, 0.001), "underflows"),
        ([0.1, 0.4], stats.norm(), "cross_entropy"),
        (stats.norm([0, 1]), stats.norm(), "one distribution"),
    ],
)
def test_things_that_have_no_divergence(p, q, message):
    with pytest.raises((bl.ModelError, bl.DataError), match=message):
        learning.kl_divergence(p, q)
