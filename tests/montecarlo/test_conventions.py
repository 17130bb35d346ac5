import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from bayeslearn import ModelError
from bayeslearn import montecarlo as mc


@pytest.mark.parametrize("tool", [mc.minimize, mc.integrate])
@pytest.mark.parametrize("bounds", [([0, 0], [1, 2]), [[-1, -1], [1, 1]]])
def test_lows_and_then_highs_are_refused(tool, bounds):
    with pytest.raises(ModelError, match="lows and then the highs"):
        tool(np.sum, bounds)


def test_pandas_labels_say_what_goes_together():
    table = pd.DataFrame([[0.1, 0.9], [0.5, 0.5]], ["a", "b"], ["b", "a"])
    for chain in (mc.MarkovChain(table), mc.MarkovChain.from_links(table)):
        assert chain.stationary() == pytest.approx([5 / 6, 1 / 6])
        assert chain.simulate(1, pd.Series({"b": 1, "a": 0}))[0] == 1
    assert mc.MarkovChain(np.eye(2)).simulate(1, pd.Series({1: 1, 0: 0}))[0] == 1
    shares = pd.Series([5, 5, 5, 7]).value_counts(normalize=True)
    assert set(mc.inverse_transform(size=99, probabilities=shares, seed=0).draws) == {5, 7}
    covariance = pd.DataFrame(np.diag([0.0, 1.0]), ["b", "a"], ["b", "a"])
    assert mc.normal_vectors(pd.Series({"a": 0, "b": 3}), covariance, size=1)[0, 1] == 3


@pytest.mark.parametrize(
    "bounds",
    [([0, 1], [5, 6]), (np.array([0, 1]), np.array([5, 6])), [np.array([0, 1]), np.array([5, 6])]],
)
def test_corners_that_could_pass_for_pairs_are_refused(bounds):
    with pytest.raises(ModelError, match="lows and then the highs"):
        mc.integrate(np.sum, bounds)


@pytest.mark.parametrize(
    ("bounds", "integral"),
    [
        ([(0, 1), (5, 6)], 6),
        ([[0, 1], [5, 6]], 6),
        (((0, 1), (5, 6)), 6),
        (np.array([[0, 1], [5, 6]]), 6),
        (([5, 6], [0, 1]), 6),
        (([0, 1], [1, 2]), 2),
        (optimize.Bounds([0, 1], [5, 6]), 150),
    ],
)
def test_bounds_with_one_reading_are_taken(bounds, integral):
    found = mc.integrate(mc.vectorized(lambda x: x.sum(axis=1)), bounds, size=4096, seed=0)
    assert found.value == pytest.approx(integral, rel=1e-3)
