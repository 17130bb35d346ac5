"""One set of exact posteriors, to which every method is held."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import bayeslearn as bl
from models import pima
from tests.monte_carlo import assert_evidence, assert_mean, assert_moments, quiet_fit

METHODS = {
    "nuts": "nuts",
    "chees": "chees",
    "metropolis": "metropolis",
    "independence": bl.Metropolis(proposal="student"),
    "gibbs": "gibbs",
    "importance": "importance",
    "smc": "smc",
}
X = np.array([-0.9472, 0.5401, -0.2166, 1.189, 1.317, -0.4056, -0.4449, 1.3284, 0.8338, 0.6044])
HOURS = np.array([3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]) / 100
COUNTS = np.array([3, 1, 4, 0])


def normal(y=X):
    precision = sample("precision", dist.Gamma(2, 1))
    sample("y", dist.Normal(sample("theta", dist.Normal(0, 1)), precision**-0.5), obs=y)


def maternity():
    sample("events", dist.Binomial(100, sample("theta", dist.Uniform(0, 1))), obs=0)


def exponential():
    sample("hours", dist.Exponential(sample("theta", dist.Gamma(2, 1))), obs=HOURS)


def half_normal():
    sample("hours", dist.HalfNormal(sample("theta", dist.Gamma(2, 1)) ** -0.5), obs=HOURS)


def simplex():
    sample(
        "y",
        dist.Categorical(sample("theta", dist.Dirichlet(np.ones(4)))),
        obs=np.repeat(range(4), COUNTS),
    )


def moments(distribution):
    return distribution.mean(), distribution.std()


# The posterior mean and sd of theta, and the log evidence. Four are from Kroese et al. (2019).
TRUTHS = {
    normal: (0.354194799, 0.260055569, -13.895433671),
    maternity: (*moments(stats.beta(1, 101)), -np.log(101)),
    exponential: (*moments(stats.gamma(14, scale=1 / (1 + HOURS.sum()))), -14.364606573),
    half_normal: (*moments(stats.gamma(8, scale=1 / (1 + HOURS @ HOURS / 2))), -17.403066875),
    simplex: (
        *moments(stats.beta(1 + COUNTS, 11 - COUNTS)),
        special.gammaln(COUNTS + 1).sum() + np.log(6) - special.gammaln(12),
    ),
}


def assert_posterior(fit, rows, mean, sd):
    summary = fit.summary().filter(regex=rows, axis=0)
    assert (np.abs(summary["mean"] - mean) < 4.5 * summary["mcse_mean"]).all()
    draws = np.dstack([values for name, values in fit.draws.items() if name in rows.split("|")])
    assert_mean(((draws - mean) / sd) ** 2, 1.0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("program", TRUTHS)
@pytest.mark.sweep(every=4)
def test_posterior_and_evidence(program, method):
    fit = bl.fit(program, method=METHODS[method], seed=0)
    *posterior, log_evidence = TRUTHS[program]
    assert fit.draws["theta"].shape[:2] == (4, 1000)
    assert_posterior(fit, "theta", *posterior)
    assert_evidence(fit.evidence(), log_evidence, errors=4)


@pytest.mark.parametrize("program", TRUTHS)
def test_the_exact_method_has_no_error(program):
    fit = bl.fit(program, seed=0)
    mean, sd, log_evidence = TRUTHS[program]
    summary, evidence = fit.summary().filter(regex="theta", axis=0), fit.evidence()
    assert (fit.method, evidence.method, evidence.se) == ("exact", "exact", 0)
    np.testing.assert_allclose([*summary["mean"], *summary["sd"]], np.r_[mean, sd], rtol=1e-7)
    assert evidence.log == pytest.approx(log_evidence, abs=1e-8)
    assert_moments(fit.draws["theta"], mean, sd)


@pytest.mark.parametrize("method", ["metropolis", "gibbs", "importance"])
def test_pima(method):
    fit = bl.fit(pima.small, pima.load(), method=method, seed=0)
    mean = np.array([-0.980476, 0.580302, 1.148383, 0.589797, 0.476219])
    sd = np.array([0.121925, 0.1152, 0.129487, 0.125649, 0.125386])
    assert_posterior(fit, "intercept|npreg|glu|bmi|ped", mean, sd)
    assert_evidence(fit.evidence(se=0.005), -257.232588, errors=4)


@pytest.mark.parametrize("method", [*METHODS, "exact"])
@pytest.mark.sweep(every=3)
def test_a_seed_repeats_the_fit_and_the_rest_of_a_fit_works(method):
    options = METHODS.get(method, method)
    fit, again = (bl.fit(normal, {"y": X}, method=options, seed=3) for _ in range(2))
    np.testing.assert_array_equal(fit.draws["theta"], again.draws["theta"])
    assert fit.method == method.replace("independence", "metropolis")
    prediction = fit.predict()
    mean = fit.draws["theta"].mean() if method == "exact" else fit.summary().loc["theta", "mean"]
    np.testing.assert_allclose(prediction.mean, mean)
    assert_mean(prediction.draws, 0.354194799)
    assert_mean(fit.prior_predictive().draws, 0)
    assert fit.to_arviz(log_likelihood=True)["log_likelihood"]["y"].shape == (4, 1000, 10)
    assert fit.aic() == pytest.approx(10 * np.log(2 * np.pi * X.var()) + 14)


@pytest.mark.parametrize("method", ["metropolis", "gibbs", "importance"])
def test_a_ready_made_model_under_an_improper_prior(method):
    fit = bl.fit(bl.Normal("x"), {"x": X}, method=method, seed=0)
    assert fit.method == method
    assert_mean(fit.draws["mu"] < -0.210485, 0.025)
    assert_mean(fit.draws["sigma"] ** 2 < 2.269618, 0.975)
    assert_evidence(fit.evidence(), -12.007374666, errors=4)


@pytest.mark.parametrize("method", METHODS)
def test_a_bare_log_density(method):
    precision = np.array([[2.0, -1.5], [-1.5, 2.0]])
    start = dist.Normal(0, 5).expand([2]) if method == "smc" else np.zeros(2)
    fit = bl.sample(
        lambda x: -(x - 3) @ precision @ (x - 3) / 2, start, method=METHODS[method], seed=0
    )
    assert_posterior(fit, "x", 3, np.sqrt(2 / 1.75))
    assert_evidence(fit.evidence(), np.log(2 * np.pi / np.sqrt(1.75)), errors=4)


@pytest.mark.parametrize("method", ["independence", "importance", "smc"])
def test_methods_that_jump_weigh_separate_modes(method):
    def program():
        means = jnp.array([-6.0, 6.0])
        a = sample("a", dist.Normal(1, 4))
        sample(
            "y",
            dist.MixtureSameFamily(dist.Categorical(np.ones(2) / 2), dist.Normal(a - means, 0.3)),
            obs=0.0,
        )

    fit = bl.fit(program, method=METHODS[method], seed=0)
    masses = stats.norm(1, np.hypot(4, 0.3)).pdf([-6, 6]) / 2
    assert_mean(fit.draws["a"] > 0, masses[1] / masses.sum(), truth_error=0.01 * (method == "smc"))
    assert_evidence(fit.evidence(), np.log(masses.sum()), errors=4)


@pytest.mark.parametrize("method", ["nuts", "metropolis", "gibbs", "importance"])
@pytest.mark.parametrize(
    "program",
    [
        lambda: sample("y", dist.Poisson(sample("theta", dist.Gamma(1e-3, 1e-3))), obs=np.zeros(3)),
        lambda: sample("y", dist.Binomial(10, sample("theta", dist.Beta(0.05, 0.05))), obs=10),
    ],
)
@pytest.mark.sweep(every=3)
def test_mass_that_float64_cannot_resolve_is_reported(program, method):
    fit = quiet_fit(program, method=method, seed=0)
    assert "'theta' reaches closer to its bound" in str(fit.problems)
