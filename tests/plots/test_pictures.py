import gc
import subprocess
import sys
import weakref

import jax.numpy as jnp
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayeslearn as bl
from bayeslearn.drawing.densities import Span, bulk, smoothed
from tests.plots.fitted import (
    METHODS,
    MODELS,
    ODD,
    Y,
    drawn_words,
    edited,
    fitted,
    labelled,
    outline,
    table,
)


def panels(figure):
    return {axes.get_xlabel(): axes for axes in figure.axes}


def visible(axes, label):
    x, y = labelled(axes, label).get_data()
    inside = Span(*axes.get_xlim()).holds(x)
    return x[inside], y[inside]


def assert_density(x, height, truth, share):
    """To within a share of its peak."""
    np.testing.assert_allclose(height, truth.pdf(x), atol=share * truth.pdf(x).max())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", MODELS)
def test_every_method_shows_its_marginals_over_the_prior(model, method):
    axes = panels(fitted(model, method).plot("marginals"))["mu"]
    assert_density(*visible(axes, "prior"), stats.norm(), 0.06)
    x, _, height = outline(axes, "posterior")
    mean, sd = fitted("ready-made", "exact").summary().loc["mu", ["mean", "sd"]]
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.02)
    assert np.trapezoid(x * height, x) == pytest.approx(mean, abs=0.2 * sd)


def test_exact_marginals_are_exact_and_an_improper_prior_is_left_out():
    figure = bl.fit(bl.Normal("y"), {"y": Y}).plot()
    x, _, height = outline(panels(figure)["mu"], "posterior")
    assert_density(x, height, stats.t(len(Y) - 1, Y.mean(), stats.sem(Y)), 0.005)
    assert not any(axes.lines for axes in figure.axes)
    assert "improper" in drawn_words(figure)


def test_a_vague_prior_neither_squeezes_the_posterior_nor_vanishes():
    fit = bl.fit(bl.Normal("y", variance=1, prior=bl.priors.Normal(0, 1e6)), {"y": Y}, seed=1)
    (axes,) = fit.plot().axes
    assert np.ptp(axes.get_xlim()) < 12 / np.sqrt(len(Y))
    x, height = labelled(axes, "prior").get_data()
    assert np.interp(Y.mean(), x, height) == pytest.approx(stats.norm(0, 1e6).pdf(0), rel=0.2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "truth", [stats.norm(1e8, 1e-2), stats.expon(), stats.uniform(), stats.cauchy()]
)
def test_a_smoothed_density_follows_bounds_and_heavy_tails(truth, seed):
    draws = truth.rvs(40_000, random_state=seed)
    span = bulk(draws)
    x, height = smoothed(draws, span)
    assert_density(x[span.holds(x)], height[span.holds(x)], truth, 0.08)


def test_only_what_depends_on_an_improper_site_loses_its_prior():
    def program():
        free = numpyro.sample("free", dist.ImproperUniform(dist.constraints.real, (), ()))
        count = numpyro.sample("count", dist.Binomial(4, 0.5))
        numpyro.deterministic("both", jnp.stack([free, count + 0.0]))
        numpyro.deterministic("never", jnp.log(-1.0 - count))
        numpyro.sample("y", dist.Normal(free, 1), obs=1.0)
        numpyro.sample("heads", dist.Bernoulli((count + 1) / 6), obs=1)

    figure = bl.fit(program, {}, seed=1).plot()
    shown = panels(figure)
    assert [name for name, axes in shown.items() if axes.lines] == ["count", "both[1]"]
    prior = stats.binom(4, 0.5).pmf(range(5))
    np.testing.assert_allclose(labelled(shown["count"], "prior").get_ydata(), prior, atol=0.01)
    bars = [bar.get_height() for bar in shown["count"].patches]
    np.testing.assert_allclose(bars, prior * np.arange(1, 6) / 3, atol=0.03)
    assert "100% of draws are not finite" in drawn_words(figure)


@pytest.mark.parametrize("model", MODELS)
def test_importance_sampling_shows_its_four_parts(model):
    fit = fitted(model, "importance")
    axes = panels(fit.plot())["mu"]
    heights, edges, _ = labelled(axes, "weighted draws").get_data()
    shares, (mean, sd) = heights * np.diff(edges), fit.summary().loc["mu", ["mean", "sd"]]
    assert shares @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(mean, abs=0.05 * sd)
    x, likelihood = visible(axes, "likelihood (scaled)")
    assert x[likelihood.argmax()] == pytest.approx(Y.mean(), abs=0.5 * sd)
    assert np.trapezoid(*visible(axes, "proposal")[::-1]) == pytest.approx(1, abs=0.05)
    assert_density(*visible(axes, "prior"), stats.norm(), 0.06)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ bs(log(x), df=4)"])
