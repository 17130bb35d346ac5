import os
from collections import Counter
from pathlib import Path

import pytest

os.environ["BAYESLEARN_NO_DISK_CACHE"] = "1"  # tests leave nothing in the home folder

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a sweep's cases that are not slow already, all but one in `every` become so."""
    seen = Counter()
    for item in items:
        if (sweep := item.get_closest_marker("sweep")) and not item.get_closest_marker("slow"):
            if seen[item.function] % sweep.kwargs["every"]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


@pytest.fixture(scope="session")
def reference():
    """The folder of true answers, which lies beside the clone. CI requires it."""
    if not REFERENCE.is_dir():
        stop = pytest.fail if os.environ.get("BAYESLEARN_REQUIRE_REFERENCE") else pytest.skip
        stop("the reference data are not beside this clone")
    return REFERENCE


@pytest.fixture
def compilations():
    """A list that grows by one for each XLA compilation."""
    from jax import monitoring

    seen = []

    def listen(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    monitoring.register_event_duration_secs_listener(listen)
    yield seen
    monitoring.unregister_event_duration_listener(listen)
