"""What the shape of some values says about the error of their mean."""

import numpy as np

from bayeslearn.samplers.weights import pareto_k

HEAVY_TAIL = (
    "The values have a heavy tail, so their variance, and perhaps their mean, may be infinite. "
    "The standard error cannot be trusted."
)
FEW = 100  # values. A variance that rests on more than this is known well enough.


def skewness_of_mean(values: np.ndarray) -> float:
    centred = values - values.mean()
    centred = centred / max(np.abs(centred).max(), 1e-300)
    return float(np.sum(centred**3) / max(centred @ centred, 1) ** 1.5)


def has_heavy_tail(values: np.ndarray) -> bool:
    """Whether a few values rule the variance, and their tail is that of an infinite one."""
    offsets = values - np.partition(values, len(values) // 2)[len(values) // 2]
    if not len(offsets := offsets[offsets != 0]):
        return False
    offsets = offsets / offsets[np.abs(offsets).argmax()]
    count = effective_count(offsets**2)
    if count > FEW or effective_count(np.abs(offsets)) > len(offsets) / 5:
        return False
    if np.count_nonzero(offsets > 2 / 3) >= 10:  # a rare jump, seen often enough to be measured
        return False
    # Ties would pass for a heavy tail, and so would values that differ only by rounding.
    tail = np.unique(np.log(offsets[offsets > 0]).round(9))
    if (length := min(len(tail) - 1, int(10 * np.sqrt(len(tail))))) < 8:
        return False
    # The variance is infinite from a shape of 0.5. A precise estimate is held a little below that,
    # and a noisy one must pass it clearly.
    if _shape(tail, length) < 0.43 + 5 / length:
        return False
    # A peak has that shape too, but not to the very end.
    return _shape(tail, min(length, 40)) > (0.2 if count < FEW / 4 else 0.37)


def effective_count(sizes: np.ndarray) -> np.ndarray:
    """How many equal terms a sum down the first axis is worth. It is 0 if all are 0."""
    return np.sum(sizes, axis=0) ** 2 / np.maximum(np.sum(sizes**2, axis=0), 1e-300)


def _shape(logs: np.ndarray, length: int) -> float:
    """Pareto k of the `length` largest values. `pareto_k` takes its length from the count."""
    count = max(5 * length, length**2 // 9 + 1)
    return pareto_k(np.pad(logs[-length - 1 :], (count - length - 1, 0), constant_values=-np.inf))
