import math

import numpy as np
import pytest
from scipy import special, stats

from bayeslearn.conjugate.gprior import fixed_g_log_bayes_factor, jzs_log_bayes_factor


def brute_force(unexplained, slopes, n, scale):
    """Liang et al.'s integral on a grid far wider and finer than it needs."""
    log_g, step = np.linspace(-30, 110, 14001, retstep=True)
    g = np.exp(log_g)
    likelihood = (n - 1 - slopes) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * unexplained)
    prior = stats.invgamma.logpdf(g, 0.5, scale=n * scale**2 / 2) + log_g
    return special.logsumexp(likelihood + prior) + math.log(step)


@pytest.mark.parametrize("n", [4, 5, 12, 47, 1000, 10**6])
@pytest.mark.parametrize("scale", [1e-3, math.sqrt(2) / 4, 30.0])
def test_jzs_matches_brute_force(n, scale):
    unexplained = np.array([1, 1 - 1 / n, 0.9, 0.5, 0.1, 1e-3, 1e-12])[:, None]
    slopes = np.array([size for size in (1, 2, 3, 10, 45, 300) if size < n - 1])
    expected = np.vectorize(brute_force)(unexplained, slopes, n, scale)
    found = jzs_log_bayes_factor(unexplained, slopes, n, scale)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)


def test_published_value_for_a_large_sample():
    found = jzs_log_bayes_factor(0.01, 1, 10_000, math.sqrt(2) / 4)
    assert found == pytest.approx(23013.08, abs=0.005)


def test_the_intercept_alone_has_no_advantage_over_itself():
    assert jzs_log_bayes_factor([1.0, 0.5], [0, 1], 20, 0.5)[0] == 0
    assert fixed_g_log_bayes_factor(1.0, 0, 20, 20.0) == 0


def test_many_models_at_once_equal_one_at_a_time():
    rng = np.random.default_rng(0)
    unexplained, slopes = rng.uniform(0.05, 1, 3000), rng.integers(1, 3, 3000)
    together = jzs_log_bayes_factor(unexplained, slopes, 47, 0.35)
    for model in (0, 1500, 2999):
        alone = jzs_log_bayes_factor(unexplained[model], slopes[model], 47, 0.35)
        assert together[model] == pytest.approx(alone, abs=1e-7)
