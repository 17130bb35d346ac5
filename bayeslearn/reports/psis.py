"""Pareto-smoothed leave-one-out estimates (Vehtari et al. 2024), for many observations at once.

The figures differ from ArviZ's only where the weights underflow, or a few tied draws carry them.
There k is infinite, where ArviZ gives a NaN that would pass unremarked.
"""

import math

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.samplers.pareto import fit_pareto
from bayeslearn.samplers.thresholds import PARETO_K_FOR_AN_ESTIMATE

_SHORTEST_TAIL = 5
_VALUES_PER_PASS = 2**19
_FEW = 0.01  # the mean weight over the largest


def tail_length(draws: int, efficiency: float) -> int:
    """How many of the largest weights are smoothed."""
    length = int(3 * (draws / efficiency) ** 0.5 if draws * efficiency > 225 else draws / 5)
    if length < _SHORTEST_TAIL:
        raise ModelError(f"LOO needs at least {5 * _SHORTEST_TAIL} draws, and the fit has {draws}.")
    return length


def good_k(draws: int) -> float:
    """The highest Pareto k at which an estimate from so many draws is reliable."""
    return min(1 - 1 / math.log10(draws), PARETO_K_FOR_AN_ESTIMATE)


def leave_one_out(log_likelihood: np.ndarray, tail: int) -> np.ndarray:
    """From finite terms shaped (observation, draw), rows of elpd, Pareto k and p_loo."""
    passes = np.array_split(log_likelihood, log_likelihood.size // _VALUES_PER_PASS + 1)
    with np.errstate(all="ignore"):  # a tail that is not Pareto's gives NaN, and is left as it is
        return np.hstack([_leave_one_out(terms, tail) for terms in passes])


def _leave_one_out(terms: np.ndarray, tail: int) -> np.ndarray:
    count = terms.shape[1]
    log_weights = np.negative(terms, order="C")
    log_weights.partition(count - tail - 1)
    log_weights[:, -tail:].sort()
    largest, least = log_weights[:, -1].copy(), log_weights.min(axis=1)
    work = least[:, None] - log_weights
    fitted = np.log(np.exp(work, out=work).mean(axis=1)) - least
    log_weights -= largest[:, None]
    weights, raw = np.exp(log_weights, out=work), log_weights[:, -tail:]

    cutoff = weights[:, -tail - 1, None]
    excess = (weights[:, -tail:] - cutoff).T.copy()
    shape, scale = fit_pareto(excess)
    shape[~(excess[int(tail / 4 - 0.5)] > excess[0])] = np.nan  # a quarter of the tail is tied
    depths = -np.log1p(-np.arange(0.5, tail) / tail)
    smooth = np.log(cutoff + (scale / shape)[:, None] * np.expm1(shape[:, None] * depths))
    # Weights that underflow are too uneven for any tail to be fitted.
    shape[weights[:, -tail + tail // 4] < np.finfo(float).tiny] = np.inf
    # Under a discrete site many draws can share the largest weight, which is then a bound.
    bounded = raw[:, -min(math.ceil(min(count / 6, count**0.5)), tail)] == 0
    smooth = np.where((np.isfinite(shape) & ~bounded)[:, None], np.minimum(smooth, 0), raw)

    # Outside the tail, a weight times its likelihood is a constant.
    gains = smooth - raw
    peak = np.maximum(gains.max(axis=1), 0)
    kept = (count - tail) * np.exp(-peak) + np.exp(gains - peak[:, None]).sum(axis=1)
    total = weights[:, :-tail].sum(axis=1) + np.exp(smooth).sum(axis=1)
    # Ties leave no tail to fit. That is harmless unless a few draws carry the weight.
    shape[np.isnan(shape) & (total < _FEW * count)] = np.inf
    elpd = peak + np.log(kept / total) - largest
    return np.array([elpd, np.where(bounded, 0, shape), fitted - elpd])
