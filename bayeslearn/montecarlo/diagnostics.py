"""When the standard error of a mean cannot be trusted, and the thresholds that decide it."""

import numpy as np

from bayeslearn.samplers.weights import effective_size, pareto_k

# With fewer values that are not 0, or not the median, the sample variance is mostly noise.
MIN_EVENTS = 10
# A sum of squares that is worth more terms than this is known to about 10%, whatever its tail.
MIN_VARIANCE_TERMS = 100
# The variance is infinite from a Pareto shape of 0.5. A precise estimate is held to a little less,
# and the margin, over the tail's length, makes a noisy one pass it clearly.
_MAX_SHAPE, _SHAPE_MARGIN = 0.43, 5
# A bounded peak can have that shape too, but not in its very largest values. They are held to the
# second, stricter limit if the variance rests on under a quarter of MIN_VARIANCE_TERMS.
_EXTREME_TAIL, _MAX_EXTREME_SHAPES = 40, (0.37, 0.2)
_MIN_TAIL = 8  # values, below which no shape can be fitted
# A run has missed part of the tails if that part moves its mean by this many standard errors, and
# adds this share to its variance.
MAX_MISSED_BIAS, MAX_MISSED_VARIANCE = 0.2, 0.5
# Under a heavy tail the standard error is no yardstick, so it is enough that this share of the
# pilot draws lies beyond the run's values.
MAX_SHARE_BEYOND = 0.005

HEAVY_TAIL = (
    "The values have a heavy tail, so their variance, and perhaps their mean, may be infinite. "
    "The standard error cannot be trusted."
)


def skewness_of_mean(values: np.ndarray) -> float:
    centred = values - values.mean()
    centred = centred / max(np.abs(centred).max(), 1e-300)
    return float(np.sum(centred**3) / max(centred @ centred, 1) ** 1.5)


def effective_terms(terms: np.ndarray) -> float:
    """How many equal terms a sum is worth. It is 0 if all are 0."""
    with np.errstate(divide="ignore"):
        return effective_size(np.log(np.abs(terms)))


def has_heavy_tail(values: np.ndarray) -> bool:
    """Whether a few values dominate the variance, and their tail is that of an infinite one."""
    offsets = values - np.partition(values, len(values) // 2)[len(values) // 2]
    if not len(offsets := offsets[offsets != 0]):
        return False
    offsets = offsets / offsets[np.abs(offsets).argmax()]
    terms = effective_terms(offsets**2)
    if terms > MIN_VARIANCE_TERMS or effective_terms(offsets) > len(offsets) / 5:
        return False
    if np.count_nonzero(offsets > 2 / 3) >= MIN_EVENTS:  # a rare jump, seen often enough to measure
        return False
    # Ties would pass for a heavy tail, and so would values that differ only by rounding.
    logs = np.unique(np.log(offsets[offsets > 0]).round(9))
    length = min(len(logs) - 1, int(10 * np.sqrt(len(logs))))
    if length < _MIN_TAIL or pareto_k(logs, length) < _MAX_SHAPE + _SHAPE_MARGIN / length:
        return False
    limit = _MAX_EXTREME_SHAPES[terms < MIN_VARIANCE_TERMS / 4]
    return pareto_k(logs, min(length, _EXTREME_TAIL)) > limit
