"""R-hat and effective sample sizes (Vehtari et al. 2021), for many parameters at once.

Every function takes draws shaped (chain, draw, parameter). A constant parameter gets NaN.

These and `reports/psis.py` are the only statistics that ArviZ has and we compute ourselves. Every
sampled fit needs them, and ArviZ takes a second to import and then loops over parameters in Python.
The tests hold the figures equal to ArviZ's.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, special

from bayeslearn.runtime.threads import Workers

_VALUES_PER_PASS = 2**16  # keeps the working arrays in cache
_SUMMARY_TAIL = 0.11  # that of `az.summary`, which takes it from its default 89% interval


class Convergence(NamedTuple):
    """The summary's columns on convergence, each with an entry for every parameter."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray


def convergence(
    draws: np.ndarray, superchains: int | None = None, tail: float = _SUMMARY_TAIL
) -> Convergence:
    """Rank-normalised bulk ESS, tail ESS and split R-hat.

    Args:
        draws: Shaped (chain, draw, parameter).
        superchains: If the chains come in this many groups, each with one start, R-hat is the
            nested one (Margossian et al. 2024). A group's early and late halves count as two, so
            that a drift in all of them shows.
        tail: Tail ESS is the lesser of those of the quantiles at `tail` and `1 - tail`.

    Returns:
        Three arrays with an entry for each parameter.

    Example:
        >>> found = convergence(np.random.default_rng(0).normal(size=(4, 1000, 2)))
        >>> found.r_hat.round(2).tolist()
        [1.0, 1.0]
    """
    return Convergence(*_in_passes(partial(_convergence, superchains or len(draws), tail), draws))


def ess_mean(draws: np.ndarray) -> np.ndarray:
    """The effective sample size that sets the Monte Carlo error of a mean."""
    return _in_passes(_ess_mean, draws)


def _in_passes(figures: Callable[[np.ndarray], Any], draws: np.ndarray) -> np.ndarray:
    passes = min(draws.size // _VALUES_PER_PASS + 1, draws.shape[2])
    if passes <= 1:
        return np.asarray(figures(draws))
    with Workers() as workers:
        return np.concatenate(workers.each(figures, np.array_split(draws, passes, axis=2)), axis=-1)


def _ess_mean(draws: np.ndarray) -> np.ndarray:
    halves = _split(draws)
    return _ess(halves - halves[:, :1, :1])


def _convergence(superchains: int, tail: float, draws: np.ndarray) -> Convergence:
    halves = _split(draws)
    scores, ordered = _normal_scores(halves)
    folded, _ = _normal_scores(np.abs(halves - _quantile(ordered, 0.5)))
    if draws.shape[1] % 2:  # the halves lack each chain's middle draw, which the tails count
        ordered = np.sort(draws.reshape(-1, draws.shape[2]).T.astype(float))
    below = (halves <= _quantile(ordered, level) for level in (tail, 1 - tail))
    # A discrete parameter may have no draw beyond a quantile, which is then known exactly.
    tails = [
        np.nan_to_num(_ess(x.astype(np.float32)), nan=math.prod(halves.shape[1:])) for x in below
    ]
    r_hat = _r_hat if superchains == len(draws) else partial(_nested_r_hat, 2 * superchains)
    bulk = _ess(scores)
    least = np.where(np.isnan(bulk), np.nan, np.minimum(*tails))
    return Convergence(bulk, least, np.fmax(r_hat(scores), r_hat(folded)))


def _quantile(ordered: np.ndarray, level: float) -> np.ndarray:
    """Of each sorted row, shaped (parameter, 1, 1)."""
    rank = level * (ordered.shape[1] - 1)
    below, above = ordered[:, math.floor(rank)], ordered[:, math.ceil(rank)]
    return (below + (above - below) * (rank % 1))[:, None, None]


def _split(draws: np.ndarray) -> np.ndarray:
    """Halve each chain, and reorder the axes to (parameter, half chain, draw)."""
    by_parameter = draws.transpose(2, 0, 1)
    half = draws.shape[1] // 2
    halves = np.empty((draws.shape[2], 2 * draws.shape[0], half))
    return np.concatenate([by_parameter[..., :half], by_parameter[..., -half:]], 1, out=halves)


@lru_cache(maxsize=4)
def _score_table(size: int) -> np.ndarray:
    """Normal scores of the ranks 1, 1.5, 2, ..., size. Ties have half ranks."""
    ranks = np.arange(2, 2 * size + 1) / 2
    return special.ndtri((ranks - 0.375) / (size + 0.25)).astype(np.float32)


def _normal_scores(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's normal score by rank, and each parameter's values in order."""
    pooled = halves.reshape(len(halves), -1)
    size = pooled.shape[1]
    order = (np.argsort(pooled, axis=1) + size * np.arange(len(pooled))[:, None]).ravel()
    ordered = pooled.ravel()[order]
    changes = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    changes[::size] = True
    firsts = np.flatnonzero(changes)
    ties = np.diff(firsts, append=len(ordered))
    scores = np.empty(len(ordered), np.float32)
    scores[order] = np.repeat(_score_table(size)[2 * (firsts % size) + ties - 1], ties)
    return scores.reshape(halves.shape), ordered.reshape(pooled.shape)


def _r_hat(halves: np.ndarray) -> np.ndarray:
    length = halves.shape[2]
    within = halves.var(axis=2, ddof=1).mean(axis=1, dtype=float)
    between = halves.mean(axis=2).var(axis=1, ddof=1, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(between / within + (length - 1) / length)


def _nested_r_hat(superchains: int, halves: np.ndarray) -> np.ndarray:
    nested = halves.reshape(len(halves), superchains, -1, halves.shape[2])
    means = nested.mean(axis=3, dtype=float)
    within = means.var(axis=2, ddof=1) + nested.var(axis=3, ddof=1).mean(axis=2, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(1 + means.mean(axis=2).var(axis=1, ddof=1) / within.mean(axis=1))


def _ess(halves: np.ndarray) -> np.ndarray:
    """Sum the autocorrelations over Geyer's (1992) initial monotone sequence."""
    _, count, length = halves.shape
    means = halves.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(halves - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1, dtype=float)
    covariance = fft.irfft(power, padded)[:, :length] / length
    variance = covariance[:, :1] + means.var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rho = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
    rho[:, 0] = 1
    most = max((length - 1) // 2, 1)
    even = rho[:, 0 : 2 * most : 2]
    pairs = even + rho[:, 1 : 2 * most : 2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    last = np.take_along_axis(even, kept.sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = 2 * np.where(kept, np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1) - 1
    time = np.maximum(time + np.maximum(last, 0), 1 / np.log10(count * length))
    return np.where(variance[:, 0] > 0, count * length / time, np.nan)
