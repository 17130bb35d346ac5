import runpy

import pytest


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("normal", "exact"),
        ("linear", "exact"),
        ("polynomial", "exact"),
        ("logistic", "nuts"),
        ("hierarchical", "nuts"),
        ("mixture", "nuts"),
    ],
)
def test_a_gallery_file_runs_and_has_no_problems(name, method, capsys, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: 0)
    runpy.run_module(f"models.{name}", run_name="__main__")
    assert method in capsys.readouterr().out
