"""Predictions from programs in which a row's distribution reads the other rows."""

from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import bayeslearn as bl
from tests.monte_carlo import assert_moments

RNG = np.random.default_rng(0)
X = RNG.uniform(2, 6, 12)
Y = X + RNG.normal(size=12)
NEW = np.array([9.0, 1.0, 4.0])
slow = pytest.mark.slow


def line(column, y):
    mean = numpyro.deterministic("mean", sample("slope", dist.Normal(0, 1)) * column)
    sample("y", dist.Normal(mean, 1), obs=y)


def fitted(program, **data):
    return bl.fit(program, data or {"x": X, "y": Y}, seed=0)


def assert_line(fit, new, column):
    prediction = fit.predict(new)
    expected = fit.draws["slope"][..., None] * column
    np.testing.assert_allclose(prediction.deterministic["mean"], expected, atol=1e-7)
    np.testing.assert_allclose(prediction.mean, expected.mean(axis=(0, 1)), atol=1e-7)
    assert_moments(prediction.draws - expected, 0, 1)


@pytest.mark.parametrize(
    "coded",
    [
        lambda x, of: (x - of.mean()) / of.std(ddof=1),
        lambda x, of: x - of[0],
        lambda x, of: x - of[-1],
        lambda x, of: x / of.max(),
        lambda x, of: np.abs(x - of.min()),
        lambda x, of: np.maximum(np.max(of) - x, 0),
        lambda x, of: (x - np.median(of)) ** 2,
        lambda x, of: stats.zmap(x, of),
        lambda x, of: np.log(x / of.mean()),
        lambda x, of: jnp.tanh((x - jnp.mean(of)) / jnp.std(of)),
    ],
)
def test_new_rows_are_put_on_the_fitted_scale(coded):
    fit = fitted(lambda x, y: line(coded(x, x), y))
    with jax.enable_x64(True):
        column = np.asarray(coded(NEW, X))
    assert_line(fit, {"x": NEW}, column)


@pytest.mark.parametrize("new", [NEW[:1], np.full(3, 5.0), X[::-1] + 1, X])
def test_any_number_of_new_rows_may_be_standardised(new):
    def program(x, y):
        with np.errstate(invalid="ignore"):
            line(stats.zmap(x, x) if len(x) > 3 else (x - x.mean()) / x.std(), y)

    assert_line(fitted(program), {"x": new}, stats.zmap(new, X))


def test_a_table_argument_is_centred_as_it_was():
    fit = fitted(lambda t, y: line((t - t.mean()).x.to_numpy(), y), t=pd.DataFrame({"x": X}), y=Y)
    assert_line(fit, {"t": pd.DataFrame({"x": NEW})}, NEW - X.mean())


def test_whole_numbers_are_centred_and_so_are_groups():
    def program(year, x, group, y):
        means = np.bincount(group, x) / np.bincount(group)
        line(jnp.add(year - year.max(), x - means[group]), y)

    group = np.arange(12) % 2
    fit = fitted(program, year=np.arange(2000, 2012), x=X, group=group, y=Y)
    new = {"year": [2015, 1999, 2011], "x": NEW, "group": [1, 1, 0]}
    assert_line(fit, new, np.array([4, -12, 0]) + NEW - X.reshape(6, 2).mean(axis=0)[new["group"]])


def test_a_predictor_for_each_group_is_changed_only_if_it_is_not_centred():
    group, old = np.arange(12) % 3, np.array([1.0, 2, 4])
    data = {"level": old, "group": group, "y": Y}
    plain = fitted(lambda level, group, y: line(level[group], y), **data)
    assert_line(plain, {"level": NEW}, NEW[group])
    centred = fitted(lambda level, group, y: line((level - level.mean())[group], y), **data)
    with pytest.raises(bl.DataError, match="combines the entries"):
        centred.predict({"level": old + 1})


