"""Optimism and the decompositions, where the answer is known in closed form."""

import numpy as np
import pytest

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
