"""Predictions averaged over subsets, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from bayeslearn.conjugate.mixtures import InBlocks, StudentMixture
from bayeslearn.marginals import Drawn, Marginals
from bayeslearn.models import regression_prediction as at_draws
from bayeslearn.models.regression import Coefficients, Regression
from bayeslearn.posterior.blocks import Blocked
from bayeslearn.posterior.prediction import Prediction

# Where the posterior's variance is below this share of the noise's, one normal distribution is as
# near to the predictive's quantiles as thousands of draws are. A million rows need that saving.
_NEARLY_NORMAL = 1e-4


def averaged(
    full: Regression,
    rows: np.ndarray,
    mean: np.ndarray | None,
    draws: Callable[[], Coefficients],
    count: int,
    seed: list[int],
) -> Prediction:
    """At rows of the design. `mean` is that of theta, if it is exact. `draws` are made lazily."""
    expected = Blocked(
        (1, count), (len(rows),), lambda at: at_draws.expected(full, draws(), rows).part(at)
    )
    responses = replace(
        expected, part=lambda at: at_draws.simulated(full, draws(), rows, seed).part(at)
    )
    if mean is None:
        return Prediction.of(expected.marginals(), responses)
    features = full.basis.features(rows)
    root = cache(lambda: np.linalg.qr(draws().theta[0] - mean, mode="r").T / np.sqrt(count))

    def observation(block: slice) -> Marginals:
        x, (theta,), sigma = features[block], draws().theta, np.asarray(draws().sigma)
        variance, noise = np.sum((x @ root()) ** 2, axis=1, keepdims=True), np.mean(sigma**2)
        if variance.max() + sigma.var() < _NEARLY_NORMAL * noise:
            return StudentMixture(np.ones(1), np.inf, x @ mean[:, None], np.sqrt(noise + variance))
        loc, weights = x @ theta.T, np.full(count, 1 / count)
        return StudentMixture(weights, np.inf, loc, np.broadcast_to(sigma, loc.shape))

    size, length = expected.rows, expected.length
    means = _KnownMean(size, lambda at: Drawn(expected.part(at)), length, known=features @ mean)
    return Prediction.of(means, responses, observation=InBlocks(size, observation, length))


@dataclass(frozen=True, eq=False)
class _KnownMean(InBlocks):
    known: np.ndarray = field(kw_only=True)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.known
