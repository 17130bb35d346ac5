import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import bayeslearn as bl
from tests.plots.fitted import (
    METHODS,
    MODELS,
    ODD,
    Y,
    drawn_words,
    edited,
    fitted,
    p_values,
    table,
    titles,
)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Makes a fit without its model, from any draws."""
    path = tmp_path_factory.mktemp("plots") / "fit.nc"
    fitted("program", "nuts").save(path)
    loaded = bl.load(path)
    return lambda stats=(), **draws: edited(loaded, saved=draws, sample_stats=dict(stats))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.sweep(every=3)
def test_a_trace_is_the_draws_of_each_chain(model, method):
    fit = fitted(model, method)
    (axes,) = fit.plot("trace", names="mu").axes
    assert axes.get_title() == "mu"
    np.testing.assert_array_equal([line.get_ydata() for line in axes.lines], fit.draws["mu"])


@pytest.mark.parametrize("method", ["exact", "nuts", "importance"])
def test_a_pair_plot_has_the_joint_draws_and_each_interval(method):
    fit = fitted("ready-made", method)
    first, _, joint, _ = fit.plot("pair", prob=0.5).axes
    mu, sigma = (x.ravel() for x in fit.draws.values())
    assert (joint.get_xlabel(), joint.get_ylabel()) == ("mu", "sigma")
    np.testing.assert_array_equal(joint.collections[0].get_offsets(), np.c_[mu, sigma])
    np.testing.assert_allclose(first.lines[-1].get_xdata(), np.quantile(mu, [0.25, 0.75]))


def test_divergences_are_marked(recorded):
    a, b = np.random.default_rng(0).normal(size=(2, 2, 200))
    joint = recorded({"diverging": a > 2}, a=a, b=b).plot("pair").axes[2]
    marked = np.ma.compress_rows(joint.collections[-1].get_offsets())
    np.testing.assert_array_equal(marked, np.c_[a[a > 2], b[a > 2]])


def test_ranks_mark_chains_that_disagree_and_not_ties_or_autocorrelation(recorded):
    noise = np.random.default_rng(0).normal(size=(4, 1000))
    slow = signal.lfilter([1], [1, -0.9], noise)
    fit = recorded(slow=slow, tied=noise > 1, apart=noise + 3 * np.eye(4, 1))
    passed = [p_values(fit.plot("rank", names=name))[0] >= 0.01 for name in fit.draws]
    assert passed == [True, True, False]
    assert "=0.10)" in drawn_words(fit.plot("rank", names="slow", prob=0.9))


def test_the_energy_plot_has_each_chains_bfmi():
    fit = fitted("program", "nuts")
    energy = fit.sample_stats["energy"]
    shown = np.vstack([x.get_offsets() for x in fit.plot("energy").axes[0].collections])[:, 0]
    bfmi = np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1, ddof=1)
    np.testing.assert_allclose(shown, bfmi, rtol=0.01)


@pytest.mark.parametrize(("kind", "shown"), [("trace", 12), ("pair", 6)])
def test_many_parameters_give_a_small_figure_that_says_so(kind, shown):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 61))).add_prefix("v")
    figure = bl.fit(bl.Linear("v0 ~ ."), data, draws=50).plot(kind)
    assert max(figure.get_size_inches()) < 13
    assert f"{shown} of 62 values" in figure.get_supxlabel()
    assert "sigma" in titles(figure) + [axes.get_xlabel() for axes in figure.axes]


def test_many_chains_and_useless_draws_are_left_out_and_named(recorded):
    a = np.random.default_rng(0).normal(size=(64, 30))
    figure = recorded(a=a, fixed=0 * a, lost=np.where(a > 0, a, np.nan)).plot("trace")
    assert (titles(figure), len(figure.axes[0].lines)) == (["a"], 10)
    assert "2 are left out" in figure.get_supxlabel()
    assert "10 of 64 chains" in figure.get_supxlabel()


@pytest.mark.parametrize("kind", ["trace", "rank", "pair", "ppc", "loo_pit"])
def test_users_labels_stay_text_and_the_figure_is_the_callers(kind):
    data = table().rename(columns={"x": ODD, "y": f"{ODD}/2"})
    fit = bl.fit(bl.Linear(f"`{ODD}/2` ~ `{ODD}`"), data, draws=100)
    open_figures = plt.get_fignums()
    figure = edited(fit, problems=["No."]).plot(kind)
    assert all(words in drawn_words(figure) for words in (ODD, "problems"))
    assert plt.get_fignums() == open_figures


@pytest.mark.parametrize(
    ("method", "kinds", "options", "message"),
    [
        ("exact", ["energy"], {}, "Hamiltonian"),
        ("nuts", ["energy"], {"names": "mu"}, "no names="),
        ("smc", ["rank"], {}, "resamples"),
        ("exact", ["pair"], {"names": "mu"}, "two parameters"),
        ("exact", ["trace", "marginals"], {}, "alone"),
        ("exact", ["trace"], {"names": "sigmaa"}, "Did you mean 'sigma'"),
    ],
)
def test_refusals(method, kinds, options, message):
    with pytest.raises(bl.ModelError, match=message):
        fitted("ready-made", method).plot(*kinds, **options)


def test_ranks_need_two_chains():
    with pytest.raises(bl.ModelError, match="only one"):
        bl.fit(bl.Normal("y"), {"y": Y}, chains=1).plot("rank")
