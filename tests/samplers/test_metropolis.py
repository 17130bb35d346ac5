import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

import bayeslearn as bl
from tests.monte_carlo import assert_mean, assert_moments, quiet_fit


def gamma():
    sample("x", dist.Gamma(3, 2))


@pytest.mark.parametrize(
    "proposal",
    [
        lambda now: {"x": dist.LogNormal(jnp.log(now["x"]) + 0.3, 0.8)},  # lopsided
        lambda now: {"x": dist.Normal(now["x"], 2)},  # often outside the support
        lambda now: {"x": dist.Uniform(now["x"] / 4, 2 * now["x"])},  # some moves have no way back
        {"x": dist.Exponential(0.5)},
        "prior",
    ],
)
@pytest.mark.sweep(every=3)
def test_proposals_get_their_hastings_correction(proposal):
    fit = bl.fit(gamma, method=bl.Metropolis(proposal=proposal, thin=20), seed=0)
    assert_moments(fit.draws["x"], 1.5, np.sqrt(3) / 2)


def test_the_textbook_random_walk():
    """Kroese et al. (2019): rings on a square, under a standard normal step."""

    def log_density(x):
        radius = jnp.linalg.norm(x)
        inside = jnp.abs(x).max() < 2 * np.pi
        return jnp.where(inside, -radius / 4 + jnp.log1p(jnp.sin(2 * radius)), -jnp.inf)

    fit = bl.sample(log_density, np.zeros(2), method=bl.Metropolis(scale=1, thin=100), seed=0)
    assert_moments(fit.draws["x"], 0, np.sqrt(9.442568296))
    assert_mean(np.linalg.norm(fit.draws["x"], axis=-1), 3.882366878)
    assert_mean(fit.sample_stats["acceptance_rate"], 0.580, truth_error=0.0007)


def test_the_walk_learns_a_covariance_that_the_mode_does_not_show():
    covariance = np.array([[1.0, 95.0], [95.0, 10_000.0]])
    root = np.linalg.cholesky(covariance)

    def log_density(x):  # a Laplace distribution, whose peak is a kink
        return -np.sqrt(2) * jnp.abs(jnp.linalg.solve(root, x)).sum()

    fit = bl.sample(log_density, np.zeros(2), method="metropolis", seed=0)
    assert_moments(fit.draws["x"], 0, np.array([1, 100]))
    assert 0.2 < fit.sample_stats["acceptance_rate"].mean() < 0.45


def test_a_step_that_is_far_too_small_is_reported():
    assert "worth only" in str(quiet_fit(gamma, method=bl.Metropolis(scale=1e-3), seed=0).problems)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"proposal": "stroll"}, "'walk'"),
        ({"proposal": {"y": dist.Normal()}}, "each of 'x'"),
        ({"proposal": lambda now: now}, "continuous NumPyro distribution"),
        ({"proposal": {"x": dist.Normal().mask(False)}}, "proper"),
        ({"proposal": {"x": dist.Normal(np.zeros(2))}}, "has shape"),
        ({"scale": [1, 2]}, "scale is"),
        ({"scale": 1, "proposal": "prior"}, "random walk's"),
        ({"thin": 0}, "thin"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(bl.ModelError, match=message):
        bl.fit(gamma, method=bl.Metropolis(**options))


def test_a_proposal_that_never_changes_sign_is_reported():
    def rescale(now):
        return {"x": dist.LogNormal(jnp.log(jnp.abs(now["x"])), 1)}

    method = bl.Metropolis(proposal=rescale, init={"x": 1.0})
    fit = quiet_fit(lambda: sample("x", dist.Normal(1, 0.7)), method=method, seed=0)
    assert "does not reach" in str(fit.problems)
