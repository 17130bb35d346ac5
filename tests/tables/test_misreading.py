"""A table as people keep it gives the clean table's design, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bayeslearn as bl
from bayeslearn.errors import DataError, ModelError
from bayeslearn.families import Bernoulli, Gaussian
from bayeslearn.tables.design import design

RNG = np.random.default_rng(2)
TABLE = pd.DataFrame(
    {"y": RNG.normal(size=24), "x": RNG.uniform(1, 2, 24), "z": RNG.uniform(1, 2, 24)}
).assign(g=list("abc") * 8, h=list("uv") * 12, k=np.repeat([1, 2, 3], 8))
LONG = 10**17


def linear(formula, data=TABLE, **options):
    return design(formula, data, family=Gaussian(), **options)


def with_levels(levels, formula="y ~ w", kind=list):
    return linear(formula, TABLE.assign(w=kind(list(levels) * (24 // len(levels)))))


@pytest.mark.parametrize("build", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "levels", [["1.1", "1.10", "2"], ["01", "1", "001"], [LONG, LONG + 1, LONG + 2]]
)
def test_distinct_labels_get_their_own_means(levels, build, tmp_path):
    y = np.tile([0.0, 10, 20], 2) + np.repeat([-1, 1], 3)
    fit = bl.fit(bl.Linear("y ~ C(k)", prior=bl.priors.Flat()), build({"y": y, "k": levels * 2}))
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bl.load(tmp_path / "fit.nc")):
        assert_allclose(each.predict(build({"k": levels[::-1]})).mean, [20, 10, 0], atol=1e-9)


@pytest.mark.parametrize(
    "build", [dict, pl.DataFrame, lambda d: pd.DataFrame(d | {"k": pd.array(d["k"], "Int64")})]
)
@pytest.mark.parametrize("first", [1, LONG])
def test_a_gap_merges_no_ids(build, first):
    data = build({"y": [1.0, 2, 3, 5, 8], "k": [first, first + 1, None, first, first + 1]})
    made = linear("y ~ C(k)", data, missing="drop")
    assert made.columns[1] == f"C(k)[T.{first + 1}]"
    assert made.x[:, 1].tolist() == [0, 1, 0, 1]


def test_ids_that_floats_have_rounded_are_refused():
    with pytest.raises(DataError, match=r"'w'.*floats.*dtype="):
        with_levels([1e17, 2e17], "y ~ C(w)")
    with pytest.raises(DataError, match=r"'w'.*floats"):
        with_levels([LONG, LONG + 1], "y ~ C(w)").rows({"w": [float(LONG + 1)]})


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        ([1, 2], [1.0, 2.0]),
        ([1.0, 2.0], ["1", "02"]),
        (["01", "02"], [1, 2.0]),
        (["1", 2], [1, "2"]),
    ],
)
def test_a_number_matches_its_one_spelling(fitted, new):
    assert with_levels(fitted, "y ~ C(w)").rows({"w": new})[:, 1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (["1.1", "1.10"], 1.1, "could be any of '1.1', '1.10'"),
        (["1.1", "1.2"], "1.10", "not among"),
        (["1", "2"], "01", "not among"),
        ([LONG, LONG + 2], LONG + 1, "not among"),
    ],
)
def test_a_new_label_is_not_taken_for_a_fitted_one(fitted, new, message):
    with pytest.raises(DataError, match=message):
        with_levels(fitted, "y ~ C(w)").rows({"w": [new]})


def test_numbers_stored_as_text_can_name_the_base_and_still_be_counted():
    for formula in ("y ~ C(k, contr.treatment(base=2))", "y ~ k + C(k):x"):
        assert_array_equal(linear(formula, TABLE.astype({"k": str})).x, linear(formula).x)
    with pytest.raises(DataError, match=r"base 'A'.*Did you mean 'a'"):
        linear("y ~ C(g, contr.treatment(base='A'))")


@pytest.mark.parametrize(
    "x",
    [
        TABLE.x.set_axis(range(1, 25)),
        TABLE.x.set_axis(range(100, 124)),
        TABLE.x.set_axis(pd.MultiIndex.from_product([range(12), range(2)])),
        TABLE.x.set_axis(pd.array([None, *range(1, 24)])),
        TABLE[["x"]].iloc[::-1],
        xr.DataArray(TABLE.x.iloc[::-1]),
        TABLE.x.iloc[::-1].to_dict(),
    ],
)
def test_labelled_columns_are_never_paired_by_position(x):
    with pytest.raises(DataError, match=r"'y' and 'x'.*position 0.*to_numpy"):
        linear("y ~ x", {"y": TABLE.y, "x": x})
    with pytest.raises(DataError, match="'z' and 'x'"):
        linear("y ~ x + z").rows({"z": TABLE.z, "x": x})


@pytest.mark.parametrize(
    "shaped", [pd.DataFrame.to_numpy, pd.DataFrame, xr.DataArray, lambda t: t.to_numpy().tolist()]
)
def test_a_single_column_is_flattened(shaped):
    made = linear("y ~ x", {"y": shaped(TABLE[["y"]]), "x": shaped(TABLE[["x"]])})
    assert_array_equal(made.y, TABLE.y)
    assert_array_equal(made.x[:, 1], TABLE.x)


@pytest.mark.parametrize(
    "fitted",
    [
        lambda: bl.fit(bl.Linear("y ~ x + z"), TABLE),
        lambda: bl.fit(bl.Polynomial("y ~ x", 2), TABLE),
        lambda: bl.select(bl.Linear("y ~ x + z"), TABLE),
        lambda: bl.compare({"x": bl.Linear("y ~ x"), "none": bl.Linear("y ~ 1")}, TABLE),
    ],
)
def test_an_empty_row_is_not_skipped_in_prediction(fitted):
    with pytest.raises(DataError, match="'x' has 1 missing value, in row 1"):
        fitted().predict(TABLE.reindex([0, -1, 1]))


@pytest.mark.parametrize(
    "form",
    [
        *["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%d %B %Y"],
        *["%b %d, %Y", "%A, %B %d, %Y", "%Y-%m", "%b-%y", "%B %Y", "%m/%Y", "%d-%b", "%m/%d"],
        *["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M+01:00", "%H:%M"],
        *["%I:%M %p", "%m/%d/%Y %I:%M:%S %p", "%Y-W%W", "%Y%m%d", "%d%b%Y", "%Y%m%dT%H%M%S"],
        *["%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT", "%d. März %Y", "%d days %H:%M:%S"],
    ],
)
def test_dates_as_text_are_not_a_factor_unless_declared(form):
    dates = pd.date_range("2024-01-05", periods=4, freq="1001h").strftime(form)
    with pytest.raises(DataError, match=r"'w'.*dates.*to_datetime"):
        with_levels(dates)
    assert len(with_levels(dates, "y ~ C(w)").columns) == 4


@pytest.mark.parametrize("kind", [list, pd.Categorical])
@pytest.mark.parametrize(
    "mark", ["?", ".", "-", "--", "N/A", "NA", "missing", "NULL", "#N/A", "nan"]
)
def test_a_placeholder_is_a_level_only_if_it_is_listed(mark, kind):
    for formula in ("y ~ w", "y ~ C(w)", "y ~ I(w == 'north')"):
        with pytest.raises(DataError, match=r"'w' has .* in row 2.*na_values.*levels="):
            with_levels(["north", "south", mark], formula, kind)
    listed = f"y ~ C(w, levels=['north', 'south', {mark!r}])"
    assert len(with_levels(["north", "south", mark], listed, kind).columns) == 3


@pytest.mark.parametrize(
    "levels",
    [
        *[["none", "low", "high"], ["+", "-"], ["-", "+", "++"], ["NA", "ZA", "BW"], ["Na", "K"]],
        *[["Jan", "Feb", "May"], ["Mon", "Tue"], ["18-25", "26-40"], ["Q1", "Q2"], ["T1", "T2"]],
        *[
            ["yes", "no", "unknown"],
            ["A+", "A-", "A", "A*"],
            ["5 mg", "10 mg"],
            ["day 1", "day 14"],
        ],
    ],
)
def test_honest_levels_pass(levels):
    assert len(with_levels(levels).columns) == len(levels)


@pytest.mark.parametrize(
    "twin", ["<b>far east</b>", "**far east**", "\x1b[31mfar east\x1b[0m", "far-east", "FarEast"]
)
def test_markup_and_joints_make_no_new_level(twin):
    with pytest.raises(DataError, match="'w' has both"):
        with_levels(["far east", "west", twin])


def test_a_row_of_totals_is_refused_but_a_doubling_dose_is_not():
    numeric = TABLE[["y", "x"]]
    with pytest.raises(DataError, match=r"'x' has .* in row 24, which is the sum"):
        linear("y ~ x", pd.concat([numeric, numeric.sum().to_frame().T]))
    assert linear("y ~ x", TABLE.assign(x=[1, *2 ** np.arange(23)])).x.shape == (24, 2)


def test_twins_are_found_in_a_categorical_and_in_a_binary_response():
    with pytest.raises(DataError, match="'w' has both 'A' and 'a'"):
        with_levels("Aab", kind=pd.Categorical)
    assert len(with_levels(["a", "a ", "b"], kind=pd.Categorical).columns) == 2
    for classes, message in ((["ill", "Ill"], "both"), (["yes", "?"], "missing value")):
        with pytest.raises(DataError, match=message):
            design("y ~ 1", {"y": classes * 2}, family=Bernoulli())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("(g == 'A') | (g == 'b')", "'g' with 'A'.*Did you mean 'a'"),
        ("x * ('d' != g)", "'g' with 'd'"),
        ("g in ['a', 'd']", "'g' with 'd'"),
        ("g.isin(['a', 'd'])", "'g' with 'd'"),
        ("x + (g == 1)", "'g' with 1"),
        ("x + (k == '1')", "'k', which holds numbers, with '1'"),
        ("k in [1, 4]", "'k' with 4"),
        ("x + (g == k)", "only one of them holds numbers"),
        ("g > 'a'", "no order.*ordered=True"),
        ("size > 'huge'", "'size' with 'huge'"),
    ],
)
def test_a_comparison_needs_a_level_that_exists(term, message):
    size = pd.Categorical(["small", "large"] * 12, ["small", "large"], ordered=True)
    with pytest.raises(DataError, match=message):
        linear(f"y ~ I({term})", TABLE.assign(size=size))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("g in ['a', 'c']", [1, 0, 1]),
        ("g not in ('a', 'c')", [0, 1, 0]),
        ("~g.isin(['b'])", [1, 0, 1]),
        ("size > 'small'", [0, 1, 1]),
        ("'medium' >= size", [1, 1, 0]),
        ("code == '01'", [0, 1, 0]),
        (f"id == {LONG + 1}", [0, 1, 0]),
    ],
)
def test_comparisons_with_labels(term, expected):
    sizes = ["small", "medium", "large"]
    new = {"g": list("abc"), "size": sizes, "code": ["1", "01", "2"], "id": LONG + np.arange(3)}
    data = pd.DataFrame(new).loc[[0, 1, 2] * 8].assign(y=TABLE.y.to_numpy())
    ordered = data.astype({"size": pd.CategoricalDtype(sizes, ordered=True)})
    made = linear(f"y ~ I({term})", ordered)
    assert made.x[:3, 1].tolist() == made.rows(new)[:, 1].tolist() == expected


@pytest.mark.parametrize(
    "right",
    [
        *["(x - 1)**2", "(x + 1)**2", "(1 - x)^2", "(x)**2", "(log(x))**2", "(x - z)**2", "x**2"],
        *[
            "2*x",
            "x/10",
            "x*1",
            "0*x + z",
            "x + 2",
            "(x - 1)",
            "(x - 1):g",
            "g*(1 + x)",
            "(x:z)**2",
        ],
        *["x - z", "1 - x", "-x", "x + (z - k)", ". - X", "x*x", "x + x:x", "x/z", "(x + k)/z"],
        *["log(x)/log(z)", "x**0.5", "(x + z)**0.5", "(x*z)**2"],
    ],
)
def test_arithmetic_outside_i_is_refused(right):
    with pytest.raises(ModelError, match=r"I\("):
        linear(f"y ~ {right}")


@pytest.mark.parametrize(
    "term", ["z + max(x, 0)", "x + (k == 1 | 2)", "g == ['a', 'b']", "g in [g]"]
)
def test_python_that_means_something_else_is_refused(term):
    with pytest.raises(ModelError):
        linear(f"y ~ I({term})")


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("(x + z)**2", "Intercept x z x:z"),
        ("(x + z)^3 - x:z", "Intercept x z"),
        ("(x + z)**(2)", "Intercept x z x:z"),
        ("x - 1", "x"),
        ("-1 + x", "x"),
        ("x + -1", "x"),
        ("1 + x*z - z", "Intercept x x:z"),
        ("g/x", "Intercept g g:x"),
        ("(x + z):(x + k)", "Intercept x x:k z:x z:k"),
        ("(. - g - h - k)**2", "Intercept x z x:z"),
        (". - (g + h) - k", "Intercept x z"),
    ],
)
def test_the_algebra_of_terms_keeps_its_meaning(right, terms):
    assert list(linear(f"y ~ {right}").terms) == terms.split()


def test_an_order_of_levels_outlasts_saving(tmp_path):
    ordered = TABLE.astype({"g": pd.CategoricalDtype(list("cab"), ordered=True)})
    fit = bl.fit(bl.Linear("y ~ I(g > 'c')", prior=bl.priors.Flat()), ordered)
    fit.save(tmp_path / "fit.nc")
    means = TABLE.y.groupby(TABLE.g != "c").transform("mean")
    assert_allclose(bl.load(tmp_path / "fit.nc").predict(TABLE).mean, means)


def test_a_saved_table_is_read_as_it_was_fitted():
    made = linear("y ~ (x - 1)**2 + g", TABLE.assign(g=list("?aA") * 8), saved=True)
    assert made.columns == ("Intercept", "x", "g[T.A]", "g[T.a]")


@pytest.mark.parametrize("build", [pd.DataFrame, lambda t: t.to_dict("list"), dict, pl.DataFrame])
def test_compare_drops_the_same_rows_from_every_model(build):
    gappy = TABLE[["y", "x", "z", "k"]].astype(float)
    gappy.loc[2, "x"] = gappy.loc[5, "z"] = gappy.loc[7, "k"] = np.nan
    models = {"x": bl.Linear("y ~ x"), "z": bl.Linear("y ~ z"), "none": bl.Normal("y")}
    found = bl.compare(models, build(gappy), missing="drop")
    pd.testing.assert_frame_equal(found.table, bl.compare(models, TABLE.drop([2, 5])).table)
    assert {fit.dropped_rows for fit in found.fits.values()} == {(2, 5)}


@pytest.mark.parametrize("levels", [("AA", "Aa", "aa"), ("blank", "low", "high")])
def test_genotypes_and_blank_controls_are_levels(levels):
    table = {"g": list(levels) * 3, "y": np.arange(9.0) ** 2}
    assert len(design("y ~ g", table, family=Gaussian()).columns) == 3
