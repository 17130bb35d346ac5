"""Files of format 2. If this fails, users' files fail: mend the reader, not the file."""

import json
from pathlib import Path

import pytest

import bayeslearn as bl
from tests.storage.fits import coin, figures, robust
from tests.storage.test_format_1 import assert_same

FOLDER = Path(__file__).with_name("format_2")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_2_gives_the_figures_that_its_fit_gave(name):
    fit = bl.load(FOLDER / f"{name}.nc", {"robust": robust, "coin": coin}.get(name))
    assert_same(figures(fit), EXPECTED[name], name)
