import numpy as np
import pytest
from scipy import stats

from tests.plots.fitted import (
    MODELS,
    Y,
    assert_density,
    fitted,
    labelled,
    panels,
    visible,
)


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
