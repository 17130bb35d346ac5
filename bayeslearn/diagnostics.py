"""R-hat and effective sample sizes (Vehtari et al. 2021), for many parameters at once.

Every function takes draws shaped (chain, draw, parameter). The figures equal ArviZ's, without
its import time or its loop over parameters. A constant parameter gets NaN.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, special

from bayeslearn.runtime.threads import Workers

_VALUES_PER_PASS = 2**16  # keeps the working arrays in cache


class Convergence(NamedTuple):
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray


def convergence(draws: np.ndarray, superchains: int | None = None) -> Convergence:
    """Rank-normalised bulk ESS, tail ESS and split R-hat.

    If the chains come in fewer `superchains`, each with one start, R-hat is the nested one
    (Margossian et al. 2024). A superchain's early and late halves count as two, so that a drift in
    all of them shows.
    """
    return Convergence(*_in_passes(partial(_convergence, superchains or len(draws)), draws))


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


def _convergence(superchains: int, draws: np.ndarray) -> Convergence:
    halves = _split(draws)
    scores, ordered = _normal_scores(halves)
    # The values are sorted already, so each quantile is an interpolation between two of them.
    rank = np.array([0.05, 0.5, 0.95]) * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(rank).astype(int)], ordered[:, np.ceil(rank).astype(int)]
    low, median, high = (below + (above - below) * (rank % 1)).T[..., None, None]
    folded, _ = _normal_scores(np.abs(halves - median))
    tails = np.fmin(*(_ess((halves <= edge).astype(np.float32)) for edge in (low, high)))
    r_hat = _r_hat if superchains == len(draws) else partial(_nested_r_hat, 2 * superchains)
    return Convergence(_ess(scores), tails, np.fmax(r_hat(scores), r_hat(folded)))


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
