import numpy as np
import pytest
from scipy import special, stats

from bayeslearn.conjugate.quadrature import Unresolved, integrate

NONE = np.zeros(1)


@pytest.mark.parametrize("seed", range(12))
def test_a_peak_of_any_place_width_and_skew(seed):
    rng = np.random.default_rng(seed)
    shapes, shifts = 10 ** rng.uniform(-0.5, 6, 2), rng.uniform(-40, 40, 2)
    size = 1 + seed % 2
    truth = stats.loggamma(shapes[:size], loc=shifts[:size])
    with np.errstate(over="ignore"):
        grid = integrate(lambda points: truth.logpdf(points).sum(axis=1) + 7, [NONE] * size)
    assert grid.log_mass == pytest.approx(7, abs=1e-7)
    np.testing.assert_allclose(grid.weights.ravel() @ grid.points, truth.mean(), atol=1e-7)
    drawn = grid.draw(50_000, rng)
    for axis in range(size):
        points, levels = grid.cdf(axis)
        own = stats.loggamma(shapes[axis], loc=shifts[axis])
        np.testing.assert_allclose(levels, own.cdf(points), atol=2e-6)
        assert stats.kstest(drawn[:, axis], own.cdf).pvalue > 1e-4


def test_a_tilted_ridge():
    truth = stats.multivariate_normal([2, -9], [[1, 0.099], [0.099, 0.01]])
    assert integrate(truth.logpdf, [NONE, NONE]).log_mass == pytest.approx(0, abs=1e-7)


def test_a_narrow_mode_far_from_a_wide_one():
    def log_density(points):
        return special.logsumexp(stats.norm([0, 12], [1, 0.02]).logpdf(points), axis=1)

    assert integrate(log_density, [NONE]).log_mass == pytest.approx(np.log(2), abs=1e-7)


@pytest.mark.parametrize(
    "log_density",
    [
        lambda u: -np.logaddexp(0, u),
        lambda u: np.where(u < 300, -np.logaddexp(0, -u), np.nan),
        lambda u: -np.log1p(np.abs(u)),
    ],
)
def test_no_finite_mass_is_refused(log_density):
    with pytest.raises(Unresolved):
        integrate(lambda points: log_density(points[:, 0]), [NONE])