def test_two_values_do_not_pass_for_a_straight_line():
    x = np.arange(12) % 2 * 1.0
    assert_line(fitted(lambda x, y: line(x - x.mean(), y), x=x, y=Y), {"x": NEW}, NEW - 0.5)
    with pytest.raises(bl.DataError, match="other rows"):
        fitted(lambda x, y: line(np.exp(x / x.mean()), y), x=x, y=Y).predict({"x": NEW})


@pytest.mark.parametrize(
    "code", [lambda g: pd.factorize(g), lambda g: np.unique(g, return_inverse=True)[::-1]]
)
def test_labels_keep_their_fitted_codes(code):
    def program(g, y):
        codes, levels = code(g)
        sample("y", dist.Normal(sample("a", dist.Normal().expand([len(levels)]))[codes]), obs=y)

    g = np.array(list("bca") * 4)
    fit = fitted(program, g=g, y=Y)
    means = dict(zip(code(g)[1], fit.draws["a"].mean(axis=(0, 1)), strict=True))
    for new in ("acb", "c"):
        np.testing.assert_allclose(fit.predict({"g": list(new)}).mean, [means[x] for x in new])
    with pytest.raises(bl.DataError, match="has not seen"):
        fit.predict({"g": ["d"]})


@slow
def test_the_scale_and_the_statistics_of_the_response_are_held_too():
    def program(x, y):
        level = sample("level", dist.Normal(y.mean(), 1))
        numpyro.deterministic("at_zero", level - x.mean())
        numpyro.deterministic("running", level * jnp.cumsum(x))
        sample("y", dist.Normal(level, y.std() * x / x.max()), obs=y)

    fit = fitted(program)
    prediction, scale = fit.predict({"x": NEW}), Y.std() * NEW / X.max()
    assert_moments(prediction.draws - fit.draws["level"][..., None], 0, scale)
    np.testing.assert_allclose(prediction.deterministic["at_zero"], fit.draws["at_zero"])
    with pytest.raises(KeyError, match="other rows"):
        prediction.deterministic["running"]
    assert_moments(fit.prior_predictive({"x": NEW}).draws, Y.mean(), np.hypot(1, scale))


def autoregression(x, y):
    slope = sample("slope", dist.Normal())

    def step(last, row):
        return sample("y", dist.Normal(slope * row[0] + last / 2), obs=row[1]), None

    scan(step, 0.0, (x, y))


def centred_predictor(x, y):
    mean = jnp.exp(sample("slope", dist.Normal(0, 0.1)) * x)
    sample("y", dist.Normal(mean - mean.mean()), obs=y)


@pytest.mark.parametrize(
    "program",
    [
        lambda x, y: line(np.cumsum(x), y),
        lambda x, y: line(np.cumsum(x[::-1])[::-1], y),
        lambda x, y: line(np.diff(x, prepend=0), y),
        lambda x, y: line(stats.rankdata(x), y),
        lambda x, y: line(np.sort(x), y),
        lambda x, y: line(x + np.arange(len(x)), y),
        lambda x, y: line(x[1:] - y[:-1], y[1:]),
        lambda x, y: sample("y", dist.Normal(sample("m", dist.Normal()), np.cumsum(x)), obs=y),
        pytest.param(autoregression, marks=slow),
        pytest.param(centred_predictor, marks=slow),
    ],
)
def test_other_dependence_is_refused(program):
    fit = fitted(program)
    for new in (NEW + 6, X + 6):
        with pytest.raises(bl.DataError, match="other rows"):
            fit.predict({"x": new, "y": new})


@slow
def test_a_row_count_in_the_program_allows_as_many_new_rows():
    def program(x, y, centre):
        slope = sample("slope", dist.Normal(0, 1))
        with numpyro.plate("row", 12):
            mean = numpyro.deterministic("mean", slope * (x - centre * x.mean()))
            sample("y", dist.Normal(mean), obs=y)

    assert_line(fitted(program, x=X, y=Y, centre=0.0), {"x": X + 1}, X + 1)
    with pytest.raises((bl.DataError, bl.ModelError)):
        fitted(program, x=X, y=Y, centre=1.0).predict({"x": X + 1})


