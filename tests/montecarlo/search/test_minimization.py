import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import bayeslearn as bl
from bayeslearn import ModelError
from bayeslearn import montecarlo as mc
from bayeslearn.montecarlo import minimize, vectorized
from tests.monte_carlo import ERRORS
from tests.montecarlo.objectives import ENERGIES, HIDDEN, HS112, mismatches, objectives

METHODS = ["annealing", "cross_entropy", "splitting"]
each_method = pytest.mark.parametrize("method", METHODS)


@each_method
@pytest.mark.parametrize(
    ("name", "x"), [("wiggly", 1.365689179), ("wiggly, as printed", 1.365346972)]
)
def test_the_wiggly_function(method, name, x):
    f, bounds, value = objectives(jnp)[name]
    for seed in range(10):
        found = minimize(f, bounds, method=method, seed=seed)
        assert found.x == pytest.approx([x], abs=1e-6)
        assert found.value == pytest.approx(value, abs=1e-9)
        assert np.all(np.diff(found.history) <= 0)
        assert found.history[-1] == found.value
        assert "agreed" in found.reason


@each_method
@pytest.mark.parametrize(
    "name", ["Hock-Schittkowski 112", "Rosenbrock 5", "Rastrigin 2", "kinked 5"]
)
def test_other_functions(method, name):
    f, bounds, value = objectives(jnp)[name]
    assert minimize(f, bounds, method=method, seed=1).value == pytest.approx(value, abs=1e-5)


def test_a_tiny_region_is_found_in_a_wide_box():
    f, _, value = objectives(jnp)["Hock-Schittkowski 112"]
    assert minimize(f, [(0, 10)] * 7, seed=0).value == pytest.approx(value, abs=1e-7)


def test_hock_schittkowski_with_its_equalities():
    rows = [
        [1, 2, 2, 0, 0, 1, 0, 0, 0, 1],
        [0, 0, 0, 1, 2, 1, 1, 0, 0, 0],
        [0, 0, 1, 0, 0, 0, 1, 1, 2, 1],
    ]
    found = minimize(
        lambda x: x @ (ENERGIES + jnp.log(x / x.sum())),
        [(1e-6, 2)] * 10,
        constraints=optimize.LinearConstraint(rows, [2, 1, 1], [2, 1, 1]),
        method="annealing",
        seed=0,
    )
    assert found.value == pytest.approx(HS112, abs=1e-5)
    assert rows @ found.x == pytest.approx([2, 1, 1], abs=1e-8)


@each_method
def test_numpy_and_jax_agree_and_a_seed_reproduces(method):
    plain, bounds, _ = objectives(np)["wiggly"]
    first = minimize(plain, bounds, method=method)
    assert minimize(plain, bounds, method=method, seed=first.seed).x == first.x
    compiled = minimize(objectives(jnp)["wiggly"][0], bounds, method=method, seed=first.seed)
    assert compiled.value == pytest.approx(first.value, abs=1e-9)


@each_method
@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e6)])
def test_units_do_not_matter(method, scale, shift):
    f, bounds, _ = objectives(jnp)["wiggly"]
    found = minimize(lambda x: scale * f(x) + shift, bounds, method=method, seed=0)
    assert found.x == pytest.approx([1.365689], abs=1e-4)


@each_method
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_undefined_values_are_infeasible(method, bad):
    found = minimize(lambda x: x if x > 0.5 else bad, (0, 1), method=method, seed=0)
    assert 0.5 < found.x == found.value < 0.5001


def test_a_branch_may_give_a_bare_number():
    found = minimize(lambda x: (x - 1) ** 2 if x > 0 else np.inf, [(-2, 2)], seed=0)
    assert found.x == pytest.approx([1])


@each_method
def test_corners_and_fixed_variables(method):
    f = vectorized(lambda x: x @ [1, -1, 1])
    assert minimize(f, [(1, 2), (-3, 4), (5, 5)], method=method, seed=0).x == pytest.approx(
        [1, 4, 5]
    )


