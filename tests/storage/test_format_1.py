"""Files from the first release. If this fails, users' files fail: mend the reader, not the file."""

import json
import tarfile
from pathlib import Path

import arviz as az
import numpy as np
import pytest

import bayeslearn as bl
from tests.storage.fits import coin, figures, quiet_fit, robust, table
from tests.storage.format_1.catalogue import FIGURES, load

FOLDER = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CATALOGUE = json.loads((FOLDER / "catalogue.json").read_text())
# The first release took it at the 5% and 95% quantiles. It is now `az.summary`'s, at 11% and 89%.
REDEFINED = "ess_tail"
QUICK = {
    "linear_jzs_nuts",
    "linear_laplace",
    "logistic_smc",
    "normal_cauchy_nuts",
    "program_nuts+model",
    "program_importance+model",
    "program_obs_mask+model",
    "program_of_linear+model",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_1_gives_the_figures_that_its_fit_gave(name):
    fit = bl.load(FOLDER / f"{name}.nc", {"robust": robust, "coin": coin}.get(name))
    found, expected = figures(fit), EXPECTED[name]
    assert (found["draws"], found["rows"]) == (expected["draws"], expected["rows"])
    for part in ("evidence", "predicted"):
        np.testing.assert_allclose(found[part], expected[part], rtol=1e-8)
    for column, values in expected["summary"].items():
        if column == REDEFINED:
            continue
        np.testing.assert_allclose(found["summary"][column], values, rtol=1e-8, err_msg=column)


def test_a_file_of_format_1_compares_with_a_new_fit():
    data = table()
    gappy = data.assign(z=data.z.mask(data.index == 3))
    new = quiet_fit(bl.Linear("y ~ z"), gappy, missing="drop")
    expected = EXPECTED["linear"]["evidence"][0] - new.evidence().log
    with az.from_netcdf(FOLDER / "linear.nc") as tree:
        for old in (tree, bl.load(FOLDER / "linear.nc")):
            assert bl.bayes_factor(old, new).log == pytest.approx(expected, rel=1e-8)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(FOLDER / "catalogue.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def marked(case):
    """Most cases that compile a program are slow. `QUICK` keeps one of each kind in every run."""
    if case.startswith("program"):
        compiles = case.endswith("+model")
    else:
        compiles = CATALOGUE[case]["method"] != "exact"
    marks = [pytest.mark.slow] if compiles and case not in QUICK else []
    return pytest.param(case, marks=marks)


def assert_same(found, expected, path):
    if isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key, part in expected.items():
            if key != REDEFINED:
                assert_same(found[key], part, f"{path}/{key}")
    elif np.asarray(expected).dtype.kind == "f" and np.size(expected):
        np.testing.assert_allclose(found, expected, 1e-8, 1e-12, err_msg=path, strict=True)
    else:
        assert found == expected, path


@pytest.mark.parametrize("case", [marked(case) for case in CATALOGUE])
def test_each_model_prior_and_method_gives_its_released_figures(case, unpacked):
    fit, new = load(unpacked, case)
    for figure, expected in CATALOGUE[case].items():
        assert_same(FIGURES[figure](fit, new), expected, figure)
