import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeslearn as bl
from bayeslearn import DataError
from bayeslearn import montecarlo as mc
from bayeslearn.montecarlo import bootstrap
from tests.monte_carlo import ERRORS

X, Y = np.random.default_rng(0).exponential(size=(2, 40))


def test_the_ideal_bootstrap_of_a_mean_and_a_variance():
    mean, variance = bootstrap(X, np.mean, seed=0), bootstrap(X, np.var, seed=0)
    assert mean.value == X.mean()
    assert mean.se == pytest.approx(X.std() / 40**0.5, rel=ERRORS / 19_998**0.5)
    assert abs(variance.bias + X.var() / 40) < ERRORS * variance.se / 100
    assert variance.mse == pytest.approx(variance.se**2 + variance.bias**2, rel=1e-3)
    assert mean.interval(method="normal") == pytest.approx(
        stats.norm(X.mean(), mean.se).interval(0.95)
    )


@pytest.mark.parametrize("method", ["bca", "percentile"])
@pytest.mark.parametrize(
    ("samples", "statistic", "paired"),
    [
        ((X,), np.std, True),
        ((X, Y), lambda x, y, axis: x.mean(axis) / y.mean(axis), True),
        ((X, Y[:15]), lambda x, y, axis: x.mean(axis) - y.mean(axis), False),
    ],
)
def test_intervals_are_scipys_for_the_same_replicates(method, samples, statistic, paired):
    ours = bootstrap(samples, statistic, paired=paired, resamples=999, seed=0)
    replay = type("Replay", (), {"bootstrap_distribution": ours.replicates})
    theirs = stats.bootstrap(
        samples, statistic, paired=paired, n_resamples=0, bootstrap_result=replay, method=method
    )
    assert ours.interval(method=method) == pytest.approx(theirs.confidence_interval, rel=1e-6)


def test_every_kind_of_data_and_statistic_gives_the_same_replicates():
    table = pd.DataFrame({"x": X, "y": Y, "label": "a"}, index=[7] * 40)
    cases = [
        ((X, Y), lambda x, y: x.sum() / y.sum()),
        ((list(X), table.y), lambda x, y: x.sum() / y.sum()),
        ((X, Y), lambda x, y: jnp.sum(x) / jnp.sum(y)),
        (np.column_stack([X, Y]), lambda rows: np.divide(*rows.sum(axis=0))),
        ([X, Y], lambda x, y: x.sum() / y.sum()),
        ({"x": X, "y": Y}, lambda rows: rows["x"].sum() / rows["y"].sum()),
        (table, lambda rows: rows.x.sum() / rows.y.sum()),
    ]
    first, *others = (bootstrap(*case, resamples=200, seed=0).replicates for case in cases)
    for other in others:
        assert other == pytest.approx(first, rel=1e-12)


def test_a_statistic_with_several_values():
    both = bootstrap(X, lambda x: [x.mean(), x.std()], resamples=999)
    alone = bootstrap(X, np.std, resamples=999, seed=both.seed)
    assert both.se[1] == pytest.approx(alone.se)
    assert both.interval()[:, 1] == pytest.approx(alone.interval())


def test_a_long_sample_has_about_the_full_jackknifes_acceleration():
    x = np.random.default_rng(0).lognormal(size=3001)
    result = bootstrap(x, np.mean, resamples=2, seed=0)
    assert result.acceleration == pytest.approx(stats.skew(x) / 6 / len(x) ** 0.5, rel=0.3)


def test_constant_data_have_no_error():
    result = bootstrap([2, 2, 2], np.mean, seed=0)
    assert (result.se, *result.interval()) == (0, 2, 2)


def test_a_maximum_is_flagged():
    with pytest.warns(bl.FitWarning, match="maximum"):
        assert bootstrap(X, np.max, seed=0).problems


@pytest.mark.parametrize(
    ("data", "statistic", "message"),
    [
        ([1.0], np.mean, "at least 2 rows"),
        ([1, np.nan, 2], np.mean, "missing values"),
        ((X, Y[:5]), np.subtract, "paired=False"),
        ([1, 2], lambda x: 1 / x.std(), "too few"),
    ],
)
def test_refusals(data, statistic, message):
    with pytest.raises(bl.DataError, match=message):
        bootstrap(data, statistic, resamples=200, seed=0)


@pytest.mark.parametrize("data", [[3, 1], [1, 9, 4], [0.5, 7, 2, 20], [4, 1, 1, 8, 30, 13]])
def test_medians_have_the_law_of_all_possible_resamples(data):
    every = np.median(list(itertools.product(data, repeat=len(data))), axis=1)
    levels, counts = np.unique(every, return_counts=True)
    replicates = bootstrap(np.array(data), np.median, resamples=50_000, seed=0).replicates
    seen = (replicates[:, None] == levels).sum(axis=0)
    assert stats.chisquare(seen, counts / len(every) * 50_000).pvalue > 1e-3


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
