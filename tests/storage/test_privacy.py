"""A file holds the data that its model reads, and no others."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayeslearn as bl
from tests.storage.fits import quiet_fit, reloaded, robust, table

TABLE = table()
X, Y = TABLE["x"].to_numpy(), TABLE["y"].to_numpy()
SALARY = np.random.default_rng(1).uniform(3e4, 9e4, len(X))
NAMES = [f"Patient-{row}" for row in range(len(X))]
PRIVATE = pd.DataFrame(
    {"salary": SALARY, "x": X, "name": NAMES, "y": Y, "visits": pd.array([None] * len(X), "Int64")},
    index=NAMES,
)
COLUMN = "x"


def by_name(df):
    robust(df[COLUMN].to_numpy(), df.y.to_numpy())


def by_position(df):
    robust(*df.iloc[:, [1, 3]].to_numpy().T)


def nested(study):
    robust(study["rows"][0]["x"].to_numpy(), study.get("y"))


def unused(x, salary, y=None, name=None):
    robust(x, y)


def anything(**columns):
    robust(columns["x"], columns["y"])


def assert_private(path):
    content = path.read_bytes()
    assert SALARY[3].tobytes() not in content
    assert b"Patient" not in content


@pytest.mark.parametrize(
    ("program", "data"),
    [
        (by_name, {"df": PRIVATE}),
        (by_position, {"df": PRIVATE}),
        (nested, {"study": {"rows": (PRIVATE, SALARY), "y": Y, "Patient-0": {"pay": SALARY}}}),
        (unused, PRIVATE),
        (anything, PRIVATE.drop(columns="visits")),
    ],
)
def test_unread_data_are_not_saved(program, data, tmp_path):
    fit = quiet_fit(program, data, method="nuts")
    loaded = reloaded(fit, tmp_path, program)
    assert_private(tmp_path / "fit.nc")
    assert loaded.fingerprint == fit.fingerprint
    np.testing.assert_allclose(loaded.predict().mean, fit.predict().mean)
    if data is PRIVATE:
        for new in ({"x": X[:3]}, PRIVATE[:3]):
            np.testing.assert_allclose(loaded.predict(new).mean, fit.predict(new).mean)
        assert reloaded(loaded, tmp_path, program).fingerprint == fit.fingerprint


def test_a_ready_made_fit_saves_only_its_formulas_columns(tmp_path):
    reloaded(quiet_fit(bl.Linear("y ~ x"), PRIVATE), tmp_path)
    assert_private(tmp_path / "fit.nc")


@pytest.mark.slow
def test_what_is_read_is_kept_even_if_it_changes_nothing(tmp_path):
    def indexed(df, offset=None):
        x = df.index.to_numpy() if offset is None else df.index.to_numpy() + offset
        robust(x, df["y"].to_numpy())
        numpyro.deterministic("pay", numpyro.sample("share", dist.Normal()) * df["salary"].max())

    data = {"df": PRIVATE.set_index("x"), "offset": np.zeros(len(X))}
    loaded = reloaded(quiet_fit(indexed, data, method="nuts"), tmp_path, indexed)
    kept = loaded.bound.target.arguments
    np.testing.assert_array_equal(kept.values["offset"], data["offset"])
    np.testing.assert_array_equal(kept.values["df"].index, X)
    assert list(kept.values["df"]) == ["salary", "y"]


def test_a_program_that_no_longer_runs_saves_none_of_its_data(tmp_path, monkeypatch):
    fit = quiet_fit(by_name, {"df": PRIVATE}, method="nuts")
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "COLUMN", "absent")
        fit.save(path := tmp_path / "fit.nc")
    assert_private(path)
    assert bl.load(path, by_name, data={"df": PRIVATE}).fingerprint == fit.fingerprint
