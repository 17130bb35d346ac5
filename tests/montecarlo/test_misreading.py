"""Functions and data that could be misread without a sign."""

import math
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from bayeslearn import DataError, FitWarning, ModelError
from bayeslearn import montecarlo as mc
from bayeslearn.montecarlo.functions import Batched

SETTINGS = types.SimpleNamespace(shift=1.0)
SHIFTS = np.zeros(1)


def test_a_reduction_that_shows_only_in_the_tail():
    found = mc.estimate(lambda x: np.linalg.norm(x) * (abs(x) > 3), stats.norm(), seed=1)
    assert found.value == pytest.approx(2 * stats.norm.pdf(3), abs=4 * found.se)


def test_a_reduction_that_shows_only_in_later_blocks():
    batched, demand = Batched(lambda x, z: x - np.min([x, z]), 0.0, 0.0), np.arange(1.0, 101)
    for stock in (0.5, 50.0):
        assert np.array_equal(batched(np.full(100, stock), demand), np.maximum(stock - demand, 0))


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, random.Random])
def test_rare_noise_from_a_helper_is_drawn_for_each_row(xp, generator):
    model = types.SimpleNamespace(source=generator(0))

    def shock():
        return model.source.random() < 0.01

    values = Batched(lambda x: xp.abs(x) + shock(), 0.0)(np.zeros(2000))
    assert 3 < values.sum() < 40


def test_a_jax_function_that_splits_its_own_key_is_refused():
    key = jax.random.key(0)

    def noisy(x):
        nonlocal key
        key, fresh = jax.random.split(key)
        return x + jax.random.normal(fresh)

    with pytest.raises(ModelError, match="noise="):
        mc.minimize(noisy, (0, 1))


def test_compiled_code_sees_what_has_changed(monkeypatch):
    scale = 1

    def shifted(x):
        return x + SHIFTS[0]

    def sealed(x):
        return scale * jnp.abs(shifted(x))

    def configured(x):
        return jnp.abs(x) + SETTINGS.shift

    def at_one(f):
        return Batched(f, 0.0)(np.ones(1))[0]

    monkeypatch.setitem(globals(), "SHIFTS", np.zeros(1))
    assert (at_one(sealed), at_one(configured)) == (1, 2)
    SHIFTS[0] = 2
    monkeypatch.setattr(SETTINGS, "shift", 4.0)
    assert (at_one(sealed), at_one(configured)) == (3, 5)
    scale = 2
    assert at_one(sealed) == 6


def test_python_arithmetic_errors_are_infeasible():
    found = mc.minimize(lambda x: x - math.log(x) + 0 * math.exp(200 * x), (-1, 6), seed=0)
    assert found.x == pytest.approx(1, abs=1e-4)
    with pytest.raises(ValueError, match="invalid literal"):
        mc.minimize(lambda x: int("x"), (0, 1))


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_true_or_false_constraint_is_refused(xp):
    with pytest.raises(ModelError, match="True or False"):
        mc.minimize(np.sum, [(0, 1)] * 2, constraints=lambda x: xp.sum(x) <= 1)


@pytest.mark.parametrize("tool", [mc.minimize, mc.integrate])
@pytest.mark.parametrize("bounds", [([0, 0], [1, 2]), [[-1, -1], [1, 1]]])
def test_lows_and_then_highs_are_refused(tool, bounds):
    with pytest.raises(ModelError, match="lows and then the highs"):
        tool(np.sum, bounds)


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-1, 1), (-np.inf, 1)])
def test_a_proposal_must_cover_the_box(bounds):
    with pytest.raises(ModelError, match="never draws"):
        mc.integrate(stats.norm.pdf, bounds, proposal=stats.expon())
    found = mc.integrate(stats.expon.pdf, bounds, proposal=stats.expon(scale=2), seed=0)
    assert found.value == pytest.approx(stats.expon.cdf(bounds[1]), abs=4 * found.se)


def test_values_that_have_not_varied_do_not_meet_a_relative_error():
    found = mc.estimate(lambda x: 1 + 1e5 * (x > 4), stats.norm(), relative_error=0.2, seed=0)
    assert found.value == pytest.approx(1 + 1e5 * stats.norm.sf(4), abs=4 * found.se)
    with pytest.warns(FitWarning, match="were not 1"):
        mc.estimate(lambda x: 1 + 1e5 * (x > 4), stats.norm(), seed=0)
    with pytest.warns(FitWarning, match="values were 2"):
        constant = mc.estimate(lambda x: 2 + 0 * x, stats.norm(), relative_error=0.1, size=10**4)
    assert float(constant) == 2


