"""Optimism, the decompositions and divergences, where the answer is known in closed form."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayeslearn as bl
from bayeslearn import learning
from tests.monte_carlo import ERRORS


def generate(rng, rows):
    x = rng.normal(size=rows)
    return {"x": x, "y": rng.normal(1 + 2 * x, 3)}


def truth(table):
    return 1 + 2 * table["x"]


def half_the_mean(train, test):
    return train["y"].mean() / 2


def assert_near(estimate, value, most_se=np.inf):
    assert abs(estimate.value - value) < ERRORS * estimate.se + 1e-9, estimate
    assert estimate.se < most_se


DATA = generate(np.random.default_rng(0), 30)


def test_least_squares_gives_mallows_cp():
    squares = np.polyfit(DATA["x"], DATA["y"], 1, full=True)[1][0]
    risk = learning.in_sample_risk("y ~ x", DATA)
    assert risk.value == pytest.approx(squares / 30 + 2 * squares / 28 * 2 / 30)


def test_a_smoother_has_twice_its_trace_in_optimism():
    def three_nearest(train, test):
        nearest = np.abs(test["x"][:, None] - train["x"]).argsort()[:, :3]
        return train["y"][nearest].mean(axis=1)

    risk = learning.in_sample_risk(three_nearest, DATA, variance=9, seed=0)
    assert_near(risk.optimism, 2 * 9 / 3, most_se=0.4)
    shrunk = bl.Linear("y ~ x", prior=bl.priors.GPrior(0.25))
    assert_near(learning.in_sample_risk(shrunk, DATA, variance=9, seed=0).optimism, 18 * 1.2 / 30)
    with pytest.raises(bl.ModelError, match="variance="):
        learning.in_sample_risk(three_nearest, DATA)


def test_the_optimism_of_a_proportion():
    data = {"y": ["yes"] * 6 + ["no"] * 14}
    risk = learning.in_sample_risk(
        lambda train, test: np.mean(train["y"] == "yes"), data, repeats=400, seed=0
    )
    assert risk.training.value == pytest.approx(0.21)
    assert_near(risk.optimism, 2 * 0.21 / 20, most_se=0.002)


def test_the_decompositions_of_a_function():
    parts = learning.bias_variance(half_the_mean, generate, truth, rows=10, seed=0)
    assert_near(parts.irreducible, 9, 0.1)
    assert_near(parts.squared_bias, 4 + 1 / 4, 0.1)
    assert_near(parts.variance, 13 / 10 / 4, 0.05)

    parts = learning.approximation_estimation(
        lambda train, test: train["y"].mean(), DATA, generate, truth, seed=0
    )
    assert_near(parts.approximation, 4, 0.05)
    assert_near(parts.estimation, (DATA["y"].mean() - 1) ** 2, 0.05)
    assert "approximation" in repr(parts)


def test_a_truth_that_is_not_the_generators_is_refused():
    with pytest.raises(bl.DataError, match="not the mean"):
        learning.approximation_estimation("y ~ x", DATA, generate, lambda t: 1 + t["x"], seed=0)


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
