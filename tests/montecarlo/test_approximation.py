import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayeslearn as bl
from bayeslearn import montecarlo as mc
from tests.monte_carlo import ERRORS
from tests.montecarlo.objectives import second_moment


def robbins_monro(f, *arguments, **options):
    return mc.robbins_monro(jax.grad(f), *arguments, **options)


each_method = pytest.mark.parametrize(
    "method", [robbins_monro, mc.kiefer_wolfowitz, mc.stochastic_counterpart]
)


def assert_near(result, truth, precision):
    assert np.all(np.abs(result.x - truth) <= ERRORS * result.x_se + 1e-6), result
    assert np.all(result.x_se < precision)


@each_method
def test_the_best_rate_of_a_proposal(method):
    result = method(second_moment, 0.25, stats.expon(scale=10), bounds=(0.01, 0.39), seed=0)
    assert_near(result, 0.124438862, 0.002)
    if result.value is not None:
        assert abs(result.value - 17840.8247) < ERRORS * result.se


@each_method
def test_a_regression_in_awkward_units(method):
    def squared_error(b, z):
        design = jnp.array([1, 100 * z[0], 0.01 * (z[0] + 0.2 * z[1])])
        return (design @ (b - np.array([50, 0.02, -300])) + z[2]) ** 2

    result = method(squared_error, np.zeros(3), stats.norm(np.zeros(3)), seed=0)
    assert_near(result, [50, 0.02, -300], [0.02, 0.001, 8])


@each_method
def test_the_newsvendors_kink(method):
    def cost(stock, demand):
        return stock - 10 * jnp.minimum(stock, demand)

    demand = stats.gamma(4, scale=250)
    assert_near(method(cost, 1.0, demand, seed=0), demand.ppf(0.9), 15)


@each_method
@pytest.mark.sweep(every=3)
def test_a_minimum_on_a_bound(method):
    def f(x, z):
        return (x[0] + x[1] - z) ** 2 + (x[0] - 3) ** 2

    result = method(f, [0, 0], stats.norm(), bounds=[(-1, 1), (-np.inf, np.inf)], seed=0)
    assert_near(result, [1, -1], 0.02)


def test_a_quantile_from_an_indicator():
    result = mc.robbins_monro(lambda x, z: (z <= x) - 0.95, 0, stats.norm(), seed=0)
    assert_near(result, stats.norm.ppf(0.95), 0.02)
    assert result.history.shape == (401,)


def test_no_root_is_reported():
    with pytest.warns(bl.FitWarning, match="not settled"):
        mc.robbins_monro(lambda x, z: 2 + np.tanh(x + z), 0, stats.norm(), steps=20, seed=0)


def test_an_undefined_value_names_its_place():
    with pytest.raises(bl.ModelError, match="bounds="):
        mc.kiefer_wolfowitz(lambda x, z: np.sqrt(x) + z, 1.0, stats.norm(), seed=0)