def test_pandas_labels_say_what_goes_together():
    table = pd.DataFrame([[0.1, 0.9], [0.5, 0.5]], ["a", "b"], ["b", "a"])
    for chain in (mc.MarkovChain(table), mc.MarkovChain.from_links(table)):
        assert chain.stationary() == pytest.approx([5 / 6, 1 / 6])
        assert chain.simulate(1, pd.Series({"b": 1, "a": 0}))[0] == 1
    assert mc.MarkovChain(np.eye(2)).simulate(1, pd.Series({1: 1, 0: 0}))[0] == 1
    shares = pd.Series([5, 5, 5, 7]).value_counts(normalize=True)
    assert set(mc.inverse_transform(size=99, probabilities=shares, seed=0).draws) == {5, 7}
    covariance = pd.DataFrame(np.diag([0.0, 1.0]), ["b", "a"], ["b", "a"])
    assert mc.normal_vectors(pd.Series({"a": 0, "b": 3}), covariance, size=1)[0, 1] == 3


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_cycles_that_miss_a_long_excursion_are_a_problem(discount):
    chain = mc.MarkovChain([[0.5, 0.5 - 1e-8, 1e-8], [0.5, 0.5, 0], [1e-7, 0, 1 - 1e-7]])
    with pytest.warns(FitWarning, match="miss rare"):
        chain.long_run_reward([0, 1, 1000], start=0, discount=discount, size=100_000, seed=0)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda x, axis=None: np.std(x, axis=axis) / np.mean(x),
        lambda x, axis=0: np.sum(x, axis=axis) / len(x),
    ],
)
def test_a_statistic_that_ignores_its_axis_in_part(statistic):
    x = np.random.default_rng(0).exponential(size=30)
    found, plain = (
        mc.bootstrap(x, f, resamples=99, seed=0) for f in (statistic, lambda x: statistic(x))
    )
    assert found.replicates == pytest.approx(plain.replicates)


@pytest.mark.parametrize("years", [np.arange(30), 1800 + 5 * np.arange(30)])
def test_a_statistic_may_read_the_index(years):
    y = pd.Series(np.random.default_rng(0).normal(years), years)
    found = mc.bootstrap(y, lambda y: np.polyfit(y.index, y, 1), resamples=99, seed=0)
    plain = mc.bootstrap((years, y.values), lambda x, y: np.polyfit(x, y, 1), resamples=99, seed=0)
    assert found.replicates == pytest.approx(plain.replicates)
    with pytest.raises(DataError, match="another order"):
        mc.bootstrap((y, y[::-1]), np.dot)


def test_entries_of_a_pandas_statistic_keep_their_places():
    votes = pd.Series(list("ab" * 30 + "a"))
    found = mc.bootstrap(votes, pd.Series.value_counts, resamples=99, seed=0)
    plain = mc.bootstrap(votes, lambda votes: sum(votes == "a"), resamples=99, seed=0)
    assert np.array_equal(found.replicates[:, 0], plain.replicates)


def test_a_tiny_bootstrap_error_does_not_vanish():
    tiny, usual = (mc.bootstrap(np.arange(9) * unit, np.mean, seed=0) for unit in (1e-170, 1))
    assert tiny.se * 1e170 == pytest.approx(usual.se)


@pytest.mark.parametrize(
    "bounds",
    [([0, 1], [5, 6]), (np.array([0, 1]), np.array([5, 6])), [np.array([0, 1]), np.array([5, 6])]],
)
def test_corners_that_could_pass_for_pairs_are_refused(bounds):
    with pytest.raises(ModelError, match="lows and then the highs"):
        mc.integrate(np.sum, bounds)


@pytest.mark.parametrize(
    ("bounds", "integral"),
    [
        ([(0, 1), (5, 6)], 6),
        ([[0, 1], [5, 6]], 6),
        (((0, 1), (5, 6)), 6),
        (np.array([[0, 1], [5, 6]]), 6),
        (([5, 6], [0, 1]), 6),
        (([0, 1], [1, 2]), 2),
        (optimize.Bounds([0, 1], [5, 6]), 150),
    ],
)
def test_bounds_with_one_reading_are_taken(bounds, integral):
    found = mc.integrate(mc.vectorized(lambda x: x.sum(axis=1)), bounds, size=4096, seed=0)
    assert found.value == pytest.approx(integral, rel=1e-3)
