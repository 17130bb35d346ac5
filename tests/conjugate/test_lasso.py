import numpy as np
import pytest

from bayeslearn.conjugate import basis, lasso
from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.conjugate.posterior import Noise


def assert_optimal(pull, slopes, rates):
    """The likelihood's gradient is a subgradient of the penalty."""
    free = np.abs(slopes) * rates > 1e-9
    np.testing.assert_allclose(pull[free] / rates[free], np.sign(slopes[free]), atol=1e-5)
    assert np.all(np.abs(pull[~free]) <= rates[~free])


@pytest.mark.parametrize("seed", range(20))
def test_modes_meet_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.uniform(-4, 4, 6)
    raw = rng.normal(size=(80, 6)) + rng.normal(3, 2, (80, 1))
    signal = (raw - 3) @ rng.normal(size=6) + rng.normal(size=80)
    rates = np.r_[0, units * 10 ** rng.uniform(-1, 1.5, 6)]
    columns = np.column_stack([np.ones(80), raw * units])
    working = basis.centred(columns)
    x, to_beta = working.features(columns), working.to_beta

    y = signal + 1e4
    theta, variance = lasso.linear_mode(
        LeastSquares.of(x, y, intercept=True), to_beta, rates, Noise()
    )
    residuals = y - x @ theta
    assert variance == pytest.approx(residuals @ residuals / 82)
    assert_optimal(x[:, 1:].T @ residuals / variance, theta[1:], rates[1:])
