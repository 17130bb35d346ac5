"""Programs with discrete latents, against sums done by hand."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import bayeslearn as bl
from tests.monte_carlo import assert_evidence, assert_mean

RNG = np.random.default_rng(2)
COUNTS = RNG.poisson(np.repeat([3.0, 1.3], [12, 18]))
Y = RNG.normal(np.repeat([0, 2.5], [25, 15]))


def change_point(counts):
    switch = sample("switch", dist.DiscreteUniform(1, len(counts) - 1))
    early, late = sample("early", dist.Gamma(2, 1)), sample("late", dist.Gamma(2, 1))
    sample("counts", dist.Poisson(jnp.where(np.arange(30) < switch, early, late)), obs=counts)


def change_point_truth():
    def marginal(part):
        return special.gammaln(2 + part.sum()) - (2 + part.sum()) * np.log(1 + len(part))

    logs = np.array([marginal(COUNTS[:k]) + marginal(COUNTS[k:]) for k in range(1, 30)])
    log_evidence = special.logsumexp(logs) - np.log(29) - special.gammaln(COUNTS + 1).sum()
    weights, k = special.softmax(logs), np.arange(1, 30)
    late = (2 + COUNTS.sum() - np.cumsum(COUNTS)[:-1]) / (31 - k)
    return log_evidence, weights @ k, weights @ late


@pytest.mark.parametrize("method", ["auto", "gibbs", "metropolis"])
def test_a_change_point(method):
    log_evidence, switch, late = change_point_truth()
    fit = bl.fit(change_point, {"counts": COUNTS}, method=method, seed=0)
    assert fit.draws["switch"].dtype.kind == "i"
    assert_mean(fit.draws["switch"], switch)
    assert_mean(fit.draws["late"], late)
    assert_mean(fit.predict().draws[..., -1], late)
    if method == "auto":
        assert fit.evidence().log == pytest.approx(log_evidence, abs=1e-7)
        np.testing.assert_allclose(fit.summary().loc[["switch", "late"], "mean"], [switch, late])
    else:
        assert_evidence(fit.evidence(), log_evidence, errors=4)
    with pytest.raises(bl.ModelError, match="'switch' is discrete"):
        fit.bic()


def outliers(y):
    share, shift = sample("share", dist.Beta(2, 2)), sample("shift", dist.Normal(2, 1))
    with numpyro.plate("row", len(y)):
        z = sample("z", dist.Bernoulli(share), infer={"enumerate": "parallel"})
        sample("y", dist.Normal(z * shift, 1), obs=y)


@pytest.mark.parametrize("method", ["auto", "gibbs", "smc"])
def test_mixture_labels(method):
    share, shift = np.meshgrid(np.linspace(0, 1, 201)[1:-1], np.linspace(-3, 7, 201))
    ones = share[..., None] * stats.norm(shift[..., None]).pdf(Y)
    both = ones + (1 - share[..., None]) * stats.norm.pdf(Y)
    logs = np.log(both).sum(-1) + stats.beta(2, 2).logpdf(share) + stats.norm(2).logpdf(shift)
    weights = special.softmax(logs)
    labels = np.einsum("ij,ijk->k", weights, ones / both)
    fit, doubtful = bl.fit(outliers, {"y": Y}, method=method, seed=0), np.abs(labels - 0.5) < 0.47
    assert_mean(fit.draws["shift"], np.sum(weights * shift))
    assert_mean(fit.draws["z"][..., doubtful], labels[doubtful])
    assert_evidence(fit.evidence(), special.logsumexp(logs) + np.log(0.005 * 0.05), errors=4)


def test_nuts_refuses_by_name():
    with pytest.raises(bl.ModelError, match=r"'z' is discrete.*NUTS"):
        bl.fit(outliers, {"y": Y}, method="nuts")


def test_a_network_of_discrete_sites_alone():
    def lawn():
        rain = sample("rain", dist.Bernoulli(0.2))
        sprinkler = sample("sprinkler", dist.Bernoulli(jnp.where(rain, 0.01, 0.4)))
        sample("wet", dist.Bernoulli(jnp.array([[0, 0.9], [0.8, 0.99]])[rain, sprinkler]), obs=1)

    rainy, dry = 0.2 * (0.01 * 0.99 + 0.99 * 0.8), 0.8 * 0.4 * 0.9
    fit = bl.fit(lawn, seed=0)
    assert fit.evidence().log == pytest.approx(np.log(rainy + dry))
    assert fit.summary().loc["rain", "mean"] == pytest.approx(rainy / (rainy + dry))
    assert_mean(bl.fit(lawn, method="gibbs", seed=0).draws["rain"], rainy / (rainy + dry))


def test_an_unknown_number_of_trials_has_draws_but_no_evidence():
    seen = np.array([31, 28, 35])

    def program():
        n = sample("n", dist.Poisson(50))
        sample("seen", dist.Binomial(n, sample("p", dist.Beta(2, 2))), obs=seen)

    n = np.arange(35, 200)
    logs = stats.poisson(50).logpmf(n) + np.log(special.comb(n[:, None], seen)).sum(axis=1)
    logs += special.betaln(2 + seen.sum(), 2 + 3 * n - seen.sum())
    fit = bl.fit(program, seed=0)
    assert (fit.method, fit.updates) == ("gibbs", {"n": "slice", "p": "beta draw"})
    assert_mean(fit.draws["n"], special.softmax(logs) @ n)
    with pytest.raises(bl.ModelError, match="'n' was not summed out"):
        fit.evidence()


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_labels_that_depend_on_each_other_are_not_treated_apart(method):
    y, stay = Y[20:28], np.array([[0.8, 0.2], [0.3, 0.7]])

    def chain():
        def step(previous, value):
            state = sample("state", dist.Categorical(jnp.asarray(stay)[previous]))
            sample("y", dist.Normal(2.0 * state, 1.5), obs=value)
            return state, None

        scan(step, 0, y)

    paths = np.array(list(itertools.product([0, 1], repeat=8)))
    logs = np.log(stay[np.c_[np.zeros(256, int), paths[:, :-1]], paths]).sum(axis=1)
    logs += stats.norm(2 * paths, 1.5).logpdf(y).sum(axis=1)
    assert_mean(bl.fit(chain, method=method, seed=0).draws["state"], special.softmax(logs) @ paths)
