"""Each family's arithmetic against SciPy's distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayeslearn.families import FAMILIES
from tests.monte_carlo import ERRORS

TRUTH = {
    "gaussian": stats.norm,
    "bernoulli": lambda eta: stats.bernoulli(special.expit(eta)),
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
}
ONE = np.ones(())


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_the_distribution_of_that_name(name):
    family, rng = FAMILIES[name], np.random.default_rng(0)
    eta = rng.normal(0, 2, 2000)
    truth, y = TRUTH[name](eta), family.simulate(eta.copy(), ONE, rng).astype(float)

    def log_density(eta):
        return getattr(TRUTH[name](eta), "logpmf" if family.discrete else "logpdf")(y)

    assert abs(np.sum(y - truth.mean())) < ERRORS * np.sqrt(truth.var().sum())
    assert_allclose(family.mean(eta.copy()), truth.mean())
    assert_allclose(family.linear_predictor(truth.mean()), eta)
    assert_allclose(family.log_likelihood(y, eta.copy(), ONE), log_density(eta))
    assert_allclose(family.total_log_likelihood(y, eta.copy()), log_density(eta).sum())
    score, weight = family.score_and_weight(y, eta.copy())
    assert_allclose(score, (log_density(eta + 1e-5) - log_density(eta - 1e-5)) / 2e-5, atol=1e-5)
    assert_allclose(weight, truth.var())  # since each link is the canonical one


@pytest.mark.parametrize("spread", [0, 1, 1e3])
@pytest.mark.parametrize("shape", [(1,), (5000,), (3, 513)])
def test_bernoulli_keeps_its_digits_at_any_logit(shape, spread):
    family, logits = FAMILIES["bernoulli"], spread * np.random.default_rng(0).normal(size=shape)
    total = family.total_log_likelihood(np.ones(shape[-1]), logits.copy())
    assert_allclose(total, special.log_expit(logits).sum(axis=-1), rtol=1e-13, atol=1e-15)
    assert_allclose(family.mean(logits.copy()), special.expit(logits), atol=1e-300)
