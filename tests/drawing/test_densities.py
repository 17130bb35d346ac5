import pytest
from scipy import stats

from bayeslearn.drawing.densities import bulk, kde
from tests.plots.fitted import (
    assert_density,
)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "truth", [stats.norm(1e8, 1e-2), stats.expon(), stats.uniform(), stats.cauchy()]
)
def test_a_smoothed_density_follows_bounds_and_heavy_tails(truth, seed):
    draws = truth.rvs(40_000, random_state=seed)
    span = bulk(draws)
    x, height = kde(draws, span)
    assert_density(x[span.holds(x)], height[span.holds(x)], truth, 0.08)
