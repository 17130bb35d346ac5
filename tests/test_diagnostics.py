import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from bayeslearn import diagnostics

AXES = {"chain_axis": 0, "draw_axis": 1}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 100), (3, 250), (4, 101)])
def test_figures_equal_arviz(seed, chains, length):
    rng = np.random.default_rng(seed)
    noise = rng.standard_t(4, size=(chains, length, 6))
    columns = [
        signal.lfilter([1], [1, -rho], noise[..., column], axis=1)
        for column, rho in enumerate([-0.5, 0, 0.5, 0.9, 0.99, 0.3])
    ]
    columns[1] += np.arange(chains)[:, None] + 1e8
    columns[5] = np.round(columns[5] * 3)
    columns += [columns[0] > 0, columns[3] > np.quantile(columns[3], 0.02)]
    draws = np.dstack(columns)
    found = diagnostics.convergence(draws, tail=0.05)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws, **AXES), rtol=1e-5)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, **AXES), rtol=1e-4)
    np.testing.assert_allclose(found.ess_tail, tail, rtol=1e-4)
    mean = array_stats.ess(draws, method="mean", **AXES)
    np.testing.assert_allclose(diagnostics.ess_mean(draws), mean, rtol=1e-4)


def test_nested_r_hat_equals_arviz():
    rng = np.random.default_rng(0)
    draws = rng.standard_t(4, size=(24, 10, 1)) + np.repeat([0, 0.5, 1], 8)[:, None, None]
    halves = np.vstack(np.split(draws[..., 0], 2, axis=1))
    nests = np.repeat(range(6), 8)

    def of_scores(values):
        scores = stats.norm.ppf((stats.rankdata(values) - 0.375) / (values.size + 0.25))
        return array_stats.rhat_nested(scores.reshape(48, 5), nests, method="identity", **AXES)

    expected = max(of_scores(halves), of_scores(np.abs(halves - np.median(halves))))
    assert diagnostics.convergence(draws, 3).r_hat[0] == pytest.approx(expected, rel=1e-5)


def test_a_constant_has_no_diagnostics():
    assert np.isnan(diagnostics.convergence(np.full((4, 50, 1), 0.1))).all()
