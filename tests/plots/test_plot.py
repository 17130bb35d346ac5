import gc
import subprocess
import sys
import weakref

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

import bayeslearn as bl
from tests.plots.fitted import (
    drawn_words,
    edited,
    fitted,
    table,
)


def test_a_fit_with_problems_says_so():
    assert "problems" in drawn_words(edited(fitted("ready-made", "exact"), problems=["No."]).plot())


@pytest.mark.parametrize(
    ("kinds", "options", "message"),
    [
        (["marginal"], {}, "Did you mean 'marginals'"),
        (["degrees"], {}, "Only a bl.Polynomial"),
        (["calibration"], {}, "Only bl.Logistic"),
        (["importance"], {}, "method='importance'"),
        (["curve"], {}, "Pass x="),
        ([], {"x": "zz"}, "Did you mean 'z'"),
        ([], {"names": "sigmaa"}, "Did you mean 'sigma'"),
        ([], {"names": 3}, "list of names"),
        ([], {"prob": 95}, "between 0 and 1"),
    ],
)
def test_refusals(kinds, options, message):
    with pytest.raises(bl.ModelError, match=message):
        bl.fit(bl.Linear("y ~ x + z"), table()).plot(*kinds, **options)


def test_a_figure_is_its_callers_alone():
    settings, open_figures = dict(dict.items(mpl.rcParams)), plt.get_fignums()
    figure = fitted("ready-made", "exact").plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert (dict(dict.items(mpl.rcParams)), plt.get_fignums()) == (settings, open_figures)
    held = weakref.ref(figure)
    del figure
    gc.collect()
    assert held() is None


def test_an_exact_fit_shows_and_plots_without_jax_or_pyplot():
    script = """
import sys, bayeslearn as bl
fit = bl.fit(bl.Linear("y ~ x"), {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]})
repr(fit), fit._repr_html_()
assert "matplotlib" not in sys.modules and "draws" not in vars(fit.posterior)
fit.plot()
assert not {"jax", "matplotlib.pyplot"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
