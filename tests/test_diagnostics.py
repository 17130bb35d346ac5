import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from bayeslearn import diagnostics

AXES = {"chain_axis": 0, "draw_axis": 1}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 100), (3, 250)])
def test_figures_equal_arviz(seed, chains, length):
    rng = np.random.default_rng(seed)
    noise = rng.standard_t(4, size=(chains, length, 6))
    columns = [
        signal.lfilter([1], [1, -rho], noise[..., column], axis=1)
        for column, rho in enumerate([-0.5, 0, 0.5, 0.9, 0.99, 0.3])
    ]
    columns[1] += np.arange(chains)[:, None] + 1e8
    columns[5] = np.round(columns[5] * 3)
    draws = np.dstack(columns)
    found = diagnostics.convergence(draws)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws, **AXES), rtol=1e-5)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, **AXES), rtol=1e-4)
    np.testing.assert_allclose(found.ess_tail, tail, rtol=1e-4)
    mean = array_stats.ess(draws, method="mean", **AXES)
    np.testing.assert_allclose(diagnostics.ess_mean(draws), mean, rtol=1e-4)


def test_a_constant_has_no_diagnostics():
    assert np.isnan(diagnostics.convergence(np.full((4, 50, 1), 0.1))).all()
