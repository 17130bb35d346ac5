"""Rare events, by importance sampling with a proposal tuned by cross-entropy.

The work is done on the standard normals that the distribution is made from. There one family
serves every distribution: mixtures of unit normals, with a component for each way to the event.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayeslearn.errors import ModelError, require_count
from bayeslearn.montecarlo.conventions import numbers, seeded
from bayeslearn.montecarlo.distributions import Distribution, as_distribution
from bayeslearn.montecarlo.estimation import WIDTH, Estimate, average, weighted
from bayeslearn.montecarlo.functions import Batched
from bayeslearn.samplers.weights import effective_size, flattening

_ELITE = 0.1
_MOST_LEVELS = 60
_COMPONENTS = (1, 2, 4, 8, 16, 32, 64)
_EM_STEPS = 8


class _Mixture(NamedTuple):
    """Densities are relative to the standard normal's, which makes each one linear in z."""

    shares: np.ndarray  # (component,)
    means: np.ndarray  # (component, size)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        centres = rng.choice(self.means, count, p=self.shares)
        return centres + rng.standard_normal(centres.shape)

    def log_terms(self, normals: np.ndarray) -> np.ndarray:
        return normals @ self.means.T + np.log(self.shares) - np.sum(self.means**2, axis=1) / 2

    def log_density(self, normals: np.ndarray) -> np.ndarray:
        return special.logsumexp(self.log_terms(normals), axis=1)


def rare_event(
    score: Any,
    threshold: float,
    distribution: Any,
    *,
    pilot: int = 8192,
    size: int | None = None,
    relative_error: float | None = None,
    seed: int | None = None,
) -> Estimate:
    """P(score(x) >= threshold) when x has `distribution`.

    Stages of `pilot` draws raise a level to the threshold, and refit the proposal to the draws
    above it (Rubinstein 1997). The estimate uses fresh draws. The other arguments are those of
    `estimate`.
    """
    seed, rng = seeded(seed)
    require_count("pilot", pilot, 100)
    threshold = float(numbers("threshold", threshold))
    source = as_distribution(distribution)
    example = source.example()
    batched = Batched(score, example, name="score")

    def scores(normals: np.ndarray) -> np.ndarray:
        draws = source.transform(normals.reshape(-1, *example.shape)).astype(example.dtype)
        if np.isnan(values := batched.scalars(draws, width=WIDTH)).any():
            raise ModelError(f"score is NaN at {draws[np.isnan(values)][0]}.")
        return values

    mixture, levels = _tuned(scores, threshold, example.size, pilot, rng)
    proposal = Distribution(mixture.draw, mixture.log_density)
    columns = weighted(
        lambda normals: 1.0 * (scores(normals) >= threshold)[:, None],
        lambda normals: np.zeros(len(normals)),
        proposal,
    )
    result = average(columns, proposal, "crude", size, relative_error, seed, rng)
    return replace(result, method="cross_entropy", history=np.array(levels))


def _tuned(
    scores: Any, threshold: float, size: int, pilot: int, rng: np.random.Generator
) -> tuple[_Mixture, list[float]]:
    mixture, levels = _Mixture(np.ones(1), np.zeros((1, size))), [-np.inf]
    # The threshold is fitted twice, since the first draws to pass it are few and uneven.
    while levels[-2:] != [threshold] * 2:
        normals = mixture.draw(rng, pilot)
        values = scores(normals)
        level = np.quantile(values, 1 - _ELITE, method="higher")
        if level <= levels[-1] < threshold:  # a score in steps may need a rarer elite to climb
            level = values.min(initial=np.inf, where=values > levels[-1])
        if values.max() <= levels[-1] < threshold or len(levels) > _MOST_LEVELS:
            raise ModelError(
                f"The score could not be raised past {levels[-1]:.6g} towards {threshold:.6g}. "
                "Either the event is impossible, or the score does not show how near it is: "
                "it should be a quantity that grows, not an indicator."
            )
        levels.append(min(float(level), threshold))
        elite = normals[values >= levels[-1]]
        mixture = _fitted(elite, -mixture.log_density(elite), rng)
    return mixture, levels[1:]


def _fitted(normals: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> _Mixture:
    """The mixture with the best AIC. Small components are boosted, so that no way is lost."""
    log_weights = log_weights * flattening(log_weights, len(normals) / 10)
    weights, worth = special.softmax(log_weights), effective_size(log_weights)
    fits = []
    for count in _COMPONENTS:
        mixture = _em(normals, weights, count, rng)
        fit = worth * weights @ mixture.log_density(normals) - 2 * mixture.means.size
        fits.append((fit, mixture))
        if len(fits) > 2 and fit < fits[-2][0] < fits[-3][0]:
            break
    shares, means = max(fits, key=lambda pair: pair[0])[1]
    return _Mixture((shares + 1 / len(shares)) / 2, means)


def _em(normals: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> _Mixture:
    means, distances = [], np.full(len(normals), 1e100)
    for _ in range(count):  # k-means++ seeds
        means.append(rng.choice(normals, p=distances / distances.sum()))
        distances = np.minimum(distances, np.sum((normals - means[-1]) ** 2, axis=1) + 1e-12)
    mixture = _Mixture(np.full(count, 1 / count), np.array(means))
    for _ in range(_EM_STEPS):
        members = special.softmax(mixture.log_terms(normals), axis=1) * weights[:, None]
        members = members[:, members.sum(axis=0) > 1e-200]
        shares = members.sum(axis=0)
        mixture = _Mixture(shares / shares.sum(), members.T @ normals / shares[:, None])
    return mixture
