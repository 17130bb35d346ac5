import numpy as np
import pytest
from scipy import optimize, stats

import bayeslearn as bl
from bayeslearn.marginals import Drawn, Marginals

GAMMA = stats.gamma(np.array([1.5, 4.0]))


class Gammas(Marginals):
    mean, sd = GAMMA.mean(), GAMMA.std()

    def quantile(self, level):
        return GAMMA.ppf(level)


def test_the_shortest_interval_has_equal_density_at_its_ends():
    def gap(below):
        low, high = stats.gamma.ppf([below, below + 0.9], 4)
        return stats.gamma.pdf(low, 4) - stats.gamma.pdf(high, 4)

    below = optimize.brentq(gap, 1e-9, 0.09)
    found = np.array(Gammas().interval(0.9, "hdi"))[:, 1]
    np.testing.assert_allclose(found, stats.gamma.ppf([below, below + 0.9], 4), rtol=1e-6)


@pytest.mark.parametrize("kind", ["eti", "hdi", "lower", "upper"])
def test_intervals_from_draws_agree_with_exact_ones(kind):
    evenly = GAMMA.ppf((np.arange(40_000)[:, None] + 0.5) / 40_000).reshape(4, -1, 2)
    np.testing.assert_allclose(
        Drawn(evenly).interval(0.9, kind), Gammas().interval(0.9, kind), atol=2e-3
    )


@pytest.mark.parametrize(("prob", "kind"), [(95, "eti"), (0.9, "widest")])
def test_bad_options_are_refused(prob, kind):
    with pytest.raises(bl.ModelError, match=f"{prob}|{kind}"):
        Gammas().interval(prob, kind)
