import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import sample

import bayeslearn as bl
from bayeslearn import learning
from bayeslearn.program.arguments import bind_arguments

RNG = np.random.default_rng(3)
TABLE = pd.DataFrame(RNG.normal(size=(8, 3)), columns=["y", "x", "z"])
X, Y = TABLE.x, TABLE.y


def line(x, y=None):
    sample("y", dist.Normal(sample("b", dist.Normal(0, 1)) * x, 1), obs=y)


def other_line(z, y=None):
    line(z, y)


def two_samples(x, y):
    mu = sample("mu", dist.Normal(0, 1))
    sample("first", dist.Normal(mu, 1), obs=x)
    sample("second", dist.Normal(-mu, 1), obs=y)


def anything(x, y=None, group=None):
    """Only its signature is read."""


@pytest.mark.parametrize(
    "x",
    [
        X[::-1],
        X.set_axis(range(1, 9)),
        TABLE[["x", "z"]][::-1],
        {"inner": X[::-1]},
        (X, X[::-1]),
        [X, X[::-1]],
        xr.DataArray(X[::-1]),
    ],
)
def test_indexes_that_differ_are_refused_wherever_they_are(x):
    with pytest.raises(bl.DataError, match=r"'y'.* have .*index"):
        bind_arguments(anything, {"y": Y, "x": x})


def test_disjoint_indexes_pass_only_if_the_program_does_not_pair_them():
    data = {"x": X.set_axis(range(8, 16)), "y": Y}
    assert_array_equal(bind_arguments(two_samples, data).values["x"], X)
    with pytest.raises(bl.DataError, match="different indexes"):
        bind_arguments(line, data)


def test_further_axes_are_checked_too():
    weights = pd.Series({"z": 1.0, "x": 2.0})
    with pytest.raises(bl.DataError, match="the columns of 'x' and 'y'"):
        bind_arguments(anything, {"x": TABLE[["x", "z"]], "y": weights})
    grid = xr.DataArray(np.eye(2), coords={"site": ["a", "b"], "year": [1, 2]})
    for other in (grid.T, grid[:, ::-1], grid.assign_coords(year=[2, 3])):
        with pytest.raises(bl.DataError):
            bind_arguments(anything, {"x": grid, "y": other})
    bind_arguments(anything, {"x": grid, "y": grid.sum("site")})


def test_a_series_for_each_group_passes_if_its_order_is_that_of_the_codes():
    data = {"y": Y[::-1], "group": pd.Series([0, 1] * 4)[::-1], "x": pd.Series([5.0, 7.0])}
    assert bind_arguments(anything, data).values["x"].tolist() == [5, 7]
    with pytest.raises(bl.DataError, match="sort_index"):
        bind_arguments(anything, data | {"x": data["x"][::-1]})


def test_dropping_reaches_labels_codes_and_nested_arrays():
    data = {
        "x": {"labels": pd.Series(["a", None, "b", "b", "c"]), "wide": TABLE[:5]},
        "group": pd.Series([0, 1, None, 1, 2], dtype="Int64"),
        "y": [1.0, 2, 3, np.nan, 5],
    }
    values, _, dropped = bind_arguments(anything, data, "drop")
    assert dropped == (1, 2, 3)
    assert (values["group"].dtype, values["group"].tolist()) == (np.int64, [0, 2])
    assert values["x"]["labels"].tolist() == ["a", "c"]
    assert_array_equal(values["x"]["wide"], TABLE.loc[[0, 4]])


@pytest.mark.parametrize(("y", "missing"), [(np.nan, "raise"), (1.0, "drop")])
def test_codes_that_a_gap_made_floats_still_serve_as_indices(y, missing):
    def grouped(group, y):
        sample("y", dist.Normal(sample("a", dist.Normal(0, 1).expand([2]))[group], 1), obs=y)

    table = pd.DataFrame({"group": [0, np.nan, 1], "y": [0.5, y, 1.5]})
    codes = bind_arguments(grouped, table, missing).values["group"]
    assert (codes.dtype, codes.tolist()) == (np.int64, [0, 1])


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["a", "?"], "missing value"), (["a", "a "], "both 'a' and 'a '"), (["1", "01"], "as floats")],
)
def test_dirty_labels_do_not_reach_a_program(cells, message):
    with pytest.raises(bl.DataError, match=message):
        bind_arguments(anything, pd.DataFrame({"x": cells}))
    assert bind_arguments(anything, {"x": np.array(cells)}).values["x"].tolist() == cells


@pytest.mark.parametrize("build", [pd.DataFrame, dict])
def test_compare_drops_the_same_rows_from_every_program(build):
    gappy = TABLE.assign(x=X.mask(X.index == 1), z=TABLE.z.mask(X.index == 4))
    found = bl.compare({"x": line, "z": other_line}, build(gappy), missing="drop", seed=1)
    kept = TABLE.drop([1, 4])
    for name in "xz":
        law = dist.MultivariateNormal(np.zeros(6), np.eye(6) + np.outer(kept[name], kept[name]))
        assert_allclose(found.table.log_evidence[name], law.log_prob(kept.y.to_numpy()), rtol=1e-5)
        assert found.fits[name].dropped_rows == (1, 4)
    with pytest.raises(bl.DataError, match=r"'x' is missing.*Fill or remove"):
        found.fits["x"].predict(TABLE[["x", "z"]].reindex([0, -1, 1]))


def test_a_learner_refuses_indexes_that_differ():
    for model in ("y ~ x", lambda train, test: train["y"].mean()):
        with pytest.raises(bl.DataError, match="different indexes"):
            learning.cross_validate(model, {"y": Y, "x": X.set_axis(range(1, 9))}, folds=2)