@each_method
def test_a_knapsack(method):
    worth, weight = np.random.default_rng(3).integers(10, 60, (2, 16))
    packs = np.array(list(itertools.product([0, 1], repeat=16)))
    found = minimize(
        lambda x: -jnp.dot(worth, x),
        [(0, 1)] * 16,
        integer=True,
        constraints=lambda x: jnp.dot(weight, x) - 200,
        method=method,
        seed=0,
    )
    assert -found.value == worth @ found.x == np.max(packs[packs @ weight <= 200] @ worth)
    assert weight @ found.x <= 200


@each_method
@pytest.mark.parametrize(
    "disc",
    [
        lambda x: jnp.sum(x**2) - 1,
        {"type": "ineq", "fun": lambda x: 1 - jnp.sum(x**2)},
        optimize.NonlinearConstraint(lambda x: jnp.sum(x**2), 1, 1),
    ],
)
def test_a_curved_constraint(method, disc):
    found = minimize(
        lambda x: 1e4 * jnp.sum(x), [(-9, 9)] * 2, constraints=disc, method=method, seed=0
    )
    assert found.x == pytest.approx([-(0.5**0.5)] * 2, abs=1e-4)
    assert found.x @ found.x <= 1 + 1e-8


def test_whole_and_real_variables_together():
    f = vectorized(lambda x: np.sum((x - [2.4, 0.3]) ** 2, axis=1))
    assert minimize(f, [(-5, 5)] * 2, integer=[True, False], seed=0).x == pytest.approx([2, 0.3])


def test_the_noisy_hundred_bits():
    found = minimize(mismatches(0), [(0, 1)] * 100, integer=True, method="cross_entropy", seed=0)
    assert np.array_equal(found.x, HIDDEN)
    assert abs(found.value - 40) < ERRORS * found.se


def test_a_noisy_value_is_a_mean_and_not_the_luckiest_draw():
    def f(x, z):
        return jnp.sum((x - 1) ** 2) + z

    found = minimize(f, [(-5, 5)] * 2, noise=stats.norm(), seed=0)
    assert found.x == pytest.approx([1, 1], abs=0.1)
    assert abs(found.value - np.sum((found.x - 1) ** 2)) < ERRORS * found.se


def test_the_budget_ends_a_search():
    f, bounds, _ = objectives(jnp)["Rosenbrock 5"]
    found = minimize(f, bounds, max_evaluations=2000, seed=0)
    assert "max_evaluations" in found.reason
    assert found.evaluations < 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "anealing"}, "Did you mean 'annealing'"),
        ({"bounds": [(1, 0)]}, "lower first"),
        ({"bounds": [(0, np.inf)]}, "finite bounds"),
        ({"bounds": [0, 1, 2]}, "pair"),
        ({"start": [3]}, "within the bounds"),
        ({"f": lambda x: np.ones(2)}, "one number"),
        ({"f": lambda x: None}, "real numbers"),
        ({"f": lambda x: jnp.log(-1 - x[0])}, "NaN or infinite at all"),
        ({"f": lambda x: np.random.default_rng().random(), "method": "splitting"}, "noisy"),
        ({"constraints": lambda x: jnp.sum(x) + 1}, "met the constraints"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bl.ModelError, match=message):
        minimize(**{"f": jnp.sum, "bounds": [(0, 1)], "seed": 0} | options)


def test_python_arithmetic_errors_are_infeasible():
    found = mc.minimize(lambda x: x - math.log(x) + 0 * math.exp(200 * x), (-1, 6), seed=0)
    assert found.x == pytest.approx(1, abs=1e-4)
    with pytest.raises(ValueError, match="invalid literal"):
        mc.minimize(lambda x: int("x"), (0, 1))


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_true_or_false_constraint_is_refused(xp):
    with pytest.raises(ModelError, match="True or False"):
        mc.minimize(np.sum, [(0, 1)] * 2, constraints=lambda x: xp.sum(x) <= 1)
