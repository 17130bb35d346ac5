"""Whether ranks are uniform, by their whole empirical CDF (Säilynoja, Bürkner and Vehtari 2022).

Ranks run from 0 to `levels` - 1. Under uniformity the count below each level is binomial. The
statistic is the smallest of those counts' tail probabilities, and its distribution is exact.
"""

from functools import lru_cache

import numpy as np
from scipy import special, stats


def counts_below(ranks: np.ndarray, levels: int) -> np.ndarray:
    """For ranks shaped (simulation, quantity): how many lie below 0, 1, ..., `levels`."""
    counts = np.zeros((levels + 1, ranks.shape[1]), int)
    np.add.at(counts, (ranks + 1, np.arange(ranks.shape[1])), 1)
    return counts.cumsum(axis=0)


def p_values(ranks: np.ndarray, levels: int) -> np.ndarray:
    """For each quantity, the chance that uniform ranks stray at least as far."""
    tails = _tails(len(ranks), levels)
    extremes = np.take_along_axis(tails, counts_below(ranks, levels), axis=1).min(axis=0)
    distinct, inverse = np.unique(extremes, return_inverse=True)
    return np.array([_chance_of_leaving(tails, extreme) for extreme in distinct])[inverse]


def band(count: int, levels: int, chance: float) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most of `counts_below` that uniform ranks leave with at most `chance`."""
    tails = _tails(count, levels)
    low, high = np.log(chance / (2 * levels)), np.log(chance)
    for _ in range(20):
        middle = (low + high) / 2
        rare = _chance_of_leaving(tails, np.exp(middle)) <= chance
        low, high = (middle, high) if rare else (low, middle)
    inside = tails > np.exp(low)
    return inside.argmax(axis=1), count - inside[:, ::-1].argmax(axis=1)


@lru_cache(maxsize=2)
def _tails(count: int, levels: int) -> np.ndarray:
    """The smaller tail probability of each count below each level, shaped (level, count)."""
    below, counts = stats.binom(count, np.linspace(0, 1, levels + 1)[:, None]), np.arange(count + 1)
    return np.minimum(below.cdf(counts), below.sf(counts - 1))


def _chance_of_leaving(tails: np.ndarray, extreme: float) -> float:
    """That some count has a tail of at most `extreme`.

    Multinomial counts are Poisson ones given their total, so the recursion is a convolution.
    """
    levels, count = len(tails) - 1, tails.shape[1] - 1
    counts = np.arange(count + 1)

    def poisson(rate: float) -> np.ndarray:
        return np.exp(special.xlogy(counts, rate) - rate - special.gammaln(counts + 1))

    step = np.trim_zeros(poisson(count / levels), "b")
    staying, leaving = poisson(0), 0.0
    for level in range(1, levels):
        staying = np.convolve(staying, step)[: count + 1]
        outside = tails[level] <= extreme * (1 + 1e-9)
        leaving += staying[outside] @ poisson(count * (1 - level / levels))[::-1][outside]
        staying[outside] = 0
    return min(float(leaving / poisson(count)[-1]), 1.0)