@slow
def test_a_mean_that_is_drawn_with_a_label_is_held():
    def program(x, y):
        slope = sample("slope", dist.Normal(0, 1))
        with numpyro.plate("row", len(x)):
            active = sample("active", dist.Bernoulli(0.25))
            sample("y", dist.Normal(active * slope * (x - x.mean()), 0.5), obs=y)

    fit = fitted(program, x=X, y=X - X.mean())
    prediction, given = fit.predict({"x": NEW}), fit.draws["slope"][..., None] * (NEW - X.mean())
    assert_moments(
        prediction.draws - given / 4, 0, np.sqrt(0.25 + 3 / 16 * np.mean(given**2, (0, 1)))
    )
    with pytest.raises(bl.ModelError, match="no interval"):
        prediction.interval(of="mean")


def centred(x):
    return np.asarray(x - x.mean())


@dataclass(frozen=True)
class Study:
    x: np.ndarray
    title: str = "trial"


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: {"x": x, "N": len(x)}, lambda d: d["x"] * np.ones(d["N"])),
        (lambda x: SimpleNamespace(x=pd.Series(x)), lambda d: d.x.to_numpy()),
        (Study, lambda d: d.x),
        (lambda x: (2.0, {"x": x}), lambda d: d[1]["x"]),
        (lambda x: [x, x**2], lambda d: d[0]),
        (lambda x: pd.DataFrame({"other": x * 0}, index=x), lambda d: d.index.to_numpy()),
    ],
)
def test_columns_are_held_wherever_the_arguments_keep_them(pack, unpack):
    fit = fitted(lambda d, y: line(centred(unpack(d)), y), d=pack(X), y=Y)
    for new in (NEW, X + 1):
        np.testing.assert_allclose(
            fit.predict({"d": pack(new)}).mean, fit.draws["slope"].mean() * (new - X.mean())
        )


def test_an_object_that_cannot_be_joined_is_not_changed():
    class Box:
        def __init__(self, x):
            self.x = x

    fit = fitted(lambda d, y: line(centred(d.x), y), d=Box(X), y=Y)
    with pytest.raises(bl.DataError, match="cannot be joined"):
        fit.predict({"d": Box(NEW)})


def test_bin_edges_may_change_unless_the_bins_depend_on_each_other():
    edges = np.arange(13.0)
    plain = fitted(lambda e, y: line((e[1:] + e[:-1]) / 2, y), e=edges, y=Y)
    assert_line(plain, {"e": [50.0, 52, 56]}, np.array([51, 54]))
    for coded in (lambda e: centred(e[1:]), lambda e: e[1:] - e[0]):
        fit = fitted(lambda e, y, coded=coded: line(coded(e), y), e=edges, y=Y)
        with pytest.raises(bl.DataError, match="combines the entries"):
            fit.predict({"e": [50.0, 51, 52]})


@pytest.mark.parametrize("new", [[1.0, 2, 4, 20], [5.0, 6, 7, 8], [1.0, 2, 20]])
def test_a_predictor_for_each_group_may_gain_or_change_one_entry(new):
    data = {"level": np.array([1.0, 2, 4]), "group": np.arange(12) % 3, "y": Y}
    rows = {"level": new, "group": [0, len(new) - 1]}
    plain = fitted(lambda level, group, y: line(level[group], y), **data)
    np.testing.assert_allclose(
        plain.predict(rows).mean, plain.draws["slope"].mean() * np.array(new)[[0, -1]]
    )
    with pytest.raises(bl.DataError, match="combines the entries"):
        fitted(lambda level, group, y: line(centred(level)[group], y), **data).predict(rows)


