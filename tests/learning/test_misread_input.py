"""Functions and data that could be misread without a sign."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from bayeslearn import DataError, ModelError, learning

X = np.random.default_rng(0).normal(1, 1, 40)


def test_discrete_latents_are_refused():
    def program(y):
        shift = numpyro.sample("shift", dist.Bernoulli(0.5))
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()) + shift), obs=y)

    with pytest.raises(ModelError, match="'shift' is discrete"):
        learning.maximum_likelihood(program, {"y": X})
    for tool in (learning.score, learning.fisher_information):
        with pytest.raises(ModelError, match="'shift' is discrete"):
            tool(program, {"y": X}, {"mu": 0})


@pytest.mark.parametrize("kind", [jnp.asarray, np.array, float])
def test_jax_steps_may_share_their_work(kind):
    shared = {}

    def log_likelihood(mean):
        shared["total"] = kind(X.sum() + 40 * mean)  # as many values again are missing
        return -jnp.sum((X - mean) ** 2)

    found = learning.em(
        lambda _: shared["total"], lambda total: jnp.divide(total, 80), log_likelihood, 0.0
    )
    assert found.value == pytest.approx(X.mean(), abs=1e-6)


@pytest.mark.parametrize("law", [stats.poisson([0.5, 0.5, 0.9]), stats.bernoulli([0.2, 0.4, 0.9])])
def test_counts_that_are_all_0_or_1_are_scored_by_their_law(law):
    found = learning.mean_loss([0, 0, 1], law, "log")
    assert found.value == pytest.approx(-law.logpmf([0, 0, 1]).mean())


def test_a_log_density_takes_one_point():
    found = learning.kl_divergence(stats.norm(), lambda x: -math.log(2) - math.fabs(x))
    exact = math.log(2) + math.sqrt(2 / math.pi) - stats.norm.entropy()
    assert found.value == pytest.approx(exact, abs=1e-5)
    found = learning.cross_entropy(X.reshape(20, 2), lambda x: -x @ x)
    assert found.value == pytest.approx(X @ X / 20)


def test_a_numpyro_density_is_0_outside_its_support():
    narrow = dist.Uniform(0, 1, validate_args=False)
    assert learning.kl_divergence(stats.uniform(0, 2), narrow).value == np.inf


@pytest.mark.parametrize(
    "call",
    [
        learning.censored_normal,
        lambda x: learning.gaussian_mixture(x, 1),
        lambda x: learning.cross_entropy(x, stats.norm()),
        lambda x: learning.mean_loss(x, X),
        lambda x: learning.mean_loss(X, x),
    ],
)
def test_masked_values_are_missing(call):
    with pytest.raises(DataError):
        call(np.ma.masked_greater(X, 2))


def test_pandas_labels_say_what_goes_together():
    table = pd.DataFrame({"a": X[:20], "b": 9 * X[20:]})
    found = learning.gaussian_mixture(table, 1)
    assert found.logpdf(table[["b", "a"]]).sum() == pytest.approx(found.log_likelihood)
    with pytest.raises(DataError, match="another order"):
        learning.censored_normal(table["a"], upper=table["b"].sort_values())


def test_an_estimate_has_the_members_of_the_toolbox():
    found = learning.mean_loss(X, 0.0)
    assert found.interval(prob=0.9) == pytest.approx(
        stats.norm.interval(0.9, found.value, found.se)
    )
    assert found.relative_error == pytest.approx(stats.sem(X**2) / np.mean(X**2))
