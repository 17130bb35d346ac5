import os
from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """The folder of true answers, which lies beside the clone. CI requires it."""
    if not REFERENCE.is_dir():
        stop = pytest.fail if os.environ.get("BAYESLEARN_REQUIRE_REFERENCE") else pytest.skip
        stop("the reference data are not beside this clone")
    return REFERENCE
