"""Rare events, by importance sampling with a proposal tuned by cross-entropy.

The work is done on the standard normals that the distribution is made from, so one family of
proposals serves every distribution. It is first fitted to Markov chain draws from within the event
(Chan and Kroese 2012), since refitting it level by level loses all but one region of the event.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bayeslearn.errors import ModelError, require_count
from bayeslearn.montecarlo.averaging import Estimate, average
from bayeslearn.montecarlo.conventions import finite_array
from bayeslearn.montecarlo.cross_entropy import initial_mixture
from bayeslearn.montecarlo.distributions import Distribution, as_distribution, normal
from bayeslearn.montecarlo.estimation import WIDTH
from bayeslearn.montecarlo.functions import Batched
from bayeslearn.montecarlo.importance import Integrand
from bayeslearn.runtime.seeds import seeded
from bayeslearn.samplers.weights import tempering_exponent

type Scores = Callable[[np.ndarray], np.ndarray]

_ELITE = 0.1  # the share that passes each level, as Au and Beck advise
_MAX_LEVELS = 300  # tenths, which is as far as float64 goes
_MAX_STALLS = 5  # tries at one level before the score counts as flat
# Metropolis moves: a few to part the copies at each level, and more to spread over the event.
_LEVEL_MOVES, _FINAL_MOVES = 4, 24
_WIDE_SCALES = (1.5, 2, 3, 4, 6)  # tried in turn until enough draws land in the event
_REFITS = 3  # cross-entropy updates of the proposal from its own draws


def rare_event(
    score: Any,
    threshold: float,
    distribution: Any,
    *,
    pilot: int = 4096,
    size: int | None = None,
    relative_error: float | None = None,
    seed: int | None = None,
) -> Estimate:
    """Estimate the small probability that `score(x) >= threshold`.

    Subset simulation finds points in the event, a proposal is fitted to them by cross-entropy, and
    importance sampling with new draws gives the estimate.

    Args:
        score: A function of one draw that grows towards the event. An indicator will not do.
        threshold: The score at which the event begins.
        distribution: That of x. It needs quantile functions, or to be a multivariate normal.
        pilot: Points used to find the event and fit the proposal.
        size: Evaluations to average, 100,000 by default. With `relative_error`, the most to make,
            ten million by default.
        relative_error: Run until se / |value| is at most this, and for at least 100,000 points.
        seed: Makes the result repeatable. By default one is chosen, and recorded as `.seed`.

    Returns:
        An `Estimate`, whose `.history` has the intermediate levels of the score.

    Example:
        >>> from bayeslearn import montecarlo as mc
        >>> from scipy import stats
        >>> both_tails = mc.rare_event(np.abs, 6, stats.norm(), size=20_000, seed=0)
        >>> print(f"{both_tails.value:.0e}")
        2e-09

    References:
        Au and Beck (2001), Estimation of small failure probabilities in high dimensions by subset
        simulation, Probabilistic Engineering Mechanics 16.
        Chan and Kroese (2012), Improved cross-entropy method for estimation, Statistics and
        Computing 22.
    """
    seed, rng = seeded(seed)
    require_count("pilot", pilot, 100)
    threshold = float(finite_array("threshold", threshold))
    source = as_distribution(distribution)
    example = source.example()
    batched = Batched(score, example, name="score")

    def scores(normals: np.ndarray) -> np.ndarray:
        draws = source.transform(normals.reshape(-1, *example.shape))
        if np.isnan(values := batched.scalars(draws, width=WIDTH)).any():
            raise ModelError(f"score is NaN at {draws[np.isnan(values)][0]}.")
        return values

    shape = (pilot // 2, example.size)
    (one, levels), (other, _) = (_sample_event(scores, threshold, shape, rng) for _ in range(2))
    mixture = initial_mixture(one, other)
    for _ in range(_REFITS):
        normals = mixture.draw(rng, 4 * pilot)
        if len(hits := normals[scores(normals) >= threshold]) > 100:
            log_weights = -mixture.log_density(hits)
            power = tempering_exponent(log_weights, len(hits) / 3)
            mixture = mixture.refitted(hits, special.softmax(power * log_weights) + 1e-100)
    # The mixture's density is relative to the standard normal's, which is therefore 1.
    target = replace(normal(np.zeros(example.size)), log_density=lambda z: np.zeros(len(z)))
    integrand = Integrand(
        lambda normals: 1.0 * (scores(normals) >= threshold)[:, None],
        Distribution(mixture.draw, mixture.log_density),
        target.log_densities,
        defensive=target,
    )
    result = average(integrand, "crude", size, relative_error, seed, rng)
    return replace(result, method="cross_entropy", history=np.array(levels))


def _sample_event(
    scores: Scores, threshold: float, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, list[float]]:
    """Points from every part of the event that can be found, and the levels on the way."""
    reached, levels = _subset_simulation(scores, threshold, rng.standard_normal(shape), rng)
    inside = np.vstack([reached, _wide_draws(scores, threshold, shape, rng)])
    return _metropolis(scores, threshold, inside, _FINAL_MOVES, rng), levels


def _subset_simulation(
    scores: Scores, threshold: float, normals: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[float]]:
    """Points in the event, by splitting the best tenth at each level (Au and Beck 2001)."""
    levels = [-np.inf]
    while levels[-1] < threshold:
        values = scores(normals)
        # A score in steps may need a smaller elite to rise, or several proposed.
        higher = values[values > levels[-1]]
        level = np.quantile(values, 1 - _ELITE, method="higher")
        levels.append(min(max(level, higher.min()), threshold) if len(higher) else levels[-1])
        if levels.count(levels[-1]) > _MAX_STALLS or len(levels) > _MAX_LEVELS:
            raise ModelError(
                f"The score could not be raised past {levels[-1]:.6g} towards {threshold:.6g}. "
                "Either the event is impossible, or the score does not show how near it is: "
                "it should be a quantity that grows, not an indicator."
            )
        copies = np.resize(normals[values >= levels[-1]], normals.shape)
        normals = _metropolis(scores, levels[-1], copies, _LEVEL_MOVES, rng)
    return normals, levels[1:]


def _wide_draws(
    scores: Scores, threshold: float, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Wide draws that land in the event. They find regions that low levels do not lead to."""
    found = np.empty((0, shape[1]))
    for scale in _WIDE_SCALES:
        normals = scale * rng.standard_normal(shape)
        found = np.vstack([found, normals[scores(normals) >= threshold]])
        if len(found) >= shape[0] // 4:
            break
    return np.resize(found, shape) if len(found) else found


def _metropolis(
    scores: Scores, level: float, normals: np.ndarray, moves: int, rng: np.random.Generator
) -> np.ndarray:
    """Metropolis moves that keep the standard normal, given a score of at least `level`.

    By turns, all coordinates are partly redrawn, and a few are wholly redrawn.
    """
    count, size = normals.shape
    for move in range(moves):
        strengths = rng.random((count, 1))
        fresh = 0.8 * 0.05**strengths
        if move % 2 and size > 1:
            fresh = 1.0 * (rng.random(normals.shape) < 0.5 * size**-strengths)
        proposed = np.sqrt(1 - fresh**2) * normals + fresh * rng.standard_normal(normals.shape)
        normals = np.where((scores(proposed) >= level)[:, None], proposed, normals)
    return normals