@slow
def test_the_second_axis_of_a_panel_may_change_unless_it_is_centred():
    data = {"x": X, "t": np.arange(5.0), "y": Y[:, None] + np.arange(5)}
    new = {"x": NEW[:2], "t": NEW}
    fit = fitted(lambda x, t, y: line(x[:, None] + t, y), **data)
    expected = fit.draws["slope"].mean() * (NEW[:2, None] + NEW)
    np.testing.assert_allclose(fit.predict(new).mean, expected)
    with pytest.raises(bl.DataError, match="combines the entries"):
        fitted(lambda x, t, y: line(x[:, None] + centred(t), y), **data).predict(new)


def test_a_new_row_at_the_median_or_between_two_codes_is_refused():
    fit = fitted(lambda x, y: line((x > np.median(x)) * 1.0, y))
    with pytest.raises(bl.DataError, match="other rows"):
        fit.predict({"x": [np.median(X) + 1e-6]})
    doses = np.arange(12) % 3 * 10
    fit = fitted(lambda g, y: line(np.unique(g, return_inverse=True)[1] * 1.0, y), g=doses, y=Y)
    with pytest.raises(bl.DataError, match="other rows"):
        fit.predict({"g": [5]})


def with_offset(t, y):
    line(t["x"].to_numpy() + np.asarray(t.get("offset", 0)), y)


@pytest.mark.parametrize("old", [{}, {"offset": 0.0}])
def test_an_optional_column_is_read_before_and_after_saving(old, tmp_path):
    fit = fitted(with_offset, t=pd.DataFrame({"x": X, **old}), y=Y)
    fit.save(tmp_path / "fit.nc")
    new = {"t": pd.DataFrame({"id": list("abc"), "offset": [10.0, 0, 5], "x": NEW})}
    for each in (fit, bl.load(tmp_path / "fit.nc", with_offset)):
        assert_line(each, new, NEW + np.array([10, 0, 5]))


def test_a_column_that_only_one_side_has():
    fit = fitted(lambda x, y, offset=0.0: line(x + offset, y))
    assert_line(fit, {"x": NEW, "offset": NEW}, 2 * NEW)
    fit = fitted(with_offset, t=pd.DataFrame({"x": X, "offset": 5.0}), y=Y)
    assert_line(fit, {"t": pd.DataFrame({"x": NEW})}, NEW)
    fit = fitted(lambda x, y, offset=0.0: line(centred(x + offset), y))
    with pytest.raises(bl.DataError, match="only the new"):
        fit.predict({"x": NEW, "offset": NEW})


def test_a_further_column_does_not_move_those_read_by_position():
    fit = fitted(lambda t, y: line(centred(t.iloc[:, -1]), y), t=pd.DataFrame({"x": X}), y=Y)
    assert_line(fit, {"t": pd.DataFrame({"x": NEW, "id": [7, 8, 9]})}, NEW - X.mean())


def test_an_index_is_carried_only_if_it_is_read():
    def days(t, y):
        line((t.index - t.index[0]).days.to_numpy() / 10, y)

    table = pd.DataFrame({"x": X}, index=pd.date_range("2020-01-01", periods=12))
    later = pd.DataFrame(
        {"x": NEW}, index=pd.to_datetime(["2020-01-31", "2020-01-21", "2020-01-11"])
    )
    assert_line(fitted(days, t=table, y=Y), {"t": later}, np.array([3, 2, 1]))
    fit = fitted(lambda t, y: line(centred(t.join(t.x.rename("z")).z), y), t=table, y=Y)
    assert_line(fit, {"t": later}, NEW - X.mean())


def test_a_dict_of_levels_may_gain_a_key_unless_it_is_centred():
    def program(level, group, y, centre):
        line(np.array([level[g] for g in group]) - centre * np.mean([*level.values()]), y)

    data = {"level": {"a": 1.0, "b": 4.0}, "group": np.array(list("ab") * 6), "y": Y}
    new = {"level": {"a": 1.0, "b": 4.0, "c": 9.0}, "group": ["c", "a"]}
    assert_line(fitted(program, centre=0.0, **data), new, np.array([9, 1]))
    with pytest.raises(bl.DataError, match="change the fitted rows"):
        fitted(program, centre=1.0, **data).predict(new)
