import numpy as np
import pytest
from arviz_stats.base import array_stats

from bayeslearn.samplers import weights


@pytest.mark.parametrize("tail", [0.2, 0.6, 1.0])
def test_pareto_k_equals_arvizs(tail):
    log_weights = tail * np.random.default_rng(0).exponential(size=10_000)
    _, theirs = array_stats.psislw(-log_weights)
    assert weights.pareto_k(log_weights) == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_resampling_gives_each_draw_its_share_to_within_one(seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(50, 0.2), size=3)
    copies = [np.bincount(row, minlength=50) for row in weights.resample(shares, 200, rng)]
    assert np.abs(copies - 200 * shares).max() < 1
