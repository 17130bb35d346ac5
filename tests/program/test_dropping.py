"""Dropping rows gives the fit of the clean table, or is refused."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample

import bayeslearn as bl
from bayeslearn.program.arguments import bind_arguments

_rng = np.random.default_rng(0)
X, FULL = np.sort(_rng.normal(size=30)), _rng.normal(size=30)
Y = np.where(np.isin(np.arange(30), [4, 17]), np.nan, FULL)


def observe(feature, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * feature, 1), obs=y)


def lagged(x, y):
    observe(y[:-1], y[1:])


def two_samples(x, y):
    observe(1.0, y)
    sample("x", dist.Normal(sample("c", dist.Normal())), obs=x)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lagged, "neighbours"),
        (lambda x, y: observe(np.arange(len(y)), y), "position"),
        (lambda x, y: observe(np.cumsum(x), y), "neighbours"),
        (two_samples, "does not pair 'x'"),
    ],
)
def test_a_drop_that_would_change_the_model_is_refused(program, cause):
    with pytest.raises(bl.DataError, match=cause):
        bl.fit(program, {"x": X, "y": Y}, missing="drop")
    models = {"this": program, "rival": lambda x, y: observe(x, y)}
    with pytest.raises(bl.DataError, match=f"'this' cannot be fitted.*{cause}"):
        bl.compare(models, {"x": X, "y": Y}, missing="drop")


@pytest.mark.parametrize(
    "feature",
    [
        lambda x: (x - x.mean()) / x.std(),
        lambda x: x - x[0],
        lambda x: np.interp(x, x, np.tanh(x)),  # which needs x to be sorted
    ],
)
def test_rows_that_stand_alone_are_dropped(feature):
    bound = bind_arguments(lambda x, y: observe(feature(x), y), {"x": X, "y": Y}, "drop")
    assert bound.dropped_rows == (4, 17)


def test_gaps_in_an_unread_column_cost_no_rows():
    table = pd.DataFrame({"x": X, "y": Y, "unread": np.where(X > 0, np.nan, 1)})
    bound = bind_arguments(lambda t: observe(t.x.values, t.y.values), {"t": table}, "drop")
    assert bound.dropped_rows == (4, 17)


def test_two_samples_that_lost_different_rows_are_not_taken_for_pairs():
    x, y = pd.Series(X).drop([1, 2]), pd.Series(Y).dropna()
    np.testing.assert_array_equal(bind_arguments(two_samples, {"x": x, "y": y}).values["x"], x)
