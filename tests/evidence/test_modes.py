import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import bayeslearn as bl
from bayeslearn.optimize import search
from benchmarks import known_evidence
from tests.monte_carlo import assert_evidence, assert_mean, quiet_fit


def test_switchable_labels_get_the_whole_evidence_and_equal_shares():
    program, truth = known_evidence.three_labels()
    fit = bl.fit(program, seed=0)
    assert not fit.problems
    assert "6 modes" in fit.reason
    assert_mean(fit.draws["means"] > 3, 1 / 3)
    assert_evidence(fit.evidence(), truth, errors=4)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_mode_in_8_dimensions_is_found_and_weighed(seed):
    program, masses = known_evidence.two_modes(8, [0.5, 0.5], [-3, 4], [1, 0.2])
    fit = bl.fit(program, seed=seed)
    assert_mean(fit.draws["x"].mean(axis=-1) > 0, special.softmax(masses)[1])
    assert_evidence(fit.evidence(), special.logsumexp(masses), errors=4)


def test_a_narrow_mode_written_with_logaddexp_is_found_after_nuts():
    def log_density(x):
        wide, narrow = dist.Normal(-3, 1).log_prob(x).sum(), dist.Normal(4, 0.2).log_prob(x).sum()
        return jnp.logaddexp(wide, narrow)

    with pytest.warns(bl.FitWarning, match="2 modes"):
        fit = bl.sample(log_density, np.zeros(8), method="nuts", seed=0)
    for method in ("auto", "bridge"):
        evidence = fit.evidence(method=method)
        assert abs(evidence.log - np.log(2)) < 4 * evidence.se < 0.04


def test_modes_that_no_proposal_fits_get_chains_of_their_own():
    program, truth = known_evidence.modes_in_60()
    _, masses = known_evidence.two_modes(1, [0.7, 0.3], [-6, 6], [0.3, 1])
    fit = bl.fit(program, seed=0)
    assert (fit.method, fit.problems) == ("nuts", [])
    assert_mean(fit.draws["x"] > 0, special.softmax(masses)[1], truth_error=0.003)
    assert_evidence(fit.evidence(), truth, errors=4)


def signs(size, centre=0):
    def program():
        a = sample("a", dist.Normal(centre, 2).expand([size]))
        sample("y", dist.Normal(a**2, 0.3), obs=np.full(size, 4.0))

    a = np.linspace(-5, 5, 2001)
    terms = stats.norm(centre, 2).logpdf(a) + stats.norm(a**2, 0.3).logpdf(4)
    return program, size * known_evidence.log_integral(terms, a)


@pytest.mark.parametrize("centre", [0, -8], ids=["half of the mass", "all of it"])
def test_the_evidence_counts_a_mode_that_the_fit_missed(centre, monkeypatch):
    program, truth = signs(1, centre)
    with monkeypatch.context() as patch:
        patch.setattr("bayeslearn.optimize.starts.scatter", lambda _, n, *__: np.full((n, 1), 2.0))
        fit = bl.fit(program, method="nuts", seed=0)
    with pytest.warns(bl.FitWarning, match="draws missed"):
        assert_evidence(fit.evidence(), truth, errors=4)


def test_many_modes_are_all_found_and_too_many_are_reported(monkeypatch):
    program, truth = signs(5)
    assert_evidence(bl.fit(program, seed=0).evidence(), truth, errors=4)
    monkeypatch.setattr(search, "_MOST_MODES", 10)
    assert quiet_fit(program, seed=0).problems
    assert "probably missing" in str(quiet_fit(program, method="importance", seed=0).problems)
