"""The generalised Pareto distribution that fits the upper tail of some weights."""

import numpy as np

_FACTORS_PER_LOG = 8


@np.errstate(all="ignore")
def fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each ascending column, by Zhang and Stephens (2009).

    The shape is drawn a little towards 0.5, as Vehtari et al. (2024) advise.
    """
    count, quartile = len(excess), excess[int(len(excess) / 4 - 0.5)]
    points = 30 + int(count**0.5)
    steps = 1 - np.sqrt(points / np.arange(0.5, points))
    rates = steps[:, None] / (3 * quartile) + 1 / excess[-1]
    shapes = _summed_logs(rates, excess) / count
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=0))
    rate = np.sum(rates * weights, axis=0) / weights.sum(axis=0)
    shape = np.log1p(-rate * excess).mean(axis=0)
    shrunk = np.nan_to_num((count * shape + 5) / (count + 10), nan=np.inf, posinf=np.inf)
    return shrunk, -shape / rate


def _summed_logs(rates: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """The sum of log(1 - rate x) down each column, for each row of rates, with few logarithms."""
    padded = np.pad(excess, [(0, -len(excess) % _FACTORS_PER_LOG), (0, 0)])
    groups = padded.reshape(_FACTORS_PER_LOG, -1, excess.shape[1])
    factors, sums = np.empty_like(groups), np.empty_like(rates)
    for rate, total in zip(rates, sums, strict=True):
        np.subtract(1, np.multiply(groups, rate, out=factors), out=factors)
        np.log(factors.prod(axis=0)).sum(axis=0, out=total)
    # A product can overflow, or lose the digits of a sum that is near 0.
    rows, columns = np.nonzero(np.isinf(sums) | (np.abs(sums) < 1e-3))
    sums[rows, columns] = np.log1p(-rates[rows, columns] * excess[:, columns]).sum(axis=0)
    return sums
