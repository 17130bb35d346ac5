"""Files from the first release. If this fails, users' files fail: mend the reader, not the file."""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import bayeslearn as bl
from tests.storage.fits import coin, figures, quiet_fit, robust, table

FOLDER = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_1_gives_the_figures_that_its_fit_gave(name):
    fit = bl.load(FOLDER / f"{name}.nc", {"robust": robust, "coin": coin}.get(name))
    found, expected = figures(fit), EXPECTED[name]
    assert (found["draws"], found["rows"]) == (expected["draws"], expected["rows"])
    for part in ("evidence", "predicted"):
        np.testing.assert_allclose(found[part], expected[part], rtol=1e-8)
    for column, values in expected["summary"].items():
        np.testing.assert_allclose(found["summary"][column], values, rtol=1e-8, err_msg=column)


def test_a_file_of_format_1_compares_with_a_new_fit():
    data = table()
    gappy = data.assign(z=data.z.mask(data.index == 3))
    new = quiet_fit(bl.Linear("y ~ z"), gappy, missing="drop")
    expected = EXPECTED["linear"]["evidence"][0] - new.evidence().log
    with az.from_netcdf(FOLDER / "linear.nc") as tree:
        for old in (tree, bl.load(FOLDER / "linear.nc")):
            assert bl.bayes_factor(old, new).log == pytest.approx(expected, rel=1e-8)
