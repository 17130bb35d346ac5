"""ArviZ's own functions, on the DataTree of every method."""

from functools import cache

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.plots.fitted import METHODS, MODELS, fitted

# ArviZ's use of xarray, and not ours.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
EVERY = [(model, method) for model in MODELS for method in METHODS]


@cache
def tree(model, method):
    return fitted(model, method).to_arviz(log_likelihood=True, predictive=True, prior=False)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(("model", "method"), EVERY)
@pytest.mark.sweep(every=3)
def test_summary_and_loo_agree_with_the_exact_fit(model, method):
    summary = az.summary(tree(model, method), round_to="none").loc[["mu", "sigma"]]
    truth = fitted("ready-made", "exact").summary()["mean"]
    assert (abs(summary["mean"] - truth) < 4 * summary["mcse_mean"]).all()
    assert az.loo(tree(model, method)).elpd == pytest.approx(fitted(model, method).loo().elpd)


@pytest.mark.filterwarnings("ignore:Difference in performance potentially due to chance")
def test_compare_finds_every_method_alike():
    ranking = az.compare({" ".join(pair): tree(*pair) for pair in EVERY}, round_to="none")
    assert len(ranking) == len(EVERY)
    assert np.ptp(ranking["elpd"]) < 0.3  # Monte Carlo error alone, of about 0.04 each


@pytest.mark.parametrize(("model", "method"), EVERY)
def test_arvizs_plots(model, method):
    data = tree(model, method)
    plots = [
        az.plot_trace(data, var_names="mu"),
        az.plot_rank(data, var_names="mu"),
        az.plot_pair(data, var_names=["mu", "sigma"], marginal=False),
        az.plot_ppc_dist(data, num_samples=2),
    ]
    # Only Hamiltonian sampling has an energy.
    plots += [az.plot_energy(data)] if method == "nuts" else []
    for plot in plots:
        assert any(axes.has_data() for axes in plot.viz["figure"].item().axes)
