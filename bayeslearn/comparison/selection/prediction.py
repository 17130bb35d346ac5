"""Predictions averaged over subsets, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from scipy import special

from bayeslearn.comparison.selection.family import Draws
from bayeslearn.conjugate.mixtures import InBlocks, StudentMixture
from bayeslearn.marginals import Drawn, Marginals
from bayeslearn.posterior.blocks import Blocked
from bayeslearn.posterior.prediction import Prediction

# Where the posterior's variance is below this share of the noise's, one normal law is as near to
# the predictive's quantiles as thousands of draws are.
_NEARLY_NORMAL = 1e-4


def averaged(
    features: np.ndarray,
    mean: np.ndarray | None,
    draws: Callable[[], Draws],
    count: int,
    seed: list[int],
) -> Prediction:
    """At rows of the working columns. `mean` is the coefficients' own, or None if logistic."""

    def expected(rows: slice) -> np.ndarray:
        linear = (features[rows] @ draws()[0].T).T[None]
        return special.expit(linear) if mean is None else linear

    def simulated(rows: slice) -> np.ndarray:
        centre, rng = expected(rows), np.random.default_rng([*seed, rows.start])
        if mean is None:
            return (rng.random(centre.shape) < centre).astype(int)
        return centre + draws()[1][:, None] * rng.standard_normal(centre.shape)

    responses = Blocked((1, count), (len(features),), simulated)
    if mean is None:
        return Prediction.of(Blocked((1, count), responses.shape, expected).marginals(), responses)

    @cache
    def spread() -> np.ndarray:
        return np.linalg.qr(draws()[0] - mean, mode="r").T / np.sqrt(count)

    def observation(rows: slice) -> Marginals:
        (theta, sigma), x = draws(), features[rows]
        variance, noise = np.sum((x @ spread()) ** 2, axis=1, keepdims=True), np.mean(sigma**2)
        if variance.max() + sigma.var() < _NEARLY_NORMAL * noise:
            return StudentMixture(np.ones(1), np.inf, x @ mean[:, None], np.sqrt(noise + variance))
        loc, weights = x @ theta.T, np.full(count, 1 / count)
        return StudentMixture(weights, np.inf, loc, np.broadcast_to(sigma, loc.shape))

    rows, block = responses.rows, responses.length
    known = _KnownMean(rows, lambda at: Drawn(expected(at)), block, known=features @ mean)
    return Prediction.of(known, responses, observation=InBlocks(rows, observation, block))


@dataclass(frozen=True, eq=False)
class _KnownMean(InBlocks):
    known: np.ndarray = field(kw_only=True)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.known
