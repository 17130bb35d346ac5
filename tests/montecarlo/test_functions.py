import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayeslearn import montecarlo as mc
from bayeslearn.montecarlo import minimize
from bayeslearn.montecarlo.functions import Batched

POINTS = np.random.default_rng(0).normal(size=(50, 3))
CENTRE = np.array([0.1, 0.2])


def bowl(x):
    return jnp.sum((x - CENTRE) ** 2)


def test_jax_compiles_once_and_is_never_stale(compilations, monkeypatch):
    assert minimize(bowl, [(-1, 1)] * 2, seed=0).x == pytest.approx([0.1, 0.2], abs=1e-7)
    compilations.clear()
    monkeypatch.setitem(globals(), "CENTRE", np.array([-0.7, 0.3]))
    assert minimize(bowl, [(-1, 1)] * 2, seed=1).x == pytest.approx([-0.7, 0.3], abs=1e-7)
    assert not compilations
    assert not jax.config.jax_enable_x64


def overwrites(x):
    x **= 2
    return x.sum()


@pytest.mark.parametrize(
    ("f", "is_compiled"),
    [
        (lambda x: jnp.sum(x**2), True),
        (jax.jit(lambda x: x @ x), True),
        (lambda x: x.at[0].multiply(-1) @ x + 2 * x[0] ** 2, True),
        (lambda x: float(jnp.sum(x**2)), False),
        (lambda x: np.sum(x**2), False),
        (lambda x: math.hypot(*x) ** 2, False),
        (overwrites, False),
    ],
)
def test_every_style_gives_float64(f, is_compiled):
    points, batched = POINTS.copy(), Batched(f, POINTS[0])
    assert batched.is_compiled == is_compiled
    assert batched.scalars(points, width=16) == pytest.approx(np.sum(POINTS**2, axis=1), rel=1e-12)
    assert np.array_equal(points, POINTS)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("points", [np.zeros(200), np.zeros((200, 2))])
def test_noise_that_a_function_draws_is_not_frozen(xp, points):
    rng = np.random.default_rng(0)
    batched = Batched(lambda x: xp.sum(x) + rng.integers(2), points[0])
    assert set(batched(points)) == {0, 1}


def test_a_rare_draw_is_not_shared_by_a_block():
    rng = np.random.default_rng(0)
    assert 0 < Batched(lambda x: x + (rng.random() < 1e-3), 0.0)(np.zeros(20_000)).sum() < 60


def test_an_index_out_of_range_is_an_error_and_not_clamped():
    with pytest.raises(IndexError):
        minimize(lambda x: jnp.sin(x[2]), [(0, 1)] * 2)


def test_numpy_functions_do_not_import_jax():
    script = (
        "import sys, numpy as np; from bayeslearn import montecarlo as mc;"
        "mc.bootstrap([1, 2, 4, 8], np.mean); mc.minimize(np.sin, (0, 6));"
        "mc.MarkovChain([[1]]).stationary(); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("xp", [np, jnp])
def test_each_point_meets_each_row(xp):
    batched = Batched(lambda x, z: xp.dot(x, z), POINTS[0], POINTS[0])
    assert batched.outer(POINTS[:5], POINTS, tile=(2, 16)) == pytest.approx(POINTS[:5] @ POINTS.T)


def test_a_scipy_formula_with_vector_settings_still_takes_one_point():
    pdf = stats.norm([0, 1, 2]).pdf
    assert Batched(pdf, 0.0)(np.arange(3.0)) == pytest.approx(pdf(np.arange(3.0)[:, None]))


def test_a_reduction_that_shows_only_in_the_tail():
    found = mc.estimate(lambda x: np.linalg.norm(x) * (abs(x) > 3), stats.norm(), seed=1)
    assert found.value == pytest.approx(2 * stats.norm.pdf(3), abs=4 * found.se)


def test_a_reduction_that_shows_only_in_later_blocks():
    batched, demand = Batched(lambda x, z: x - np.min([x, z]), 0.0, 0.0), np.arange(1.0, 101)
    for stock in (0.5, 50.0):
        assert np.array_equal(batched(np.full(100, stock), demand), np.maximum(stock - demand, 0))
