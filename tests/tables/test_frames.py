import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from bayeslearn.errors import DataError
from bayeslearn.tables.frames import as_frame, holds_labels, numbers


@pytest.mark.parametrize("build", [dict, pd.DataFrame, pl.DataFrame])
def test_empty_rows_go_and_the_rest_keep_their_positions(build):
    frame = as_frame(build({" x ": [1.0, None, None, 4.0], "g": ["a", " ", "c", None]}))
    assert list(frame.columns) == ["x", "g"]
    assert list(frame.index) == [0, 2, 3]
    assert_array_equal(numbers(frame["x"]), [1, np.nan, 4])


def test_the_users_table_is_left_alone():
    table = pd.DataFrame({" x": [1.0, np.nan]}, index=["a", "b"])
    before = table.copy()
    as_frame(table)
    pd.testing.assert_frame_equal(table, before)


def test_arrays_beside_a_series_are_matched_by_position():
    frame = as_frame({"x": pd.Series([1, 2], index=[7, 3]), "y": [10, 20], "z": 5})
    assert frame.to_numpy().tolist() == [[1, 10, 5], [2, 20, 5]]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([1, None, 0], dtype="Float32"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([True, None, False]),
        pd.Series([" 1.0 ", "", "0e3"]),
        pd.Series(["+1", None, "-.0"], dtype="string"),
        pd.Series([Decimal(1), None, "0"]),
        pd.Series([1, None, 0], dtype="category"),
    ],
)
def test_numbers_however_stored(column):
    assert numbers(column).dtype == np.float64
    assert_array_equal(numbers(column), [1, np.nan, 0])


def test_text_keeps_every_digit():
    values = np.random.default_rng(0).normal(size=200) * np.logspace(-99, 100, 200)
    assert_array_equal(numbers(pd.Series([repr(v) for v in values.tolist()])), values)


@pytest.mark.parametrize("cell", ["n.d.", "3,3", "1,234.5", "1_000", "\u22122", "5%", "<0.1"])
def test_a_stray_cell_is_named(cell):
    with pytest.raises(DataError, match=rf"'dose'.*'{cell}' in row 1"):
        numbers(pd.Series(["1", cell, "2"], name="dose"))


@pytest.mark.parametrize("values", [pd.to_datetime(["2020-01-01"]), [1j], [[1, 2]]])
def test_other_kinds_of_value_are_not_numbers(values):
    with pytest.raises(DataError, match="'when'"):
        numbers(pd.Series(values, name="when"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a", "b", "1"], True),
        (["18-25", "26-40", "5mg"], True),
        (["1,5", "2,5", "3,25"], False),
        (["$1,200.50", "(3.5)", "12 %"], False),
        (["n.d."] * 20 + ["1.5", "2.5"], False),
        (["1"] * 20 + ["n.d.", "?"], False),
    ],
)
def test_mostly_numeric_text_is_not_labels(cells, expected):
    assert holds_labels(pd.Series(cells)) is expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("data.csv", "read_csv"),
        ({"x": [1, 2], "y": [1]}, "'x' has 2, 'y' has 1"),
        ({"x": np.eye(2)}, "one-dimensional"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        as_frame(data)


def test_polars_needs_no_pyarrow_and_tables_load_no_jax():
    script = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
import bayeslearn.tables.frames
assert "formulaic" not in sys.modules
from bayeslearn.families import Bernoulli
from bayeslearn.tables.design import design
order = pl.Series(["b", "a", "b", "a"], dtype=pl.Enum(["b", "a"]))
table = pl.DataFrame({"y": ["no", "yes", "yes", "no"], "g": order})
assert design("y ~ g", table, family=Bernoulli()).columns == ("Intercept", "g[T.a]")
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