def test_one_predictor_gives_the_data_the_curve_and_both_bands(formula):
    data = table()
    fit = bl.fit(bl.Linear(formula), data)
    axes = fit.plot("curve", prob=0.8).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x", "y")
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), data[["x", "y"]])
    for label, of in ("80% for the mean", "mean"), ("80% for a new observation", "observation"):
        x, *edges = outline(axes, label)
        np.testing.assert_allclose(edges, fit.predict({"x": x}).interval(0.8, of=of))


@pytest.mark.parametrize(
    ("formula", "x"), [("y ~ g", None), ("y ~ x * g", None), ("y ~ x + z + g", "z")]
)
def test_users_labels_stay_text_beside_factors(formula, x):
    fit = bl.fit(bl.Linear(formula.replace("y", f"`{ODD}`")), table().rename(columns={"y": ODD}))
    figure = fit.plot(x=x)
    assert figure.axes[0].get_ylabel() == ODD
    assert ("with x = " if x else "_b") in drawn_words(figure)
    assert all(axes.get_position().width > 0.1 for axes in figure.axes)


def test_a_polynomial_shows_both_posteriors_over_degrees_and_the_averaged_curve():
    fit = bl.fit(bl.Polynomial("y ~ x", 5), table())
    degrees, curve = fit.plot().axes
    bars = [[bar.get_height() for bar in bars] for bars in degrees.containers]
    np.testing.assert_allclose(bars, fit.degrees[["probability", "bic_probability"]].T)
    x, mean = labelled(curve, "mean").get_data()
    np.testing.assert_allclose(mean, fit.predict({"x": x}).mean)


@pytest.fixture(scope="module")
def logistic():
    return bl.fit(bl.Logistic("won ~ x + z + g"), table(150), seed=1, draws=400)


def test_a_decision_surface_marks_even_odds_and_their_interval(logistic):
    _, *lines = logistic.plot(x=["x", "z"]).axes[0].collections
    level = table(150)["g"].mode()[0]
    even, lower, upper = (
        logistic.predict(
            pd.DataFrame(line.get_paths()[0].vertices, columns=["x", "z"]).assign(g=level)
        )
        for line in lines
    )
    # The surface uses fewer draws than a prediction does.
    for half in even.mean, lower.interval(of="mean").lower, upper.interval(of="mean").upper:
        np.testing.assert_allclose(half, 0.5, atol=0.04)


def test_a_logistic_fit_shows_each_rows_probability_and_calibration(logistic):
    rows, calibration, *_ = logistic.plot().axes
    truth = table(150).assign(p=logistic.predict().mean).sort_values("p")[["p", "won"]]
    np.testing.assert_allclose(np.sort(labelled(rows, "probability").get_ydata()), truth["p"])
    tenths = truth.to_numpy(float).reshape(10, -1, 2).mean(axis=1)
    np.testing.assert_allclose(calibration.lines[-1].get_xydata(), tenths)


def test_a_probability_curve_holds_the_other_predictors_at_typical_values(logistic):
    data = table(150)
    z, *edges = outline(logistic.plot(x="z").axes[0], "95% for the probability")
    new = pd.DataFrame({"z": z, "x": data["x"].quantile(0.5, "lower"), "g": data["g"].mode()[0]})
    np.testing.assert_allclose(edges, logistic.predict(new).interval(of="mean"))


def test_an_argument_that_is_no_predictor_gets_no_curve():
    def logged(y):
        numpyro.sample("log_y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=np.log(y))

    assert list(panels(bl.fit(logged, {"y": np.exp(Y)}, draws=100).plot())) == ["mu"]


def test_many_coefficients_become_a_list_of_intervals():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 61))).add_prefix("v")
    fit = bl.fit(bl.Linear("v0 ~ ."), data, seed=1)
    *apart, listed = fit.plot().axes
    assert [axes.get_xlabel() for axes in apart] == ["Intercept", "sigma"]
    ends, truth = np.array(listed.collections[0].get_segments())[..., 0], fit.summary()[1:-1]
    np.testing.assert_allclose(ends, truth.iloc[:, 2:], atol=0.25 * truth["sd"].max())
    assert list(panels(fit.plot(names=["sigma", "v7"]))) == ["sigma", "v7"]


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


def test_a_selection_shows_its_inclusion_probabilities():
    selection = bl.select(bl.Linear(f"y ~ z + `{ODD}` + g"), table().rename(columns={"x": ODD}))
    figure = selection.plot()
    assert ODD in drawn_words(figure)
    (axes,) = figure.axes
    rows = zip(axes.get_yticklabels(), axes.patches, strict=True)
    assert {name.get_text(): bar.get_width() for name, bar in rows} == dict(selection.inclusion)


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
